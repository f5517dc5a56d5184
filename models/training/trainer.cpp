#include "models/training/trainer.h"

#include "engine/ops/launches.h"
#include "engine/optim/all_reduce.h"
#include "kernels/core/check.h"
#include "models/model_spec.h"

namespace ddpm {
namespace {

BatchShare share_of_rank(const StepRecipe& recipe, const ProcessGroup& group) {
  check_batch_split(recipe, group.size());
  const int count = recipe.batch / group.size();
  return {recipe.batch, group.rank() * count, count, recipe.seed};
}

AdamOptions with_loss_scale(AdamOptions options) {
  // Far below where any preset's first gradients overflow. It then finds its own level.
  constexpr double kFirstLossScale = 1024;
  if (current_device()->precision == Precision::fp16 && options.loss_scale == 0) {
    options.loss_scale = kFirstLossScale;
  }
  return options;
}

}  // namespace

void check_batch_split(const StepRecipe& recipe, int ranks) {
  const int parts = ranks * recipe.accumulate;
  DDPM_REQUIRE(recipe.batch % parts == 0,
               "a batch of {} cannot be shared equally by {} rank{} with --accumulate {}: --batch "
               "must be a multiple of {}, such as {}",
               recipe.batch, ranks, ranks == 1 ? "" : "s", recipe.accumulate, parts,
               round_up(recipe.batch, parts));
}

Trainer::Trainer(Model model, const Dataset& data, const StepRecipe& recipe, ProcessGroup& group)
    : model_(std::move(model)),
      adam_(model_.parameters(), with_loss_scale(recipe.adam)),
      randomness_(recipe.seed),
      share_(share_of_rank(recipe, group)),
      feed_(data, share_, model_.spec().takes_labels(), recipe.stream),
      program_([&] { record_step(recipe, group); }) {
  program_.prepare();
}

void Trainer::record_step(const StepRecipe& recipe, ProcessGroup& group) {
  const Objective objective(model_.diffusion(), recipe.loss);
  const Tensor total_loss = Tensor::zeros({});
  const int part = share_.count / recipe.accumulate;
  for (int first = 0; first < share_.count; first += part) {
    const BatchOptions batch = {.batch = part,
                                .global_batch = recipe.batch,
                                .shuffle = !recipe.stream,
                                .first_image = first,
                                .flip = recipe.flip,
                                .label_dropout = recipe.label_dropout,
                                .no_label = model_.spec().no_label()};
    const Tensor loss = objective(model_.denoiser(), feed_.images(), batch,
                                  randomness_.skip_images(share_.first + first));
    launch_combine(total_loss, {.x = loss, .y = first > 0 ? total_loss : Tensor{}});
    if (const Tensor scale = adam_.loss_scale()) {
      loss.backward(scale);
    } else {
      loss.backward();
    }
  }
  if (group.size() > 1) {
    // Every rank gets the same sums, so all of them skip a step that any one found not finite.
    model_.parameters().fill_missing_gradients();
    all_reduce(group, model_.parameters().gradients());
    all_reduce(group, total_loss);
  }
  adam_.step();
  log_.record(total_loss, adam_, randomness_);
}

std::vector<kernels::StepRecord> Trainer::take_steps(int count) {
  for (int i = 0; i < count; ++i) {
    feed_.stage(step_++);
    program_.run();
  }
  return log_.read(step_ - count, count);
}

TrainingState Trainer::state() const {
  const Tensor& scale = AdamInternals::loss_scale(adam_);
  return {step_,
          adam_.updates(),
          model_.parameters().values().to_vector(),
          adam_.ema().to_vector(),
          adam_.first_moments().to_vector(),
          adam_.second_moments().to_vector(),
          scale ? std::optional(download_records<kernels::LossScale>(scale)[0]) : std::nullopt};
}

void Trainer::restore(const TrainingState& state) {
  model_.parameters().assign(state.weights);
  adam_.ema().upload(state.ema.data());
  adam_.first_moments().upload(state.first_moments.data());
  adam_.second_moments().upload(state.second_moments.data());
  adam_.set_updates(static_cast<int>(state.updates));
  const Tensor& scale = AdamInternals::loss_scale(adam_);
  if (scale && state.loss_scale) scale.upload(&*state.loss_scale);
  step_ = state.step;
  randomness_.set_clock(static_cast<uint32_t>(step_));
}

}  // namespace ddpm
