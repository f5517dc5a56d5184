#include "kernels/cuda/cuda_libraries.h"

#include "kernels/core/problem_checks.h"
#include "kernels/cuda/cublas_faults.h"
#include "kernels/cuda/cublas_matmul.h"
#include "kernels/cuda/cudnn_convolution.h"
#include "kernels/cuda/plan_chooser.h"

namespace ddpm::cuda {
namespace {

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
    return known = choose(key, problem, problem.shape.flops(),
                          cudnn_candidates(problem, device_.precision, {.handles = cudnn_}));
  }

  std::shared_ptr<const MatmulPlan> plan(const MatmulProblem& problem) override {
    check_problem(problem);
    if (batch_overlaps(problem)) return plan_one_by_one(*this, problem);
    const std::string key = full_key("cuBLASLt", cublasLtGetVersion(), problem.key());
    auto& known = products_[key];
    if (known) return known;
    if (!cublas_) cublas_ = start_cublas(device_);
    return known = choose(key, problem, problem.flops(),
                          cublas_candidates(problem, device_.precision, cublas_));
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
  template <class Problem, class Operands>
  PlanPointer<Operands> choose(const std::string& key, const Problem& problem, double flops,
                               Candidates<Operands> candidates) {
    PlanTrial trial(device_);
    return chooser_.choose<Operands>({key, flops, std::move(candidates), trial.prepare(problem),
                                      [&](const auto& run) { return trial.judge(run); }});
  }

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
