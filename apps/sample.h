// `ddpm sample`, as the Python package calls it.
#pragma once

#include "apps/opened_model.h"
#include "models/sampling/image_sampler.h"

namespace ddpm::app {

struct SampleFlags {
  ModelFlags model;
  DeviceRequest device;
  SampleRequest request;
  std::optional<std::string> out;
};

void add_sample_flags(CLI::App& command, SampleFlags& flags);
// Those that choose a sampler, which `ddpm eval` has too.
void add_sampler_flags(CLI::App& command, SampleRequest& request);

// To --out, if that is given, and to `take`, if there is one.
Outcome run_sampling(const SampleFlags& flags, OpenedModel& model, const Job& job,
                     const TakeImages& take = nullptr);

}  // namespace ddpm::app
