# Defines ddpm::cudnn and ddpm::nccl where they are found; neither ships a CMake package.
# The installed package uses this file too.

function(ddpm_import_nvidia_library name soname)
  string(TOUPPER ${name} NAME)
  # In conda's layout these libraries lie beside nvcc's folder, outside the toolkit's.
  get_filename_component(nvcc_folder "${CUDAToolkit_NVCC_EXECUTABLE}" DIRECTORY)
  set(hints HINTS ${${NAME}_ROOT} ENV ${NAME}_ROOT ${CUDAToolkit_BIN_DIR}/.. ${nvcc_folder}/..)
  find_path(DDPM_${NAME}_INCLUDE_DIR ${name}.h ${hints} PATH_SUFFIXES include)
  # NVIDIA's Python wheels hold only the versioned file.
  find_library(DDPM_${NAME}_LIBRARY NAMES ${name} ${soname} NAMES_PER_DIR ${hints}
               PATH_SUFFIXES lib64 lib)
  if(DDPM_${NAME}_INCLUDE_DIR AND DDPM_${NAME}_LIBRARY AND NOT TARGET ddpm::${name})
    add_library(ddpm::${name} SHARED IMPORTED)
    set_target_properties(ddpm::${name} PROPERTIES
                          IMPORTED_LOCATION ${DDPM_${NAME}_LIBRARY}
                          IMPORTED_SONAME ${soname}
                          INTERFACE_INCLUDE_DIRECTORIES ${DDPM_${NAME}_INCLUDE_DIR})
  endif()
endfunction()

ddpm_import_nvidia_library(cudnn libcudnn.so.9)
ddpm_import_nvidia_library(nccl libnccl.so.2)

if(TARGET ddpm::cudnn)
  file(STRINGS ${DDPM_CUDNN_INCLUDE_DIR}/cudnn_version.h DDPM_CUDNN_VERSION
       REGEX "^#define CUDNN_(MAJOR|MINOR|PATCHLEVEL) ")
  string(REGEX MATCHALL "[0-9]+" DDPM_CUDNN_VERSION "${DDPM_CUDNN_VERSION}")
  list(JOIN DDPM_CUDNN_VERSION . DDPM_CUDNN_VERSION)
endif()
