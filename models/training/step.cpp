#include "models/training/step.h"

#include <cmath>

#include "engine/ops/launches.h"
#include "engine/optim/all_reduce.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"
#include "models/model_spec.h"

namespace ddpm {
namespace {

BatchShare share_of_rank(const TrainerOptions& options, const ProcessGroup& group) {
  check_batch_split(options, group.size());
  const int count = options.batch / group.size();
  return {options.batch, group.rank() * count, count, options.seed};
}

AdamOptions adam_options(const TrainerOptions& options) {
  // Far below the loss scale at which any preset's first gradients overflow. It adapts from there.
  constexpr double kFirstLossScale = 1024;
  const auto steps = static_cast<int>(options.steps);
  const auto decaying = static_cast<int>(std::max(std::lround(options.decay_share * steps), 1L));
  return {.learning_rate = options.learning_rate,
          .warmup = options.warmup,
          .max_norm = options.max_norm,
          .ema_decay = options.ema_decay,
          .loss_scale = current_device()->precision == Precision::fp16 ? kFirstLossScale : 0,
          .weight_decay = options.weight_decay,
          .decay = options.rate_decay,
          .decay_start = steps - decaying,
          .decay_end = steps,
          .muon = options.muon};
}

}  // namespace

void check_batch_split(const TrainerOptions& options, int ranks) {
  const int parts = ranks * options.accumulate;
  DDPM_REQUIRE_OPTIONS(options.batch % parts == 0,
                       "a batch of {} cannot be shared equally by {} rank{} with `accumulate = "
                       "{}`: `batch` must be a "
                       "multiple of {}, such as {}",
                       options.batch, ranks, ranks == 1 ? "" : "s", options.accumulate, parts,
                       round_up(options.batch, parts));
}

Loss loss_for(const TrainerOptions& options, const Diffusion& diffusion) {
  return options.loss.value_or(diffusion.variance == Variance::learned ? Loss::hybrid
                                                                       : Loss::simple);
}

TrainingStep::TrainingStep(Model model, const Dataset& data, TrainerOptions options,
                           ProcessGroup& group, int latent_views)
    : model_(std::move(model)),
      options_(std::move(options)),
      adam_(parameters(), adam_options(options_)),
      randomness_(options_.seed),
      share_(share_of_rank(options_, group)),
      feed_(data, share_, model_.spec().takes_labels(), options_.stream.value_or(false),
            latent_views),
      program_([&] { record(group); }),
      others_(group.size() > 1 && (options_.stream.value_or(false) || options_.rate_factor)
                  ? &group
                  : nullptr) {}

void TrainingStep::record(ProcessGroup& group) {
  parameters().zero_grad();  // or every replay would add to what an earlier backward pass left
  const Objective objective(model_.diffusion(), loss_for(options_, model_.diffusion()),
                            options_.objective);
  const Tensor total_loss = Tensor::zeros({});
  const int part = share_.count / options_.accumulate;
  for (int first = 0; first < share_.count; first += part) {
    const BatchOptions batch = {
        .batch = part,
        .global_batch = options_.batch,
        .shuffle = !options_.stream.value_or(false),
        .first_image = first,
        .flip = options_.flip,
        .label_dropout =
            model_.spec().takes_labels() ? static_cast<float>(options_.label_dropout) : 0,
        .no_label = model_.spec().no_label(),
        .condition_dropout = static_cast<float>(options_.condition_dropout.value_or(0))};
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
    parameters().fill_missing_gradients();
    all_reduce(group, parameters().gradients());
    all_reduce(group, total_loss);
  }
  adam_.step();
  log_.record(total_loss, adam_, randomness_);
}

void TrainingStep::prepare_step() {
  if (options_.rate_factor) {
    const double factor = options_.rate_factor(step_);
    DDPM_REQUIRE(factor >= 0 && std::isfinite(factor),
                 "train: options.rate_factor gave {} for step {}", factor, step_);
    adam_.set_learning_rate(factor * options_.learning_rate);
  }
  feed_.stage(step_, position_);
}

void TrainingStep::run_step() {
  // The optimiser comes last in a step, and counts the update before it changes anything.
  const bool can_look = !current_device()->is_cuda();
  const int updates = can_look ? adam_.updates() : 0;
  try {
    program_.run();
  } catch (...) {
    is_whole_ = can_look && adam_.updates() == updates;
    throw;
  }
  ++step_;
  position_ += options_.batch;
}

std::vector<kernels::StepRecord> TrainingStep::take_steps(int count) {
  for (int i = 0; i < count; ++i) {
    if (others_) {
      share_failure(*others_, [&] { prepare_step(); });
    } else {
      prepare_step();
    }
    run_step();
  }
  return unread_records();
}

std::vector<kernels::StepRecord> TrainingStep::unread_records() {
  auto records = log_.read(steps_read_, static_cast<int>(step_ - steps_read_));
  steps_read_ = step_;
  return records;
}

TrainingState TrainingStep::state() const {
  TrainingState state;
  read_state(state);
  return state;
}

void TrainingStep::read_state(TrainingState& state) const {
  const auto read = [](const Tensor& from, std::vector<float>& to) {
    to.resize(from.count());
    from.download(to.data());
  };
  read(parameters().values(), state.weights);
  read(adam_.ema(), state.ema);
  read(adam_.first_moments(), state.first_moments);
  read(adam_.second_moments(), state.second_moments);
  const Tensor& scale = AdamInternals::loss_scale(adam_);
  state.loss_scale =
      scale ? std::optional(download_records<kernels::LossScale>(scale)[0]) : std::nullopt;
  state.step = step_;
  state.updates = adam_.updates();
  state.position = position_;
}

void TrainingStep::restore(const TrainingState& state) {
  model_.parameters().assign(state.weights);
  adam_.ema().upload(state.ema.data());
  adam_.first_moments().upload(state.first_moments.data());
  adam_.second_moments().upload(state.second_moments.data());
  adam_.set_updates(static_cast<int>(state.updates));
  const Tensor& scale = AdamInternals::loss_scale(adam_);
  if (scale && state.loss_scale) scale.upload(&*state.loss_scale);
  step_ = steps_read_ = state.step;
  position_ = state.position;
  randomness_.set_clock(static_cast<uint32_t>(step_));
}

}  // namespace ddpm
