cmake_minimum_required(VERSION 3.25)
project(ddpm VERSION 0.1.0 DESCRIPTION "Train and sample diffusion models on CUDA and on the CPU"
        LANGUAGES CXX)

include(cmake/Options.cmake)
if(SKBUILD)
  include(cmake/SystemPackages.cmake)
endif()
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Compiler.cmake)
include(cmake/Sources.cmake)

# One target for each layer. Includes run one way: apps -> models -> files -> engine -> kernels.
add_subdirectory(kernels)

ddpm_add_layer(engine USES ddpm_kernels EXCLUDE "^engine/(io|data)/")

set(left_out "/hub/(client|http)\\.cpp")
if(DDPM_WITH_HUB)
  set(left_out "/hub/no_client\\.cpp")
endif()
ddpm_add_layer(files USES ddpm_engine FOLDERS engine/io engine/data EXCLUDE ${left_out})
ddpm_link_libraries(ddpm_files ZLIB::ZLIB PNG::PNG PkgConfig::ddpm_archive PkgConfig::ddpm_icu
                    PkgConfig::ddpm_toml)
target_link_libraries(ddpm_files PUBLIC $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
foreach(part IN LISTS DDPM_FILE_PARTS)
  if(DDPM_WITH_${part})
    ddpm_link_libraries(ddpm_files ddpm::with_${part})
    target_compile_definitions(ddpm_files PUBLIC DDPM_WITH_${part})
  endif()
endforeach()

ddpm_add_layer(models USES ddpm_files)

if(DDPM_APPS)
  add_subdirectory(apps)
endif()
if(DDPM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DDPM_FUZZ OR DDPM_LINT)
  add_subdirectory(tests/fuzz)
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Install.cmake)
else()
  set(ddpm_WITH_CUDA ${DDPM_WITH_CUDA} CACHE INTERNAL "As the installed package sets it")
endif()

message(STATUS "ddpm: CUDA ${DDPM_WITH_CUDA}, NCCL ${DDPM_WITH_NCCL}, MPI ${DDPM_WITH_MPI}, "
               "libvips ${DDPM_WITH_VIPS}, CSV ${DDPM_WITH_CSV}, hub ${DDPM_WITH_HUB}")
