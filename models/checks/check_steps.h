// A model's training step and sampling step, on random weights and images, held against the CPU.
#pragma once

#include "engine/check/lockstep.h"
#include "models/model_source.h"

namespace ddpm {

inline SamplerKind plain_sampler(const Diffusion& diffusion) {
  return diffusion.schedule.is_flow() ? SamplerKind::euler : SamplerKind::ddpm;
}

// Each function works on the current device, in its precision.
struct CheckedSteps {
  ModelSource source;
  int batch;
  uint64_t seed = 0;

  // Takes the memory of the larger step and draws no weights: for learning whether it fits.
  void allocate() const;

  std::shared_ptr<Program> training_program() const;
  std::shared_ptr<Program> sampling_program() const;

  // What two steps of each kind came to.
  struct Results {
    std::vector<float> losses;
    std::vector<float> gradient;  // of the first step
    std::vector<float> trained;   // the weights, their average and Adam's moments
    std::vector<float> sampled;
  };
  Results replayed() const;
  // Without the graph and its streams. It gives only `trained` and `sampled`.
  Results launched_one_by_one() const;

  // Against `reference`, which the CPU replayed in fp32, and then against plain launches.
  void compare(const Results& reference, std::vector<Agreement>& table) const;
};

}  // namespace ddpm
