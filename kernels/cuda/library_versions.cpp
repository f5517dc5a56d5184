#include "kernels/cuda/library_versions.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>

#include "kernels/core/check.h"

namespace ddpm::cuda {
namespace {

std::string advice(const void* function) {
  Dl_info library{};
  dladdr(function, &library);
  return fmt::format(
      "It came from {}: take that folder out of LD_LIBRARY_PATH, or build against it",
      library.dli_fname != nullptr ? library.dli_fname : "an unknown file");
}

}  // namespace

std::string version_text(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

void check_library_version(const char* library, const void* function, size_t loaded, size_t least) {
  DDPM_REQUIRE(loaded / 10000 == least / 10000 && loaded >= least,
               "{} {} was loaded, but this build needs {} or a later {}.x. {}", library,
               version_text(loaded), version_text(least), least / 10000, advice(function));
}

void check_cudnn_and_cublas() {
  const auto* of_cudnn = reinterpret_cast<const void*>(cudnnGetVersion);
  check_library_version("cuDNN", of_cudnn, cudnnGetVersion(), CUDNN_MAJOR * 10000 + 800);
  check_library_version("cuBLASLt", reinterpret_cast<const void*>(cublasLtGetVersion),
                        cublasLtGetVersion(), size_t{CUBLAS_VER_MAJOR} * 10000);
  // Its builds for CUDA 12 and 13 have the same file name.
  DDPM_REQUIRE(cudnnGetCudartVersion() / 1000 == CUDART_VERSION / 1000,
               "cuDNN for CUDA {} was loaded, but this build is for CUDA {}. {}",
               cudnnGetCudartVersion() / 1000, CUDART_VERSION / 1000, advice(of_cudnn));
  // It is several files, which can come from different places.
  DDPM_REQUIRE(cudnnGraphVersionCheck() == CUDNN_STATUS_SUCCESS,
               "cuDNN's files are of different versions, or some are missing. {}",
               advice(of_cudnn));
}

}  // namespace ddpm::cuda
