# Everything but NVIDIA's libraries. scripts/install-packages installs all of it.

include(${CMAKE_CURRENT_LIST_DIR}/LinkedLibraries.cmake)
find_package(nlohmann_json 3.10 REQUIRED)
find_path(DDPM_RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

foreach(part IN LISTS DDPM_FILE_PARTS)
  if(DDPM_${part})
    ddpm_find_file_part(${part} problem)
    ddpm_settle(${part} "${problem}")
  endif()
endforeach()

if(DDPM_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)  # only the C interface is used
  find_package(MPI QUIET COMPONENTS CXX)
  set(problem "")
  if(NOT MPI_CXX_FOUND)
    set(problem "MPI was not found. Install libopenmpi-dev and openmpi-bin.")
  endif()
  ddpm_settle(MPI "${problem}")
endif()
