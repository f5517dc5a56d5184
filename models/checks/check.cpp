#include "models/checks/check.h"

#include <algorithm>
#include <tuple>

#include "engine/program/variant_requests.h"
#include "engine/storage.h"
#include "models/checks/check_steps.h"
#include "models/diffusion/edge_programs.h"
#include "models/diffusion/names.h"
#include "models/job/batch_fit.h"
#include "models/model.h"

namespace ddpm {
namespace {

// On the CPU, tf32 is fp32.
std::vector<Precision> precisions_to_check(const Device& device, const CheckRequest& request) {
  if (!request.every_precision) return {device.precision};
  if (!device.is_cuda()) return {Precision::fp32, Precision::bf16, Precision::fp16};
  if (device.capability < 80) return {Precision::fp32, Precision::fp16};
  return {Precision::fp32, Precision::tf32, Precision::bf16, Precision::fp16};
}

ModelSource checked_model(const std::string& name, const Job& job) {
  ModelSource source = find_model(name, job);
  source.spec.autoencoder = nullptr;  // a step does not run it
  const ImageShape shape = source.spec.noised_shape();
  DDPM_REQUIRE(shape.height > 0, "the model {} does not say what size its images have", name);
  DDPM_REQUIRE(source.spec.scheduler.diffusion.schedule.timesteps() >= 2,
               "the model {} has one timestep, and the check needs two", name);
  // It can only be sampled, and the other form of a learned variance takes the same launches.
  source.spec.scheduler.diffusion.direct_variance = false;
  source.spec.fit_to_images(shape);
  return source;
}

// An error is a finding too: it belongs in the table, beside what else can be learned.
void run_part(const char* name, std::vector<Agreement>& table, const std::function<void()>& part) {
  try {
    part();
  } catch (const Error& error) {
    add_agreement(table, {name, "stopped", INFINITY, 0, error.what()});
  }
}

}  // namespace

int CheckResult::failures() const {
  int count = 0;
  for (const auto& [precision, table] : tables) {
    count += static_cast<int>(std::ranges::count(table, false, &Agreement::passes));
  }
  return count;
}

CheckResult check_current_device(const CheckRequest& request, const Job& job) {
  DDPM_REQUIRE(job.group.size() == 1, "a device is checked by one process");
  const CheckedSteps steps = {checked_model(request.model, job), request.batch, request.seed};
  Device& device = *current_device();
  const std::vector<Precision> precisions = precisions_to_check(device, request);
  device.precision = precisions[0];  // the one that takes most memory
  const auto requests = std::exchange(device.tuning.variants, {});
  fitting_batch(request.batch, 0, job, [&](int batch) {
    CheckedSteps{steps.source, batch}.allocate();
  });
  device.tuning.variants = requests;
  device.precision = precisions.back();  // the one that has most variants
  check_variant_requests([&] {
    steps.allocate();
    const Model model(steps.source.spec);
    const Sampler sampler(model.denoiser(), model.diffusion(), model.image_shape(), steps.batch,
                          {.kind = plain_sampler(model.diffusion()),
                           .condition_channels = model.spec().conditions.channels()},
                          model.spec().takes_labels());
  });

  std::vector<MakeProgram> programs = {[&] { return steps.training_program(); },
                                       [&] { return steps.sampling_program(); }};
  for (const auto source : {edge_programs, diffusion_edge_programs}) {
    for (const EdgeProgram& edge : source()) programs.push_back(edge.make);
  }
  const CheckedSteps::Results reference = [&] {
    const DeviceScope scope(open_reference(Precision::fp32, device.threads));
    return steps.replayed();
  }();

  CheckResult result = {facts_of(device)};
  Progress progress = {"checking", 0, std::ssize(precisions) * (std::ssize(programs) + 1)};
  for (const Precision precision : precisions) {
    device.precision = precision;
    progress.note = kPrecisions.of(precision);
    std::vector<Agreement> table;
    const auto run = [&](const char* name, const std::function<void()>& part) {
      run_part(name, table, part);
      ++progress.done;
      job.progress(progress);
    };
    for (const MakeProgram& make : programs)
      run("launches", [&] { compare_launches(make, table); });
    std::ranges::sort(table, {},
                      [](const Agreement& row) { return std::tie(row.name, row.variant); });
    run("steps", [&] { steps.compare(reference, table); });
    result.tables.emplace_back(precision, std::move(table));
  }
  return result;
}

}  // namespace ddpm
