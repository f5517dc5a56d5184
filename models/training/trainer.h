// One training step as a recorded program, and the state that it moves on.
#pragma once

#include <vector>

#include "engine/adam.h"
#include "engine/optim/step_log.h"
#include "engine/program.h"
#include "kernels/cluster/process_group.h"
#include "models/model.h"
#include "models/training/image_feed.h"

namespace ddpm {

struct StepRecipe {
  int batch = 32;  // over all ranks
  int accumulate = 1;
  AdamOptions adam = {.max_norm = 1};
  Loss loss = Loss::simple;
  bool flip = false;
  float label_dropout = 0;
  uint64_t seed = 0;
  bool stream = false;
};

// With the recipe and the data, all that the next step depends on. The arrays are flat.
struct TrainingState {
  int64_t step = 0;     // steps taken
  int64_t updates = 0;  // of those, the ones that were finite
  std::vector<float> weights, ema, first_moments, second_moments;
  std::optional<kernels::LossScale> loss_scale = {};  // in fp16
};

// Refuses a batch that the ranks and the parts of an accumulation cannot share equally.
void check_batch_split(const StepRecipe& recipe, int ranks);

class Trainer {
 public:
  // Give the model its first weights before this: the average starts from them.
  Trainer(Model model, const Dataset& data, const StepRecipe& recipe, ProcessGroup& group);

  // Takes up to StepLog::kCapacity steps without a wait between them, and says how each went.
  std::vector<kernels::StepRecord> take_steps(int count);
  int64_t step() const { return step_; }

  TrainingState state() const;
  void restore(const TrainingState& state);

  const Model& model() const { return model_; }
  const Tensor& ema() const { return adam_.ema(); }
  Program& program() { return program_; }

 private:
  void record_step(const StepRecipe& recipe, ProcessGroup& group);

  Model model_;
  Adam adam_;
  Randomness randomness_;
  BatchShare share_;
  ImageFeed feed_;
  StepLog log_;
  Program program_;
  int64_t step_ = 0;
};

}  // namespace ddpm
