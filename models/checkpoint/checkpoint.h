// The checkpoint file. docs/checkpoints.md gives the format.
#pragma once

#include <string>

#include "engine/io/json.h"
#include "engine/io/state_dict.h"
#include "kernels/optim/adam_ema.h"
#include "kernels/products/libraries.h"

namespace ddpm {

constexpr int kCheckpointVersion = 1;

// With the options and the data, all that the next step depends on. The arrays are flat.
struct TrainingState {
  int64_t step = 0;     // steps taken
  int64_t updates = 0;  // of those, the ones that were finite
  std::vector<float> weights, ema, first_moments, second_moments;
  std::optional<kernels::LossScale> loss_scale = {};  // in fp16
  int64_t position = 0;                               // images taken
};

// Enough to tell whether a resumed run sees the same images.
struct DataIdentity {
  int64_t count = 0;
  std::string fingerprint;
};

// All of a checkpoint but the training's state.
struct CheckpointNotes {
  std::string options;
  Json model = Json::object();
  DataIdentity data;
  PlanChoices plans = {};
  // Checkpoints that are never removed, since the run was extended from them.
  std::vector<int64_t> kept_steps = std::vector<int64_t>();
  // Tensors that belong to `model`. They are written, and left to its reader.
  std::vector<NamedFloats> model_tensors = std::vector<NamedFloats>();
};

// Refuses notes that are too long for a checkpoint's header.
void check_notes_fit(CheckpointNotes notes, const Layout& layout);

// Atomic and durable. It needs memory for only one tensor at a time.
void write_checkpoint(const Path& path, const CheckpointNotes& notes, const TrainingState& state,
                      const Layout& layout);

// From the header alone.
CheckpointNotes read_checkpoint_notes(const Path& checkpoint);

class CheckpointFile {
 public:
  // Verifies every checksum.
  explicit CheckpointFile(const Path& path);

  const std::string& source() const { return source_; }
  const CheckpointNotes& notes() const { return notes_; }
  const SafetensorsFile& tensors() const { return file_; }
  int64_t step() const { return counts_.step; }
  // In the endless sequence of shuffled images.
  int64_t position() const { return counts_.position; }
  // Refuses parameters with other names or shapes than it holds.
  TrainingState state(const Parameters& parameters) const;

 private:
  std::string source_;
  SafetensorsFile file_;
  CheckpointNotes notes_;
  TrainingState counts_;  // with no arrays
};

}  // namespace ddpm
