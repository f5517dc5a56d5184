#include "kernels/cuda/cuda_libraries.h"

#include "kernels/cuda/cublas_faults.h"
#include "kernels/cuda/cublas_matmul.h"
#include "kernels/cuda/cudnn_convolution.h"
#include "kernels/cuda/status.h"
#include "kernels/products/patches.h"

namespace ddpm::cuda {
namespace {

class CudaLibraries final : public Libraries {
 public:
  CudaLibraries(Device& device, std::string card) : Libraries(device), card_(std::move(card)) {
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "name its driver");
    autotuner_.emplace(device, ChoiceCache(ChoiceCache::default_folder()),
                       fmt::format("{}, driver {}, cuDNN {}, cuBLASLt {}", card_, driver,
                                   cudnnGetVersion(), cublasLtGetVersion()));
  }

  Candidates<ConvOperands> vendor_candidates(const ConvProblem& problem) override {
    if (!cudnn_) cudnn_ = start_cudnn(device_);
    Candidates<ConvOperands> groups =
        cudnn_candidates(problem, device_.precision, {.handles = cudnn_});
    // In fp32, a strided data gradient often has only fallback engines. Stored patches, which hold
    // the padding, let cuBLASLt compete with those.
    groups.back().list = [this, problem, fallbacks = groups.back().list] {
      auto all = fallbacks();
      all.insert(all.begin(), {"products of patches",
                               [this, problem] { return plan_with_patches(device_, problem); }});
      return all;
    };
    return groups;
  }

  Candidates<MatmulOperands> vendor_candidates(const MatmulProblem& problem) override {
    if (batch_overlaps(problem)) {
      const auto build = [this, problem] { return plan_one_by_one(*this, problem); };
      return Offer<MatmulCall>::of({{"one by one", build}}).groups;
    }
    if (!cublas_) cublas_ = start_cublas(device_);
    // Turing has no tf32 for the few fp32 products of an fp16 step.
    const Precision precision = device_.capability < 80 ? Precision::fp32 : device_.precision;
    return cublas_candidates(problem, precision, cublas_);
  }

 private:
  std::string setting(bool is_convolution) const override {
    constexpr const char* precisions[] = {"fp32", "tf32", "bf16", "fp16"};
    return fmt::format("{}, {} {}, {}: ", card_, is_convolution ? "cuDNN" : "cuBLASLt",
                       is_convolution ? cudnnGetVersion() : cublasLtGetVersion(),
                       precisions[static_cast<int>(device_.precision)]);
  }

  std::string card_;
  std::shared_ptr<const CudnnHandles> cudnn_;
  std::shared_ptr<const CublasHandles> cublas_;
};

}  // namespace

std::unique_ptr<Libraries> make_libraries(Device& device, const std::string& card) {
  return std::make_unique<CudaLibraries>(device, card);
}

}  // namespace ddpm::cuda
