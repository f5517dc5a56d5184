#include "kernels/cuda/cuda_libraries.h"

#include "kernels/core/column_major.h"
#include "kernels/core/problem_checks.h"
#include "kernels/cuda/cublas_matmul.h"
#include "kernels/cuda/cudnn_convolution.h"
#include "kernels/cuda/helper_kernels.h"
#include "kernels/cuda/plan_chooser.h"

namespace ddpm::cuda {
namespace {

// Operands for timing, so that no real tensor is touched.
class ScratchOperands {
 public:
  explicit ScratchOperands(Device& device) : device_(device) {}

  ConvOperands make(const ConvProblem& problem) {
    const ConvElements elements = count_elements(problem);
    return {noise(problem.type, elements.first), noise(problem.type, elements.second),
            noise(problem.type, elements.result),
            problem.bias ? noise(problem.type, problem.shape.out_channels) : nullptr,
            problem.residual ? noise(problem.type, elements.result) : nullptr};
  }

  MatmulOperands make(const MatmulProblem& problem) {
    const auto matrix = [&](DType type, const ColumnMajorMatrix& layout) {
      const int64_t last =
          layout.offset(problem.batch - 1, layout.used_rows() - 1, layout.used_columns() - 1);
      return noise(type, last + 1);
    };
    const ColumnMajorProduct product(problem);
    return {.a = matrix(problem.input_type, product.right),
            .b = matrix(problem.input_type, product.left),
            .c = matrix(problem.output_type, product.result),
            .bias = problem.bias ? noise(problem.output_type, problem.n) : nullptr,
            .addend = problem.addend ? matrix(problem.output_type, product.result) : nullptr};
  }

 private:
  void* noise(DType type, int64_t count) {
    void* values = memory_.emplace_back(device_.allocate(count * size_of(type))).get();
    fill_with_noise(device_, {values, type}, count);
    return values;
  }

  Device& device_;
  std::vector<Device::Memory> memory_;
};

class CudaLibraries final : public Libraries {
 public:
  CudaLibraries(Device& device, std::string card)
      : device_(device),
        card_(std::move(card)),
        chooser_(device, ChoiceCache(ChoiceCache::default_folder())) {}

  std::shared_ptr<const ConvPlan> plan(const ConvProblem& problem) override {
    check_problem(problem);
    const std::string key = full_key("cuDNN", cudnnGetVersion(), problem.key());
    auto& known = convolutions_[key];
    if (known) return known;
    if (!cudnn_) cudnn_ = start_cudnn(device_);
    ScratchOperands scratch(device_);
    return known =
               chooser_.choose(key, problem.shape.flops(),
                               cudnn_candidates(problem, device_.precision, {.handles = cudnn_}),
                               scratch.make(problem));
  }

  std::shared_ptr<const MatmulPlan> plan(const MatmulProblem& problem) override {
    check_problem(problem);
    const std::string key = full_key("cuBLASLt", cublasLtGetVersion(), problem.key());
    auto& known = products_[key];
    if (known) return known;
    if (!cublas_) cublas_ = start_cublas(device_);
    ScratchOperands scratch(device_);
    return known = chooser_.choose(key, problem.flops(),
                                   cublas_candidates(problem, device_.precision, cublas_),
                                   scratch.make(problem));
  }

  PlanChoices choices() const override { return chooser_.choices(); }

  void prefer(const PlanChoices& choices) override {
    for (const auto& [key, choice] : choices) {
      const auto current = chooser_.choices().find(key);
      if (current == chooser_.choices().end() || current->second == choice) continue;
      convolutions_.erase(key);
      products_.erase(key);
    }
    chooser_.prefer(choices);
  }

 private:
  std::string full_key(const char* library, size_t version, const std::string& problem) const {
    constexpr const char* precisions[] = {"fp32", "tf32", "bf16"};
    return fmt::format("{}, {} {}, {}: {}", card_, library, version,
                       precisions[static_cast<int>(device_.precision)], problem);
  }

  Device& device_;
  std::string card_;
  PlanChooser chooser_;
  std::shared_ptr<const CudnnHandles> cudnn_;
  std::shared_ptr<const CublasHandles> cublas_;
  std::map<std::string, std::shared_ptr<const ConvPlan>> convolutions_;
  std::map<std::string, std::shared_ptr<const MatmulPlan>> products_;
};

}  // namespace

std::unique_ptr<Libraries> make_libraries(Device& device, const std::string& card) {
  return std::make_unique<CudaLibraries>(device, card);
}

}  // namespace ddpm::cuda
