set(left_out "")
if(NOT DDPM_WITH_CUDA)
  list(APPEND left_out "^kernels/cuda/")
endif()
if(NOT DDPM_WITH_CUDA OR DDPM_LINT)
  list(APPEND left_out "_simple\\.cu$")  # only nvcc reads these
endif()
if(NOT DDPM_WITH_NCCL)
  list(APPEND left_out "^kernels/cuda/nccl_")
endif()
if(NOT DDPM_WITH_MPI)
  list(APPEND left_out "^kernels/cluster/mpi_")
endif()
ddpm_add_layer(kernels EXCLUDE ${left_out})
# It reads the same headers as its neighbours, for another target.
set_source_files_properties(cpu/plans/bf16_plans.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_include_directories(ddpm_kernels PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                               $<INSTALL_INTERFACE:include/ddpm>)
target_include_directories(ddpm_kernels SYSTEM PUBLIC
                           $<BUILD_INTERFACE:${DDPM_RANDOM123_INCLUDE_DIR}>)
target_compile_features(ddpm_kernels PUBLIC cxx_std_20)
foreach(part CUDA NCCL MPI VIPS)
  if(DDPM_WITH_${part})
    target_compile_definitions(ddpm_kernels PUBLIC DDPM_WITH_${part})
  endif()
endforeach()

# Public, because kernels are templates: a kernel written outside the library needs these too.
target_link_libraries(ddpm_kernels PUBLIC OpenMP::OpenMP_CXX Threads::Threads)
# The standard is a plain flag because Debian 12's CMake does not know that nvcc has C++20.
foreach(flag -std=c++20 --expt-relaxed-constexpr -Xcompiler=-fopenmp)
  target_compile_options(ddpm_kernels PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:${flag}>)
endforeach()

ddpm_link_libraries(ddpm_kernels fmt::fmt)
target_link_libraries(ddpm_kernels PRIVATE PkgConfig::ddpm_blas)
if(DDPM_WITH_CUDA)
  # The static runtime loads the driver on first use, so the program starts where there is none.
  target_link_libraries(ddpm_kernels PRIVATE CUDA::cudart_static CUDA::cublasLt ddpm::cudnn
                        ${CMAKE_DL_LIBS})
endif()
if(DDPM_WITH_NCCL)
  target_link_libraries(ddpm_kernels PRIVATE ddpm::nccl)
endif()
if(DDPM_WITH_MPI)
  target_link_libraries(ddpm_kernels PRIVATE MPI::MPI_CXX)
endif()

# The text of build_description().
set(DDPM_CUDA_TEXT "none")
if(DDPM_WITH_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  string(REPLACE "-real" "" architectures "${architectures}")
  set(DDPM_CUDA_TEXT
      "${CUDAToolkit_VERSION}, cuDNN ${DDPM_CUDNN_VERSION}, architectures ${architectures}")
endif()
configure_file(core/build_info.cpp.in build_info.cpp @ONLY)
target_sources(ddpm_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
