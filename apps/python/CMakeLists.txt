# The Python package: into a wheel under pip, and otherwise into python/ of the build.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.4 CONFIG REQUIRED)

if(DDPM_LINT)  # without nanobind's own sources
  add_library(ddpm_python OBJECT module.cpp)
  target_include_directories(ddpm_python SYSTEM PRIVATE ${NB_DIR}/include ${Python_INCLUDE_DIRS})
  target_link_libraries(ddpm_python PRIVATE ddpm_commands)
  return()
endif()

nanobind_add_module(ddpm_python NB_SUPPRESS_WARNINGS NOMINSIZE module.cpp)
target_compile_options(nanobind-static PRIVATE -w)
target_compile_options(ddpm_python PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_link_libraries(ddpm_python PRIVATE ddpm_commands)
# Only the entry point is exported, so no name meets one of PyTorch's, whichever is loaded first.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(ddpm_python PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set(package ${PROJECT_BINARY_DIR}/python/ddpm)
set_target_properties(ddpm_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# The package asks this whether the CPU can run the module, whose loading could already kill it.
add_library(ddpm_cpu_check MODULE ../cpu_check.cpp)
target_compile_definitions(ddpm_cpu_check PRIVATE DDPM_ONLY_ANSWERS)
# Without the C++ library, of which the package has yet to choose a copy.
target_link_options(ddpm_cpu_check PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(ddpm_cpu_check PROPERTIES OUTPUT_NAME cpu_check LIBRARY_OUTPUT_DIRECTORY
                      ${package})
add_dependencies(ddpm_python ddpm_cpu_check)

if(SKBUILD)
  # So that both find NVIDIA's libraries where the build found them.
  set_target_properties(ddpm ddpm_python PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ddpm_python ddpm_cpu_check LIBRARY DESTINATION ddpm)
  install(TARGETS ddpm RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ddpm ddpm/*.*)
  foreach(file IN LISTS files)
    configure_file(ddpm/${file} ${package}/${file} COPYONLY)
  endforeach()
endif()
