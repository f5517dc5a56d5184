# The simulator, as a library that takes the place of the CUDA runtime, cuDNN, cuBLASLt and NCCL.
# scripts/simulate builds this folder alone, and gets only the runtime.
cmake_minimum_required(VERSION 3.25)
if(NOT PROJECT_NAME)
  project(simulator LANGUAGES CXX)
  find_package(fmt 9 REQUIRED)
  find_package(CUDAToolkit 12 REQUIRED)
  add_compile_options(-march=native -fno-math-errno -fno-trapping-math)
endif()

# A card's integers wrap, and it fuses a product with a sum only where the PTX says so.
add_compile_options(-O2 -ftree-vectorize -fwrapv -ffp-contract=off)
file(GLOB sources CONFIGURE_DEPENDS card.cpp report.cpp memory/*.cpp ptx/*.cpp)
add_library(ptx_interpreter OBJECT ${sources})  # alone, it can be linked beside the real runtime
target_compile_features(ptx_interpreter PUBLIC cxx_std_20)
target_include_directories(ptx_interpreter PUBLIC ../..)
target_include_directories(ptx_interpreter SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(ptx_interpreter PUBLIC fmt::fmt ${CMAKE_DL_LIBS})
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp)
add_library(simulator STATIC ${sources})
target_link_libraries(simulator PUBLIC ptx_interpreter)

if(TARGET ddpm_kernels)
  file(GLOB sources CONFIGURE_DEPENDS libraries/*.cpp)
  if(NOT DDPM_WITH_NCCL)
    list(FILTER sources EXCLUDE REGEX "nccl\\.cpp$")
  endif()
  target_sources(simulator PRIVATE ${sources})
  set_property(SOURCE ${sources} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)  # only they need BLAS
  target_include_directories(simulator SYSTEM PRIVATE ${DDPM_CUDNN_INCLUDE_DIR}
                             $<$<BOOL:${DDPM_WITH_NCCL}>:${DDPM_NCCL_INCLUDE_DIR}>)
  target_link_libraries(simulator PRIVATE PkgConfig::ddpm_blas OpenMP::OpenMP_CXX)
  add_library(simulator_observer OBJECT observer.cpp)
  target_link_libraries(simulator_observer PRIVATE simulator)
endif()
