// From a graph of operations, cuDNN's heuristics list "engine configurations": a family of kernels
// and the settings of its knobs. Each that it accepts becomes an execution plan.
#include "kernels/cuda/cudnn_convolution.h"

#include <cublasLt.h>

#include <algorithm>

#include "kernels/core/check.h"
#include "kernels/core/problems.h"
#include "kernels/cuda/cublas_faults.h"
#include "kernels/cuda/cudnn_operations.h"
#include "kernels/products/epilogue.h"

namespace ddpm::cuda {
namespace {

// One question to the heuristics.
struct EngineSearch {
  ConvProblem problem;
  Precision precision;
  CudnnTarget target;
  bool fused;  // cuDNN adds the bias and the residual; otherwise a kernel of ours does
  cudnnBackendHeurMode_t mode;
  bool allow_compiling;  // engines that run NVRTC, which costs about a second at every start

  bool leaves_epilogue() const { return !fused && (problem.bias || problem.residual); }
  ConvProblem cudnn_part() const {
    return fused ? problem : ConvProblem{problem.shape, problem.pass, problem.type};
  }
};

class CudnnPlan final : public ConvPlan {
 public:
  CudnnPlan(EngineSearch search, const Descriptor& configuration)
      : search_(std::move(search)), plan_(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    plan_.set_part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).finalize("build a plan");
    workspace_bytes_ = plan_.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }
  int launches() const override { return search_.leaves_epilogue() ? 2 : 1; }
  double extra_bytes() const override {
    const ConvProblem& problem = search_.problem;
    return (launches() - 1) * 2.0 * count_elements(problem).result * size_of(problem.type);
  }

  void run(const ConvOperands& operands) const override {
    const CudnnHandles& handles = *search_.target.handles;
    check_cudnn(cudnnBackendExecute(handles.current(), plan_.raw(),
                                    describe_operands(search_.cudnn_part(), operands).raw()),
                "run a convolution");
    if (!search_.leaves_epilogue()) return;
    const ConvProblem& problem = search_.problem;
    const int64_t channels = problem.shape.out_channels;
    add_epilogue(handles.device(), {.result = {operands.result, problem.type},
                                    .residual = problem.residual ? operands.residual : nullptr,
                                    .bias = problem.bias ? operands.bias : nullptr,
                                    .batch = 1,
                                    .rows = count_elements(problem).result / channels,
                                    .columns = channels,
                                    .layout = {channels}});
  }

 private:
  EngineSearch search_;
  Descriptor plan_;
  size_t workspace_bytes_;
};

bool is_unwanted(cudnnBackendNumericalNote_t note, const EngineSearch& search) {
  const bool full_precision =
      search.problem.type == DType::f32 && search.precision == Precision::fp32;
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:  // on f32 operands, that means tf32
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
      return full_precision;
    default:
      return false;
  }
}

bool is_acceptable(const Descriptor& engine, const EngineSearch& search) {
  const auto numerical = engine.get_list<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behaviour = engine.get_list<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  const bool compiles =
      std::count(behaviour.begin(), behaviour.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
  return (search.allow_compiling || !compiles) &&
         std::none_of(numerical.begin(), numerical.end(),
                      [&](cudnnBackendNumericalNote_t note) { return is_unwanted(note, search); });
}

// "engine=31 k2=4 k14=1"
std::string configuration_name(const Descriptor& configuration, const Descriptor& engine) {
  std::map<int, int64_t> knobs;
  for (const Descriptor& knob :
       configuration.get_parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                               CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    knobs[knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        knob.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  std::string name = fmt::format("engine={}", engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
  for (const auto& [type, value] : knobs) name += fmt::format(" k{}={}", type, value);
  return name;
}

std::vector<Descriptor> list_configurations(const EngineSearch& search) {
  const CudnnTarget& target = search.target;
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, describe_operations(search.cudnn_part()));
  if (target.handles) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target.handles->current());
  if (!graph.finalize_if_supported("describe a graph")) return {};

  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set_part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, search.mode);
  if (target.device_properties) {
    heuristics.set_part(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.device_properties);
  }
  if (!heuristics.finalize_if_supported("list its engines")) return {};
  return heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              heuristics.count_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

std::vector<Candidate<ConvOperands>> list_engines(const EngineSearch& search) {
  std::vector<Candidate<ConvOperands>> candidates;
  for (const Descriptor& configuration : list_configurations(search)) {
    const Descriptor engine =
        configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
            .at(0);
    if (!is_acceptable(engine, search)) continue;
    if (search.target.handles &&
        cudnn_engine_may_fault(engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
                               search.target.handles->device().capability, cublasLtGetVersion())) {
      continue;
    }
    candidates.push_back(
        {configuration_name(configuration, engine) + (search.leaves_epilogue() ? " unfused" : ""),
         [search, configuration] { return std::make_shared<CudnnPlan>(search, configuration); }});
  }
  return candidates;
}

}  // namespace

std::shared_ptr<const CudnnHandles> start_cudnn(Device& device) {
  return std::make_shared<CudnnHandles>(device, [&] {
    cudnnHandle_t created = nullptr;
    check_cudnn(cudnnCreate(&created), "start");
    std::shared_ptr<cudnnContext> handle(created, cudnnDestroy);
    check_cudnn(cudnnSetStream(created, static_cast<cudaStream_t>(device.stream())),
                "take a stream");
    return handle;
  });
}

Candidates<ConvOperands> cudnn_candidates(const ConvProblem& problem, Precision precision,
                                          const CudnnTarget& target) {
  const auto lister = [&](bool fused, cudnnBackendHeurMode_t mode, bool allow_compiling) {
    return [search = EngineSearch{problem, precision, target, fused, mode, allow_compiling}] {
      return list_engines(search);
    };
  };
  Candidates<ConvOperands> groups;
  // cuDNN has no ready kernel for a residual without a bias.
  if (problem.bias) groups.push_back({lister(true, CUDNN_HEUR_MODE_A, false), 8});
  // Unfused plans compete too, for the cards and shapes whose fused engines are slow.
  groups.push_back({lister(false, CUDNN_HEUR_MODE_A, false), problem.bias ? 3 : 8});
  groups.push_back({lister(false, CUDNN_HEUR_MODE_A, true), 2, /*last_resort=*/true});
  groups.push_back({lister(false, CUDNN_HEUR_MODE_FALLBACK, true), 5, /*last_resort=*/true});
  return groups;
}

}  // namespace ddpm::cuda
