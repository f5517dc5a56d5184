# Finds the CUDA toolkit, cuDNN and NCCL, and chooses the architectures to compile for.

set(DDPM_FETCHED_CUDA ${PROJECT_SOURCE_DIR}/.cuda/toolkit CACHE PATH
    "Where scripts/fetch-cuda puts its toolkit")
mark_as_advanced(DDPM_FETCHED_CUDA)

# The GPUs of this machine or, if it has none that nvcc knows, Turing to Blackwell.
function(ddpm_default_architectures result)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listing)
  string(REGEX MATCHALL "[0-9]+" known "${listing}")

  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listing RESULT_VARIABLE failed ERROR_QUIET)
  set(present "")
  if(NOT failed)
    string(REPLACE "." "" listing "${listing}")
    string(REGEX MATCHALL "[0-9]+" present "${listing}")
  endif()

  foreach(wanted IN ITEMS "${present}" "75;80;86;90;100;120")
    set(chosen "")
    foreach(architecture IN LISTS wanted)
      if(architecture IN_LIST known AND architecture GREATER_EQUAL 75)
        list(APPEND chosen ${architecture})
      endif()
    endforeach()
    if(chosen)
      break()
    endif()
  endforeach()

  # Only the newest also gets PTX, which the driver can compile for cards that come later.
  list(REMOVE_DUPLICATES chosen)
  list(SORT chosen COMPARE NATURAL)
  list(POP_BACK chosen newest)
  list(TRANSFORM chosen APPEND -real)
  set(${result} ${chosen} ${newest} PARENT_SCOPE)
endfunction()

# Drops all that CMake remembers of a toolkit, so that it looks again.
function(ddpm_forget_toolkit)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names INCLUDE REGEX
       "^(CMAKE_CUDA_COMPILER$|_?CUDAToolkit_|CUDA_|DDPM_(NVCC|CUDNN_|NCCL_))")
  foreach(name IN LISTS names)
    unset(${name} CACHE)
  endforeach()
  file(REMOVE ${CMAKE_BINARY_DIR}/CMakeFiles/${CMAKE_VERSION}/CMakeCUDACompiler.cmake)
endfunction()

if(DDPM_CUDA)
  # A toolkit that scripts/fetch-cuda has brought, replaced or lost changes an existing build too.
  set(fetched_digest none)
  set(fetched_hint "")
  if(EXISTS ${DDPM_FETCHED_CUDA}/packages.txt)
    file(MD5 ${DDPM_FETCHED_CUDA}/packages.txt fetched_digest)
    set(fetched_hint ${DDPM_FETCHED_CUDA})
  endif()
  if(DEFINED CACHE{DDPM_FETCHED_DIGEST} AND NOT DDPM_FETCHED_DIGEST STREQUAL fetched_digest)
    ddpm_forget_toolkit()
  endif()
  set(DDPM_FETCHED_DIGEST ${fetched_digest} CACHE INTERNAL "")

  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    # NVIDIA's installers leave nvcc off the PATH.
    find_program(DDPM_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ${fetched_hint}
                 ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
    if(DDPM_NVCC)
      set(ENV{CUDACXX} ${DDPM_NVCC})
    endif()
  endif()
  include(CheckLanguage)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # look again: a toolkit may have been installed since
  endif()
  check_language(CUDA)

  set(problem "")
  if(NOT CMAKE_CUDA_COMPILER)
    set(problem "no working nvcc was found. Run scripts/fetch-cuda, or set CUDACXX to nvcc.")
  else()
    if(NOT DEFINED CUDAToolkit_ROOT AND NOT DEFINED ENV{CUDAToolkit_ROOT})
      cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH CUDAToolkit_ROOT)
    endif()
    find_package(CUDAToolkit 12 QUIET)
    include(${CMAKE_CURRENT_LIST_DIR}/NvidiaLibraries.cmake)
    if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
      set(problem "the CUDA toolkit must be version 12 or later, with cuBLAS.")
    elseif(NOT TARGET ddpm::cudnn)
      set(problem "cuDNN was not found. Run scripts/fetch-cuda, or set CUDNN_ROOT to its folder.")
    elseif(DDPM_CUDNN_VERSION VERSION_LESS 9.8)
      set(problem "cuDNN must be version 9.8 or later, not ${DDPM_CUDNN_VERSION}.")
    endif()
  endif()
  ddpm_settle(CUDA "${problem}")
endif()

if(DDPM_WITH_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    ddpm_default_architectures(architectures)
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPU architectures")
  endif()
  enable_language(CUDA)
  message(STATUS "ddpm: CUDA toolkit ${CUDAToolkit_VERSION}, cuDNN ${DDPM_CUDNN_VERSION}, "
                 "with ${CMAKE_CUDA_COMPILER}")
  message(STATUS "ddpm: CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")
endif()

if(DDPM_NCCL)
  set(problem "")
  if(NOT DDPM_WITH_CUDA)
    set(problem "NCCL needs a build with CUDA.")
  elseif(NOT TARGET ddpm::nccl)
    set(problem "NCCL was not found. Install it, or set NCCL_ROOT to its folder.")
  endif()
  ddpm_settle(NCCL "${problem}")
endif()
