#include "models/checks/variant_trial.h"

#include <algorithm>

#include "engine/program/launch_case.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/tuning/observer.h"
#include "models/architectures.h"
#include "models/checks/check_steps.h"
#include "models/checks/float64.h"
#include "models/diffusion/edge_programs.h"

namespace ddpm {
namespace {

// Each has every kind of launch of its architecture, and takes a simulator about a second.
constexpr const char* kSmallUnet =
    R"({"sample_size": 16, "block_out_channels": [16, 64], "layers_per_block": 1,
    "norm_num_groups": 8, "attention_head_dim": 64, "time_embedding_dim": 32,
    "down_block_types": ["DownBlock2D", "DownBlock2D"], "up_block_types": ["UpBlock2D", "UpBlock2D"]})";
constexpr const char* kSmallDit =
    R"({"_class_name": "DiTTransformer2DModel", "sample_size": 16, "num_layers": 1,
    "num_attention_heads": 2, "attention_head_dim": 64, "num_embeds_ada_norm": 3})";

bool launches_are_counted() {
  const LaunchObserver observer = set_launch_observer(nullptr);
  set_launch_observer(observer);
  return observer && current_device()->is_cuda();
}

std::vector<MakeProgram> edge_programs_of(const std::string& kernel) {
  std::vector<MakeProgram> programs;
  for (const auto source : {edge_programs, diffusion_edge_programs}) {
    for (const EdgeProgram& edge : source()) {
      if (std::ranges::count(edge.kernels, kernel) > 0) programs.push_back(edge.make);
    }
  }
  return programs;
}

std::vector<MakeProgram> steps_for(const TrialRequest& request, const Job& job) {
  if (const auto& product = request.product) {
    return {[m = (*product)[0], n = (*product)[1], k = (*product)[2]] {
      const Tensor x = Tensor::randn({m, k}, 0, current_device()->activation_type());
      return std::make_shared<Program>([x, w = Tensor::randn({n, k}, 1)] { linear(x, w).keep(); });
    }};
  }
  const bool is_counted = launches_are_counted(), on_gpu = current_device()->is_cuda();
  std::vector<ModelSource> models;
  if (request.model || !is_counted) {
    models.push_back(find_model(request.model.value_or(on_gpu ? "cifar10" : "tiny"), job));
    if (!request.model) models.push_back(find_model(on_gpu ? "dit-s" : "dit-tiny", job));
  } else {
    for (const char* config : {kSmallUnet, kSmallDit})
      models.emplace_back().spec.network =
          read_network_config(parse_json(config, "a config"), "a config", nullptr);
  }
  std::vector<MakeProgram> programs;
  for (ModelSource& model : models) {
    model.spec.autoencoder = nullptr;  // a step does not run it
    const CheckedSteps steps = {model, request.batch.value_or(is_counted ? 1 : on_gpu ? 128 : 8)};
    programs.emplace_back([steps] { return steps.training_program(); });
    programs.emplace_back([steps] { return steps.sampling_program(); });
  }
  return programs;
}

// Of the program's largest launch that the variant serves.
std::optional<std::string> largest_shapes_served(const Program& program, const VariantName& name) {
  std::optional<std::string> shapes;
  double most = -1;
  const auto offer = [&](const std::string& kernel, const std::vector<std::string>& variants,
                         const std::string& own, double bytes) {
    if (kernel != name.kernel || std::ranges::count(variants, name.variant) == 0 || bytes <= most)
      return;
    shapes = own;
    most = bytes;
  };
  for (const LaunchInfo& launch : program.launches()) {
    if (!is_product(launch)) offer(launch.name, launch.variants, launch.shapes, launch.bytes);
    for (const auto& work : launch.cases)
      offer(work->kernel, work->variant_names(), work->shapes, work->bytes);
  }
  return shapes;
}

void check_edges(const TrialRequest& request, VariantTrial& trial) {
  Device& device = *current_device();
  const Precision own = device.precision;
  std::vector<Precision> precisions = {own};
  for (const Precision other : {Precision::fp32, Precision::fp16, Precision::bf16}) {
    const bool exists = other != Precision::bf16 || !device.is_cuda() || device.capability >= 80;
    if (request.every_precision && other != own && exists) precisions.push_back(other);
  }
  std::vector<Agreement> table;
  const ForcedVariant untuned(device, trial.name.kernel,
                              "plain");  // or autotuning would report it too
  for (const Precision precision : precisions) {
    device.precision = precision;
    for (const MakeProgram& make : edge_programs_of(trial.name.kernel))
      compare_launches(make, table, {trial.name});
  }
  device.precision = own;
  for (const Agreement& row : table) {
    trial.cases += row.comparisons;
    trial.error = row.error;
    if (!row.passes()) trial.failure = "on " + row.note;
  }
}

double step_milliseconds(const MakeProgram& make) {
  double total = 0;
  for (const KernelTotal& kernel : time_by_kernel(*make(), 3)) total += kernel.milliseconds;
  return total;
}

void measure_in_step(Program& program, const std::string& shapes, VariantTrial& trial,
                     TrialResult& result) {
  const std::string &kernel = trial.name.kernel, &variant = trial.name.variant;
  const bool has_own_edges = edge_programs_of(kernel).empty();
  const VariantFilter filter = {.kernels = {kernel},
                                .shapes = result.ceilings ? "" : shapes,
                                .edges_of = {has_own_edges ? variant : "plain"}};
  for (const VariantTime& row : time_variants(program, filter)) {
    if (row.variant == variant) {
      ++trial.cases;
      trial.error = std::max(trial.error, row.error.value_or(0));
      if (trial.failure.empty()) trial.failure = row.failure;
    }
    const auto same = std::ranges::find_if(result.rows, [&](const VariantTime& known) {
      return known.kernel == row.kernel && known.variant == row.variant &&
             known.shapes == row.shapes;
    });
    if (same == result.rows.end() && row.variant != kFloat64Variant) result.rows.push_back(row);
  }
}

std::array<double, 2> step_without_and_with(const MakeProgram& make, const VariantName& name) {
  const double as_chosen = step_milliseconds(make);
  const ForcedVariant forced(*current_device(), name.kernel, name.variant);
  return {as_chosen, step_milliseconds(make)};
}

}  // namespace

TrialResult try_registered_variants(const TrialRequest& request, const Job& job) {
  std::vector<VariantName> names = detail::registered_names();
  // Attention's two passes are one case.
  std::erase_if(names, [](const VariantName& name) { return name.kernel == "attention_backward"; });
  DDPM_REQUIRE(!names.empty(), "no variant is registered, or only a backward pass of attention");
  std::vector<std::string> in_float64 = register_float64_variants();
  in_float64.insert(in_float64.end(), {"matmul", "conv_forward", "conv_data_gradient",
                                       "conv_weight_gradient", "attention"});

  TrialResult result;
  if (!launches_are_counted())
    result.ceilings = {copy_bandwidth(size_t{256} << 20), product_rate()};
  // The step runs the built-in variants, so that a wrong one spoils no other launch's operands.
  // Naming them also spares the autotuning of each shape.
  if (!result.ceilings) {
    current_device()->tuning.variants.insert({{"conv", "plain"},
                                              {"matmul", "plain"},
                                              {"attention", "plain"},
                                              {"group_norm", "tiled"},
                                              {"group_norm_backward", "tiled"}});
  }
  for (const VariantName& name : names) {
    VariantTrial trial = {name, std::ranges::count(in_float64, name.kernel) > 0};
    check_edges(request, trial);
    std::vector<MakeProgram> programs = steps_for(request, job);
    std::ranges::copy(edge_programs_of(name.kernel), std::back_inserter(programs));
    for (const MakeProgram& make : programs) {
      std::shared_ptr<Program> program = make();
      const std::optional<std::string> shapes = largest_shapes_served(*program, name);
      if (!shapes) continue;
      measure_in_step(*program, *shapes, trial, result);
      program.reset();
      if (result.ceilings) trial.step_milliseconds = step_without_and_with(make, name);
      break;
    }
    if (trial.cases == 0) trial.failure = "it serves none of the cases, so nothing was checked";
    for (VariantTime& row : result.rows) {
      if (VariantName{row.kernel, row.variant} != name || trial.failure.empty()) continue;
      row.is_right = false;
      row.failure = trial.failure;
    }
    result.variants.push_back(trial);
  }
  return result;
}

}  // namespace ddpm
