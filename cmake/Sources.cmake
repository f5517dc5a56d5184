# How folders become targets. A new file needs no edit here: the build finds it.

# A .cu file is single-source: without CUDA it is ordinary C++, and only its CPU side exists.
function(ddpm_add_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  if(ARGN AND (DDPM_LINT OR NOT DDPM_WITH_CUDA))
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  endif()
endfunction()

# Replaces .cu files in the list `variable` by files that include eight each. CMake before 3.31 does
# this only for C++, and nvcc spends most of a small file's time on the standard headers.
function(ddpm_join_kernels variable name)
  set(small ${${variable}})
  list(FILTER small INCLUDE REGEX "\\.cu$")
  # These are large, and the simulator reads all of a file's PTX to run one of its kernels.
  list(FILTER small EXCLUDE REGEX "(/mma/|_tiled)[^/]*$")
  set(sources ${${variable}})
  set(index 0)
  while(small)
    list(SUBLIST small 0 8 batch)
    list(REMOVE_ITEM small ${batch})
    list(REMOVE_ITEM sources ${batch})
    list(JOIN batch "\"\n#include \"" includes)
    set(joined ${CMAKE_CURRENT_BINARY_DIR}/${name}_unity_${index}.cu)
    file(CONFIGURE OUTPUT ${joined} CONTENT "#include \"@includes@\"\n" @ONLY)
    list(APPEND sources ${joined})
    math(EXPR index "${index} + 1")
  endwhile()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# The library ddpm::<layer>, from FOLDERS or else the folder <layer>, less the files whose paths
# from the repository's root match EXCLUDE.
function(ddpm_add_layer layer)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" USES "FOLDERS;EXCLUDE")
  if(NOT arg_FOLDERS)
    set(arg_FOLDERS ${layer})
  endif()
  set(root ${PROJECT_SOURCE_DIR})
  foreach(folder IN LISTS arg_FOLDERS)
    file(GLOB_RECURSE found RELATIVE ${root} CONFIGURE_DEPENDS ${root}/${folder}/*.cpp
         ${root}/${folder}/*.cu)
    list(APPEND layer_sources ${found})
  endforeach()
  foreach(pattern IN LISTS arg_EXCLUDE)
    list(FILTER layer_sources EXCLUDE REGEX ${pattern})
  endforeach()
  list(TRANSFORM layer_sources PREPEND ${root}/)
  if(CMAKE_UNITY_BUILD AND DDPM_WITH_CUDA AND NOT DDPM_LINT)
    ddpm_join_kernels(layer_sources ${layer})
  endif()

  add_library(ddpm_${layer} STATIC)
  add_library(ddpm::${layer} ALIAS ddpm_${layer})
  ddpm_add_sources(ddpm_${layer} ${layer_sources})
  set_target_properties(ddpm_${layer} PROPERTIES EXPORT_NAME ${layer})
  target_link_libraries(ddpm_${layer} PUBLIC ${arg_USES})
endfunction()

# Our own code may include these libraries' headers. The installed headers include none of them,
# so the installed package only links them.
function(ddpm_link_libraries target)
  foreach(library IN LISTS ARGN)
    target_link_libraries(${target} PUBLIC $<BUILD_INTERFACE:${library}>
                          PRIVATE $<INSTALL_INTERFACE:${library}>)
  endforeach()
endfunction()
