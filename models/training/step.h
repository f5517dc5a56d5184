// One training step as a recorded program, and the state that it moves on.
#pragma once

#include <vector>

#include "engine/adam.h"
#include "engine/optim/step_log.h"
#include "engine/program.h"
#include "models/checkpoint/checkpoint.h"
#include "models/training/image_feed.h"
#include "models/training/trainer.h"

namespace ddpm {

// Refuses a batch that the ranks and the parts of an accumulation cannot share equally.
void check_batch_split(const TrainerOptions& options, int ranks);

// The options' own, or the one that suits the variance.
Loss loss_for(const TrainerOptions& options, const Diffusion& diffusion);

class TrainingStep {
 public:
  // Give the network its first weights before this: the EMA starts from them. It only records the
  // step. All ranks must then call `program().prepare()` together, since NCCL's capture waits for
  // every one of them.
  TrainingStep(Model model, const Dataset& data, TrainerOptions options, ProcessGroup& group,
               int latent_views = 0);

  // Takes up to StepLog::kCapacity steps without a wait between them, and says how each went.
  std::vector<kernels::StepRecord> take_steps(int count);
  int64_t step() const { return step_; }
  // Of the steps that `take_steps` took before it threw.
  std::vector<kernels::StepRecord> unread_records();
  // False once a step has failed at a point where it may have changed part of the state.
  bool is_whole() const { return is_whole_; }

  TrainingState state() const;
  // It allocates nothing if `state` has been filled before.
  void read_state(TrainingState& state) const;
  void restore(const TrainingState& state);

  const Parameters& parameters() const { return model_.parameters(); }
  const Tensor& ema() const { return adam_.ema(); }
  Program& program() { return program_; }

 private:
  void record(ProcessGroup& group);
  void prepare_step();
  void run_step();

  Model model_;
  TrainerOptions options_;
  Adam adam_;
  Randomness randomness_;
  BatchShare share_;
  ImageFeed feed_;
  StepLog log_;
  Program program_;
  ProcessGroup* others_;  // if there are other ranks, and preparing a step can fail
  int64_t step_ = 0, position_ = 0, steps_read_ = 0;
  bool is_whole_ = true;
};

}  // namespace ddpm
