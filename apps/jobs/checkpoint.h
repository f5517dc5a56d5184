// The checkpoint file. docs/checkpoints.md gives the format.
#pragma once

#include <string>

#include "apps/jobs/train_options.h"
#include "engine/io/state_dict.h"
#include "kernels/core/libraries.h"
#include "models/model_spec.h"
#include "models/training/trainer.h"

namespace ddpm {

constexpr int kCheckpointVersion = 1;

// Enough to tell whether a resumed run sees the same images.
struct DataIdentity {
  int64_t count = 0;
  std::string fingerprint;
};

struct Checkpoint {
  TrainOptions options;
  ModelSpec spec;
  DataIdentity data;
  PlanChoices plans;
  TrainingState state;
};

// Atomic and durable. `layout` is that of the spec's parameters.
void write_checkpoint(const Path& path, const Checkpoint& checkpoint, const Layout& layout);

// Verifies every checksum.
Checkpoint read_checkpoint(const Path& path);

}  // namespace ddpm
