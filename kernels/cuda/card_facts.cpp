#include "kernels/cuda/card_facts.h"

#include <cublasLt.h>
#include <cudnn.h>

#include <fstream>

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/library_versions.h"
#include "kernels/cuda/status.h"

namespace ddpm::cuda {
namespace {

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

// CUDA tells only which of its versions the driver serves. Linux may know the driver's own.
std::string driver_text() {
  int serves = 0;
  check(cudaDriverGetVersion(&serves), "name its driver");
  std::string release;
  std::ifstream("/sys/module/nvidia/version") >> release;
  return fmt::format("{}for CUDA {}", release.empty() ? "" : release + ", ",
                     cuda_version_text(serves));
}

}  // namespace

void add_card_facts(const Device& gpu, std::vector<std::pair<std::string, std::string>>& facts) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index_of(gpu)), "describe the GPU");
  facts.emplace_back(
      "card", fmt::format("capability {}.{}, {} multiprocessors, {} MiB", card.major, card.minor,
                          card.multiProcessorCount, card.totalGlobalMem >> 20));
  facts.emplace_back("driver", driver_text());
  facts.emplace_back("runtime", cuda_version_text(CUDART_VERSION));  // it is linked statically
  facts.emplace_back("cuDNN", version_text(cudnnGetVersion()));
  facts.emplace_back("cuBLASLt", version_text(cublasLtGetVersion()));
}

}  // namespace ddpm::cuda
