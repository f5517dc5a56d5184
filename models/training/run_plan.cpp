#include "models/training/run_plan.h"

#include "engine/program/memory_fit.h"
#include "engine/program/variant_requests.h"
#include "engine/storage.h"
#include "kernels/core/option_name.h"
#include "models/job/batch_fit.h"
#include "models/training/monitor.h"
#include "models/training/option_table.h"
#include "models/training/step.h"

namespace ddpm {
namespace {

void prepare_programs(const Model& model, const Data& data, TrainerOptions options,
                      const std::optional<Dinov2Folder>& features, ProcessGroup& group,
                      size_t spare_bytes = 0) {
  options.stream = true;
  const NetworkData seen = planned_network_data(model.spec(), data, options);
  TrainingStep step(model, seen.train, options, group, seen.latent_views);
  step.program().prepare();
  const Monitor monitor(model, data, seen, options, group.size(), features);
  current_device()->allocate(spare_bytes);
}

}  // namespace

bool fit_in_memory(const Model& model, const Data& data, const TrainerOptions& options,
                   const std::optional<Dinov2Folder>& features, const Job& job) {
  const int ranks = job.group.size(), part = options.batch / ranks / options.accumulate;
  const bool on_gpu = current_device()->is_cuda();
  const Parameters& parameters = model.parameters();
  // A plan does not count the model's own arrays, so they must already be out of the free memory.
  for (const Tensor& array : {parameters.values(), parameters.gradients(), parameters.rounded()}) {
    if (array) TensorInternals::address(array);
  }
  const size_t available = memory_for_rank(job);
  // A save holds a copy of four arrays, on the host.
  const size_t saved_bytes = on_gpu ? 0 : 4 * parameters.values().bytes();
  const auto build = [&](int images) {
    TrainerOptions trial = options;
    trial.batch = images * ranks * options.accumulate;
    prepare_programs(model, data, trial, features, job.group, saved_bytes);
  };
  const int fitting = largest_fitting_batch(part, available, build);
  DDPM_REQUIRE_OPTIONS(
      fitting > 0,
      "training this model on even one image at a time {}: use a smaller `model` or `size`",
      describe_shortage(available, [&] { build(1); }));
  if (fitting < part) {
    int parts = ceil_div(options.batch / ranks, fitting);
    while (options.batch / ranks % parts != 0) ++parts;
    const std::string or_parts = option_message(", or keep it with `accumulate = {}`", parts);
    throw Error(option_message("a batch of {} {}: use `batch = {}` or less{}", options.batch,
                               describe_shortage(available, [&] { build(part); }),
                               fitting * ranks * options.accumulate,
                               parts <= kMostAccumulations ? or_parts : ""));
  }
  // The CPU gains nothing from a second copy of the data.
  if (options.stream.value_or(!on_gpu)) return true;
  const Dataset seen = planned_network_data(model.spec(), data, options).train;
  const size_t data_bytes =
      data.train.count() * (seen.image_bytes() + seen.columns.size() * sizeof(float) +
                            (seen.condition ? seen.condition->image_bytes() : 0));
  const bool data_fits = planned_bytes([&] { build(part); }) + data_bytes <= available;
  DDPM_REQUIRE_OPTIONS(data_fits || !options.stream,
                       "the data does not fit beside the model: leave out `stream = false`");
  return !data_fits;
}

void check_variants_of_run(const Model& model, const Data& data, const TrainerOptions& options,
                           const Job& job) {
  check_variant_requests([&] {
    std::optional<Dinov2Folder> features;
    if (options.fd_every > 0) features.emplace(options.features, job.notice, job.on_download());
    prepare_programs(model, data, options, features, job.group);
  });
}

}  // namespace ddpm
