// A training run from start to end: steps, logs, previews and checkpoints.
#include "models/training/trainer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>

#include "engine/io/text.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"
#include "models/architectures.h"
#include "models/model_internals.h"
#include "models/training/memory_reserve.h"
#include "models/training/reporter.h"
#include "models/training/run_plan.h"
#include "models/training/stop_signals.h"
#include "models/training/stored_run.h"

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

// Whether the stored rate had begun to decay by `step`, and more steps now raise it again.
bool extends_a_decay(const Settings& stored, int64_t step, int64_t steps) {
  const double length = stored.value("steps", 0.0), share = stored.value("decay-share", 0.0);
  return static_cast<double>(steps) > length && share > 0 &&
         static_cast<double>(step) > length * (1 - share);
}

// Weights that must not be saved.
class Diverged : public Error {
 public:
  using Error::Error;
};

class Run {
 public:
  Run(const Model& model, TrainerOptions options, const RunContents& contents, OpenRun& run,
      const Job& job)
      : options_(std::move(options)),
        sound_settings_(contents.sound_settings),
        run_(run),
        folder_(run.folder ? &*run.folder : nullptr) {
    const Data& data = contents.data;
    CheckpointNotes& notes = snapshot_->notes;
    notes = {settings_toml(contents.settings), model_spec_json(contents.spec),
             DataIdentity{data.train.count(), data.train.fingerprint()}};
    notes.model_tensors = trained_image_tensors(contents.spec.training.value());
    snapshot_->layout = model.parameters().entries();
    snapshot_->spec = contents.spec;
    snapshot_->keep = options_.keep;
    std::optional<Dinov2Folder> features;
    if (options_.fd_every > 0) features.emplace(options_.features, job.notice, job.on_download());
    options_.stream = fit_in_memory(model, data, options_, features, job);
    if (run.checkpoint) {
      take_up(*run.checkpoint);
    } else {
      check_notes_fit(notes, snapshot_->layout);
    }
    const NetworkData seen = network_data(model.spec(), data, options_, job);
    plan_as_rank_zero(run.group, [&] {
      steps_.emplace(model, seen.train, options_, run.group, seen.latent_views);
      monitor_.emplace(model, data, seen, options_, run.group.size(), features);
    });
    steps_->program().prepare();
    if (run.checkpoint) steps_->restore(run.checkpoint->state(model.parameters()));
    run.checkpoint.reset();  // or its disk space would outlast its removal
    if (folder_) steps_->read_state(snapshot_->state);  // now, while nothing can be lost
    reporter_.emplace(options_, contents, run, *steps_, *monitor_,
                      [this] { return is_asked_to_stop(); });
    introduce(contents);
    if (features) monitor_->load_features(*features, job.notice);
  }

  const Tensor& ema() const { return steps_->ema(); }

  TrainingSummary go() {
    // Until now, ending the process has lost nothing.
    std::optional<StopSignals> signals;
    if (options_.stop_on_signal) signals.emplace();
    const bool is_reported = steps_->step() < options_.steps ? train_and_save() : complete();
    TrainingSummary summary = reporter_->summary;
    summary.finished = summary.step == options_.steps && is_reported;
    if (!summary.finished) reporter_->preview_if_quick();
    run_.group.maximum(0);  // no rank leaves before the checkpoint is whole
    if (signals) summary.signal = StopSignals::received();
    return summary;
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

  void take_up(const CheckpointFile& checkpoint) {
    CheckpointNotes& notes = snapshot_->notes;
    notice(fmt::format("resuming {} from step {}", run_.paths.root.string(), checkpoint.step()));
    notes.plans = checkpoint.notes().plans;
    current_device()->libraries().prefer(notes.plans);
    notes.kept_steps = checkpoint.notes().kept_steps;
    is_extended_ =
        extends_a_decay(stored_settings(checkpoint, run_.paths), checkpoint.step(), options_.steps);
    if (is_extended_) notes.kept_steps.push_back(checkpoint.step());
    if (checkpoint.position() != checkpoint.step() * options_.batch && !*options_.stream) {
      notice("the batch has changed during this run, so the data is streamed from the host");
      options_.stream = true;
    }
  }

  void introduce(const RunContents& contents) const {
    const Dataset& images = contents.data.train;
    const std::string recipe = contents.settings.value("recipe", "");
    const std::string description =
        contents.settings.value("model", "a network") +
        (recipe.empty() ? "" : fmt::format(" by the {} recipe", recipe));
    const double muon_rate = options_.muon.learning_rate;
    notice(fmt::format(
        "training {} ({} parameters) on {}{} images of {}x{}x{}: {} steps at batch {}, rate {}{}",
        description, steps_->parameters().count(),
        contents.spec.autoencoder ? "the latents of " : "", images.count(), images.shape.height,
        images.shape.width, images.shape.channels, options_.steps, options_.batch,
        options_.learning_rate, muon_rate > 0 ? fmt::format(", Muon's {}", muon_rate) : ""));
  }

  // Of a run that has taken all its steps, only what a stop has left undone.
  bool complete() {
    notice(option_message("the run has taken all its steps: raise `steps` to go further"));
    if (folder_) folder_->complete_save(*snapshot_);
    const DueReports undone = reporter_->left_undone();
    if (!undone.any()) return true;
    reporter_->open_log();
    return reporter_->report(undone);
  }

  // Returns whether all that was due at the last step has been reported.
  bool train_and_save() {
    if (folder_) {
      folder_->write_options(snapshot_->notes.options);
      folder_->begin(steps_->step(), options_.on_notice);
      first_loss_ = monitor_->quick_loss();
    }
    reporter_->open_log();
    first_step_ = steps_->step();
    if (!reporter_->report(reporter_->left_undone())) return false;
    const MemoryReserve reserve;
    try {
      const bool is_reported = train_until_the_end(reserve);
      save();
      if (folder_) folder_->finish_save();
      return is_reported;
    } catch (const Diverged&) {
      throw;
    } catch (const SharedFailure&) {
      save_after_failure();
      run_.group.maximum(0);
      throw;
    } catch (...) {
      save_after_failure();
      throw;
    }
  }

  bool train_until_the_end(const MemoryReserve& reserve) {
    const double deadline = seconds_now() + 60 * options_.max_minutes.value_or(INFINITY);
    for (bool save_is_due = false;;) {
      const std::vector<kernels::StepRecord> records = take_steps();
      reporter_->log_steps(records);
      if (std::exchange(is_extended_, false)) tell_of_extension(records[0]);
      bool ending = on_any_rank(seconds_now() > deadline) || steps_->step() == options_.steps;
      const bool is_reported = reporter_->report(reporter_->due(/*is_last=*/ending));
      if (folder_) folder_->check_save();
      if (folder_ && options_.on_progress) options_.on_progress(reporter_->summary);
      ending |= on_any_rank(is_asked_to_stop()) || !is_reported;
      check_finite(records, /*all_steps=*/ending ? steps_->step() - first_step_ : 0);
      if (ending) return is_reported;
      share_failure(run_.group, [&] { DDPM_REQUIRE(reserve.renew(), "the memory has run out"); });
      save_is_due |= StopSignals::take_warning() ||
                     (options_.save_every > 0 && steps_->step() % options_.save_every == 0);
      // While steps are being skipped, a save could push out the last checkpoint that works.
      if (save_is_due && skipped_in_a_row_ == 0) {
        save();
        save_is_due = false;
      }
    }
  }

  void tell_of_extension(const kernels::StepRecord& first) const {
    notice(
        fmt::format("the added steps raise the decayed learning rate to {:.3g}; the model of step "
                    "{} is kept as {}",
                    first.learning_rate, first_step_, shown(run_.paths.checkpoint(first_step_))));
  }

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
    reporter_->summary.images_per_second = images_seen_ / seconds_stepping_;
    const double fitting = kSecondsBetweenLooks * static_cast<double>(count) / seconds;
    steps_between_looks_ =
        run_.group.maximum(std::lround(std::clamp<double>(fitting, 1, StepLog::kCapacity)));
    return records;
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
    if (folder_ && sound_settings_) folder_->write_options(settings_toml(*sound_settings_));
    const std::vector<Path> kept = run_.paths.checkpoints();
    throw Diverged(fmt::format(
        "{}, so training has diverged and has stopped; {}. Try a lower {}{}", sign,
        kept.empty() ? "no checkpoint had been saved"
                     : "the last checkpoint is " + kept[0].string(),
        options_.muon.learning_rate > 0 ? option_message("`muon.learning_rate` and ") : "",
        option_name("learning_rate")));
  }

  // Finite weights can still be useless, and the last step's have not been tried yet.
  void check_weights() {
    const double limit =
        kDivergedLoss * (first_loss_ > 1 && std::isfinite(first_loss_) ? first_loss_ : 1);
    double raw_loss = 0, ema_loss = 0;
    try {
      raw_loss = monitor_->quick_loss();
      monitor_->with_weights(steps_->ema(), [&] { ema_loss = monitor_->quick_loss(); });
    } catch (const std::bad_alloc&) {
      notice("warning: there is no memory to check the weights' loss, so they are saved unchecked");
    }
    for (const double loss : {raw_loss, ema_loss}) {
      if (loss <= limit) continue;
      stop_diverged(
          fmt::format("the weights of step {} give a loss of {:.3g}", steps_->step(), loss));
    }
  }

  void save() {
    if (!folder_) return;
    folder_->finish_save();
    check_weights();
    sound_settings_.reset();
    for (const auto& [key, choice] : current_device()->libraries().choices()) {
      snapshot_->notes.plans[key] = choice;  // it may replace one that was gone, or wrong
    }
    steps_->read_state(snapshot_->state);
    folder_->save(snapshot_);
  }

  // The failure that ended the run stays the one that is thrown.
  void save_after_failure() {
    if (!folder_ || !steps_->is_whole() || steps_->step() == first_step_) return;
    try {
      reporter_->log_steps(steps_->unread_records());
      reporter_->flush();
      folder_->finish_save();
    } catch (const std::exception& error) {
      notice(fmt::format("warning: {}", error.what()));
    }
    try {
      save();
      folder_->finish_save();
      notice(option_message("saved at step {}: go on with `resume`", steps_->step()));
    } catch (const std::exception& error) {
      notice(fmt::format("step {} could not be saved: {}", steps_->step(), error.what()));
    }
  }

  TrainerOptions options_;
  std::optional<Settings> sound_settings_;
  OpenRun& run_;
  RunFolder* folder_;  // only on rank 0
  std::shared_ptr<Snapshot> snapshot_ = std::make_shared<Snapshot>();
  std::optional<TrainingStep> steps_;
  std::optional<Monitor> monitor_;
  std::optional<Reporter> reporter_;

  int64_t first_step_ = 0, steps_between_looks_ = 1;
  int skipped_in_a_row_ = 0;
  bool is_extended_ = false;
  double first_loss_ = 0, seconds_stepping_ = 0, images_seen_ = 0;
};

TrainingSummary run_training(const Model& model, const Data& given, TrainerOptions options,
                             ProcessGroup& ranks) {
  DDPM_REQUIRE_OPTIONS(!options.folder.empty(), "`folder` must name the run's folder");
  options.loss = loss_for(options, model.diffusion());
  if (model.spec().units.empty() && !given.train.units.empty()) {
    ModelSpec spec = ModelInternals::current_spec(model);
    spec.units = given.train.units;
    spec.fit_to_images(given.train.shape);
    ModelInternals::set_spec(model, spec);
  }
  const Data data = model.spec().in_model_units(given);
  const bool has_conditions = model.spec().conditions.channels() > 0;
  DDPM_REQUIRE_OPTIONS(has_conditions || !options.condition_dropout,
                       "`condition_dropout` needs a `condition` or `condition_columns`");
  if (has_conditions && !options.condition_dropout)
    options.condition_dropout = TrainerOptions().label_dropout;
  settings_of(options);  // for its refusals
  check_batch_split(options, ranks.size());
  check_training_data(data, options.conditional);
  if (!options.on_notice)
    options.on_notice = [](const std::string& notice) { std::cerr << printable(notice) << "\n"; };
  Job job = {ranks};
  if (ranks.rank() == 0) job.notice = options.on_notice;
  if (ranks.rank() == 0 && options.on_activity) job.progress = options.on_activity;

  OpenRun run(options.folder, options.resume, options.inputs, ranks);
  const RunContents contents = contents_of_run(model, data, options, run, job);
  warn_of_schedule(model.diffusion().schedule, job.notice);
  Run training(model, options, contents, run, job);
  const TrainingSummary summary = training.go();
  model.parameters().assign(training.ema());
  ModelInternals::set_spec(model, contents.spec);  // it waits, so the EMA's memory can go
  return summary;
}

// Whether the model's config stays true of it when it is trained on these labels.
bool suits_labels(const ModelSpec& spec, const std::vector<std::string>& names) {
  return spec.takes_labels() ? spec.no_label() == std::ssize(names) : names.empty();
}

}  // namespace

TrainingSummary train(const Model& model, const Data& data, const TrainerOptions& options,
                      ProcessGroup& ranks) {
  DDPM_REQUIRE(!options.conditional || model.spec().takes_labels(),
               "this model takes no labels: make one that does with Model::for_data");
  TrainerOptions settled = options;
  settled.conditional = model.spec().takes_labels();
  if (settled.muon.except.empty())
    settled.muon.except = layers_left_to_adam(model.spec().network, model.parameters());
  return run_training(model, data, settled, ranks);
}

TrainingSummary train(const Denoiser& denoiser, Parameters& parameters, const Diffusion& diffusion,
                      const Data& data, const TrainerOptions& options, ProcessGroup& ranks) {
  DDPM_REQUIRE(denoiser && parameters.count() > 0, "train: it needs a denoiser with parameters");
  const auto names = options.conditional ? data.train.class_names : std::vector<std::string>();
  // A Model's own denoiser keeps its architecture, so that any program opens the result.
  std::optional<Model> owner = ModelInternals::behind(denoiser, parameters);
  if (owner && !suits_labels(owner->spec(), names)) owner.reset();
  ModelSpec spec = owner ? ModelInternals::current_spec(*owner) : ModelSpec();
  if (!owner) spec.network.architecture = kBareDenoiser;
  spec.scheduler = scheduler_for(diffusion, spec.scheduler.sampling);
  spec.fit_to_classes(names);
  if (const auto autoencoder = std::exchange(spec.autoencoder, nullptr))  // the data is its latents
    spec.absent_autoencoder = autoencoder->class_name();
  if (!owner) spec.fit_to_data(data.train);
  const Model model = ModelInternals::around(denoiser, parameters, spec);
  const TrainingSummary summary = run_training(model, data, options, ranks);
  if (owner) ModelInternals::set_spec(*owner, model.spec());
  return summary;
}

}  // namespace ddpm
