#include "models/training/run.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/core/check.h"
#include "models/training/best_model.h"
#include "models/training/monitor.h"
#include "models/training/run_log.h"
#include "models/training/stop_signals.h"

namespace ddpm {
namespace {

constexpr int kMostSkippedInARow = 10;
// Weights have diverged if their loss is this many times that at the start, or of noise.
constexpr double kDivergedLoss = 1e4;
// The host looks up this often: rarely enough to cost a GPU nothing, often enough to stop promptly.
constexpr double kSecondsBetweenLooks = 0.25;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Calls `plan` on every rank, on rank 0 first, so that all take its library plans. Resuming can
// then restore every rank's rounding from one checkpoint. `plan` must make no collective call.
void plan_as_rank_zero(ProcessGroup& group, const std::function<void()>& plan) {
  Libraries& libraries = current_device()->libraries();
  if (group.rank() == 0) plan();
  const std::string choices = group.broadcast(to_text(libraries.choices()));
  if (group.rank() == 0) return;
  libraries.prefer(parse_json(choices, "rank 0's plans").get<PlanChoices>());
  plan();
}

void check_can_go_on(const OpenRun& run, const DataIdentity& now, int64_t steps) {
  DDPM_REQUIRE(steps >= run.checkpoint->step(),
               "this run has already taken {} steps, so {}, the total, cannot be {}",
               run.checkpoint->step(), run.names.steps, steps);
  const DataIdentity& before = run.checkpoint->notes().data;
  DDPM_REQUIRE(now.fingerprint == before.fingerprint,
               "this is not the data that {} was trained on: {}. To train on other data, fine-tune "
               "the run with {} and another {}",
               run.paths.root.string(),
               now.count != before.count
                   ? fmt::format("it has {} training images, not {}", now.count, before.count)
                   : "its pixels, labels or order differ",
               run.names.fine_tune, run.names.folder);
}

// The CPU gains nothing from a second copy of the data.
bool streams_by_default(const Dataset& images) {
  const Device& device = *current_device();
  return !device.is_cuda() || images.count() * images.image_bytes() > device.free_bytes() / 4;
}

class Run {
 public:
  Run(const Trainee& trainee, const Data& data, TrainerOptions options, const RunContents& contents,
      OpenRun& run)
      : options_(std::move(options)),
        notes_{contents.options, contents.model,
               DataIdentity{data.train.count(), data.train.fingerprint()}},
        write_model_(contents.write_model),
        sound_options_(contents.sound_options),
        run_(run),
        folder_(run.folder ? &*run.folder : nullptr) {
    if (!options_.stream) options_.stream = streams_by_default(data.train);
    if (run.checkpoint) {
      check_can_go_on(run, notes_.data, options_.steps);
      notice(
          fmt::format("resuming {} from step {}", run.paths.root.string(), run.checkpoint->step()));
      notes_.plans = run.checkpoint->notes().plans;
      current_device()->libraries().prefer(notes_.plans);
    }
    std::optional<Dinov2Folder> features;
    const OnNotice say = [this](const std::string& message) { notice(message); };
    if (options_.fd_every > 0) features.emplace(options_.features, say);
    plan_as_rank_zero(run.group, [&] {
      steps_.emplace(trainee, data.train, options_, run.group);
      monitor_.emplace(trainee, data, options_, run.group.size(), features);
    });
    steps_->program().prepare();
    if (features) {
      best_.emplace(run.paths, options_.features, monitor_->judge()->count());
      monitor_->judge()->load(*features, say);
    }
    if (run.checkpoint) steps_->restore(run.checkpoint->state(*trainee.parameters));
    run.checkpoint.reset();  // or its disk space would outlast its removal
    const Dataset& images = data.train;
    notice(fmt::format("training {} parameters on {} images of {}x{}x{}, at batch {}",
                       trainee.parameters->count(), images.count(), images.shape.height,
                       images.shape.width, images.shape.channels, options_.batch));
  }

  const Tensor& ema() const { return steps_->ema(); }

  TrainingSummary go() {
    // Until now, ending the process has lost nothing.
    std::optional<StopSignals> signals;
    if (options_.stop_on_signal) signals.emplace();
    if (folder_) {
      folder_->begin(notes_.options, steps_->step(), options_.on_notice);
      log_.emplace(run_.paths, steps_->step(), options_.on_notice);
      first_loss_ = monitor_->quick_loss();
    }
    const double deadline = seconds_now() + 60 * options_.max_minutes.value_or(INFINITY);
    const int64_t first_step = steps_->step();
    bool ending = first_step == options_.steps, save_is_due = false;
    if (ending)
      notice(fmt::format("the run is finished: raise {} to go further", run_.names.steps));
    while (!ending) {
      const std::vector<kernels::StepRecord> records = take_steps();
      ending = on_any_rank(seconds_now() > deadline) || steps_->step() == options_.steps;
      report(records, /*is_last=*/ending);
      ending |= on_any_rank(is_asked_to_stop());
      check_finite(records, /*all_steps=*/ending ? steps_->step() - first_step : 0);
      // While steps are being skipped, a save could push out the last checkpoint that works.
      save_is_due |= is_due(options_.save_every);
      if (!ending && save_is_due && skipped_in_a_row_ == 0) {
        save();
        save_is_due = false;
      }
    }
    save();
    if (folder_) folder_->finish_save();
    run_.group.maximum(0);  // no rank leaves before the checkpoint is whole
    summary_.step = steps_->step();
    summary_.finished = summary_.step == options_.steps;
    if (signals) summary_.signal = StopSignals::received();
    return summary_;
  }

 private:
  void notice(const std::string& message) const {
    if (folder_) options_.on_notice(message);
  }

  bool on_any_rank(bool here) const { return run_.group.maximum(here ? 1 : 0) == 1; }
  bool is_asked_to_stop() const {
    return (options_.stop_on_signal && StopSignals::received() != 0) ||
           (options_.should_stop && options_.should_stop());
  }
  bool is_due(int64_t every) const { return every > 0 && steps_->step() % every == 0; }

  // As many as take about kSecondsBetweenLooks, but not past anything that is due.
  std::vector<kernels::StepRecord> take_steps() {
    int64_t count = std::min(steps_between_looks_, options_.steps - steps_->step());
    for (int64_t every :
         {options_.save_every, options_.preview_every, options_.eval_every, options_.fd_every}) {
      if (every > 0) count = std::min(count, every - steps_->step() % every);
    }
    const double start = seconds_now();
    std::vector<kernels::StepRecord> records = steps_->take_steps(static_cast<int>(count));
    const double seconds = seconds_now() - start;
    seconds_stepping_ += seconds;
    images_seen_ += static_cast<double>(count * options_.batch);
    summary_.images_per_second = images_seen_ / seconds_stepping_;
    const double fitting = kSecondsBetweenLooks * static_cast<double>(count) / seconds;
    steps_between_looks_ =
        run_.group.maximum(std::lround(std::clamp<double>(fitting, 1, StepLog::kCapacity)));
    return records;
  }

  void report(const std::vector<kernels::StepRecord>& records, bool is_last) {
    const int64_t step = steps_->step();
    summary_.held_out_loss = summary_.fd = std::nullopt;
    // A signal cuts scores and previews short: the save must not wait for them.
    const auto is_stopped = [&] { return on_any_rank(is_asked_to_stop()); };
    if (monitor_->can_score() && (is_last || is_due(options_.eval_every)) && !is_stopped()) {
      summary_.held_out_loss = monitor_->held_out_loss(steps_->ema(), run_.group, is_stopped);
    }
    // Not where time has run out: it takes minutes, and would favour a run that is often stopped.
    if (best_ && (step == options_.steps || is_due(options_.fd_every)) && !is_stopped()) {
      summary_.fd = monitor_->distance(steps_->ema(), run_.group, is_stopped);
    }
    if (!log_) return;
    int64_t number = step - std::ssize(records);
    for (const kernels::StepRecord& record : records) {
      ++number;
      log_->step(number, record, number == step ? summary_ : TrainingSummary());
      if (!std::isfinite(record.loss)) continue;
      summary_.loss = std::lerp(summary_.loss.value_or(record.loss), double{record.loss}, 0.05);
    }
    log_->speed(step, *summary_.images_per_second);
    if (options_.preview_every > 0 && (is_last || is_due(options_.preview_every)) &&
        !is_asked_to_stop()) {
      const auto grid = monitor_->preview(steps_->ema(), [&] { return is_asked_to_stop(); });
      if (grid) log_->preview(step, *grid);
    }
    log_->flush();
    folder_->check_save();
    summary_.step = step;
    if (options_.on_progress) options_.on_progress(summary_);
    if (summary_.held_out_loss) {
      notice(fmt::format("step {}: held-out loss {:.4f}{}", step, *summary_.held_out_loss,
                         std::exchange(has_scored_, true) ? "" : kLossCaveat));
    }
    if (summary_.fd) keep_if_best(*summary_.fd);
  }

  void keep_if_best(double distance) {
    const bool is_best = best_->is_beaten_by(distance);
    notice(fmt::format("step {}: Frechet distance {:.2f}{}", steps_->step(), distance,
                       is_best ? ", the lowest yet" : ""));
    if (!is_best) return;
    try {
      best_->replace(steps_->step(), distance, [&](const Path& folder) {
        write_model_(folder, steps_->parameters().entries(), steps_->ema().to_vector());
      });
    } catch (const Error& error) {  // it must not cost the steps since the last save
      notice(fmt::format("warning: {}; training goes on without keeping this model", error.what()));
    }
  }

  // `all_steps` is the number that this call has taken in all if it is ending, or else 0.
  void check_finite(const std::vector<kernels::StepRecord>& records, int64_t all_steps) {
    int64_t number = steps_->step() - std::ssize(records);
    for (const kernels::StepRecord& record : records) {
      ++number;
      // An overflow that a lower loss scale may cure is how that scale finds its level.
      const bool is_sound =
          std::isfinite(record.gradient_norm) ||
          (std::isfinite(record.loss) && record.loss_scale > kernels::LossScale::kLeast);
      skipped_in_a_row_ = is_sound ? 0 : skipped_in_a_row_ + 1;
      if (skipped_in_a_row_ == 1) {
        notice(fmt::format("warning: step {} was skipped, as its gradient is not finite", number));
      }
      if (skipped_in_a_row_ < kMostSkippedInARow &&
          (all_steps == 0 || skipped_in_a_row_ < all_steps))
        continue;
      stop_diverged(fmt::format("the gradient has not been finite from step {} to step {}",
                                number - skipped_in_a_row_ + 1, number));
    }
  }

  [[noreturn]] void stop_diverged(const std::string& sign) {
    if (folder_) folder_->finish_save();
    if (folder_ && sound_options_) folder_->write_options(*sound_options_);
    const std::vector<Path> kept = run_.paths.checkpoints();
    fail("{}, so training has diverged and has stopped; {}. Try a lower {}", sign,
         kept.empty() ? "no checkpoint had been saved"
                      : "the last checkpoint is " + kept[0].string(),
         run_.names.learning_rate);
  }

  // Finite weights can still be useless, and the last step's have not been tried yet.
  void check_weights() {
    const double limit =
        kDivergedLoss * (first_loss_ > 1 && std::isfinite(first_loss_) ? first_loss_ : 1);
    for (const double loss : {monitor_->quick_loss(), monitor_->quick_loss(steps_->ema())}) {
      if (loss <= limit) continue;
      stop_diverged(
          fmt::format("the weights of step {} give a loss of {:.3g}", steps_->step(), loss));
    }
  }

  void save() {
    if (!folder_) return;
    log_->flush();
    check_weights();
    sound_options_.reset();
    for (const auto& [key, choice] : current_device()->libraries().choices()) {
      notes_.plans[key] = choice;  // it may replace one that was gone, or wrong
    }
    folder_->save({notes_, steps_->state(), steps_->parameters().entries(), write_model_,
                   options_.batch, options_.keep});
  }

  TrainerOptions options_;
  CheckpointNotes notes_;
  WriteModel write_model_;
  std::optional<std::string> sound_options_;
  OpenRun& run_;
  RunFolder* folder_;  // only on rank 0
  std::optional<TrainingStep> steps_;
  std::optional<Monitor> monitor_;
  std::optional<BestModel> best_;
  std::optional<RunLog> log_;

  TrainingSummary summary_;
  int64_t steps_between_looks_ = 1;
  int skipped_in_a_row_ = 0;
  bool has_scored_ = false;
  double first_loss_ = 0, seconds_stepping_ = 0, images_seen_ = 0;
};

}  // namespace

OpenRun::OpenRun(const Path& root, bool resume, const OptionNames& option_names,
                 ProcessGroup& ranks, const std::vector<Path>& inputs)
    : paths{root}, names(option_names), group(ranks) {
  if (group.rank() == 0) folder.emplace(paths, resume, names, inputs);
  group.maximum(0);  // the others read the folder only once rank 0 holds it
  if (resume) checkpoint = read_newest_checkpoint(paths);
  const int64_t step = checkpoint ? checkpoint->step() : 0;
  DDPM_REQUIRE(group.maximum(step) == step,
               "the ranks found different checkpoints: {} must be on a file system that they share",
               root.string());
}

TrainingSummary train(const Trainee& trainee, const Data& data, const TrainerOptions& options,
                      const RunContents& contents, OpenRun& run) {
  Run training(trainee, data, options, contents, run);
  const TrainingSummary summary = training.go();
  trainee.parameters->assign(training.ema());
  current_device()->synchronize();  // before the EMA's memory goes
  return summary;
}

}  // namespace ddpm
