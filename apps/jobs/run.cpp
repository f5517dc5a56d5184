#include "apps/jobs/run.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "apps/jobs/run_log.h"
#include "apps/jobs/train.h"
#include "models/pipeline_folder.h"
#include "models/presets.h"

namespace ddpm {
namespace {

constexpr int kMostSkippedInARow = 10;
// The host looks up this often: rarely enough to cost a GPU nothing, often enough to stop promptly.
constexpr double kSecondsBetweenLooks = 0.25;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Calls `plan` on every rank, on rank 0 first, so that all take its library plans. Resuming can
// then restore every rank's rounding from one checkpoint.
void plan_as_rank_zero(const Job& job, const std::function<void()>& plan) {
  Libraries& libraries = current_device()->libraries();
  if (job.group.rank() == 0) plan();
  const std::string choices = job.group.broadcast(to_text(libraries.choices()));
  if (job.group.rank() == 0) return;
  libraries.prefer(parse_json(choices, "rank 0's plans").get<PlanChoices>());
  plan();
}

class Run {
 public:
  // Only rank 0 has a folder, and only it writes.
  Run(RunSetup setup, RunPaths paths, RunFolder* folder, const Job& job)
      : setup_(std::move(setup)),
        options_(setup_.checkpoint.options),
        paths_(std::move(paths)),
        folder_(folder),
        job_(job) {
    const Model model = initial_model();
    plan_as_rank_zero(job, [&] {
      trainer_.emplace(model, setup_.data.train, setup_.recipe, job.group);
      monitor_.emplace(setup_.make_monitor(job.group.size()));
    });
    if (setup_.is_resumed()) trainer_->restore(std::exchange(setup_.checkpoint.state, {}));
    summary_ = {.parameters = model.parameters().count(), .model = paths_.model()};
    const Dataset& images = setup_.data.train;
    job.notice(fmt::format("training {} parameters on {} images of {}x{}x{}, at batch {}",
                           summary_.parameters, images.count(), images.shape.height,
                           images.shape.width, images.shape.channels, *options_.batch));
  }

  RunSummary go(const StopRequest& stop) {
    stop.start_listening();
    if (folder_) {
      folder_->begin(options_, trainer_->step());
      log_.emplace(paths_, trainer_->step());
    }
    const double deadline = seconds_now() + 60 * options_.max_minutes.value_or(INFINITY);
    const int64_t first_step = trainer_->step();
    bool ending = first_step == *options_.steps, save_is_due = false;
    if (ending) job_.notice("the run is finished: raise --steps to go further");
    while (!ending) {
      const std::vector<kernels::StepRecord> records = take_steps();
      const bool stopped = on_any_rank(stop.is_made()),
                 out_of_time = on_any_rank(seconds_now() > deadline);
      ending = stopped || out_of_time || trainer_->step() == *options_.steps;
      report(records, /*is_last=*/ending && !stopped);
      check_finite(records, /*all_steps=*/ending ? trainer_->step() - first_step : 0);
      // While steps are being skipped, a save could push out the last checkpoint that works.
      save_is_due |= is_due(*options_.save_every);
      if (!ending && save_is_due && skipped_in_a_row_ == 0) {
        save();
        save_is_due = false;
      }
    }
    save();
    if (folder_) folder_->finish_save();
    job_.group.maximum(0);  // no rank leaves before the checkpoint is whole
    summary_.step = trainer_->step();
    summary_.finished = summary_.step == *options_.steps;
    return summary_;
  }

 private:
  Model initial_model() const {
    Model model(setup_.checkpoint.spec);
    if (setup_.is_resumed()) return model;
    if (is_model_folder(*options_.model)) {
      assign_pipeline_weights(*options_.model, model.parameters());
    } else {
      model.parameters().initialize(setup_.recipe.seed);
    }
    return model;
  }

  bool on_any_rank(bool here) const { return job_.group.maximum(here ? 1 : 0) == 1; }
  bool is_due(int64_t every) const { return every > 0 && trainer_->step() % every == 0; }

  // As many as take about kSecondsBetweenLooks, but not past anything that is due.
  std::vector<kernels::StepRecord> take_steps() {
    int64_t count = std::min(steps_between_looks_, *options_.steps - trainer_->step());
    for (int64_t every : {*options_.save_every, *options_.preview_every, *options_.eval_every}) {
      if (every > 0) count = std::min(count, every - trainer_->step() % every);
    }
    const double start = seconds_now();
    std::vector<kernels::StepRecord> records = trainer_->take_steps(static_cast<int>(count));
    const double seconds = seconds_now() - start;
    seconds_stepping_ += seconds;
    images_seen_ += static_cast<double>(count * *options_.batch);
    summary_.images_per_second = images_seen_ / seconds_stepping_;
    const double fitting = kSecondsBetweenLooks * static_cast<double>(count) / seconds;
    steps_between_looks_ =
        job_.group.maximum(std::lround(std::clamp<double>(fitting, 1, StepLog::kCapacity)));
    return records;
  }

  void report(const std::vector<kernels::StepRecord>& records, bool is_last) {
    const int64_t step = trainer_->step();
    summary_.held_out_loss.reset();
    if (monitor_->can_score() && (is_last || is_due(*options_.eval_every))) {
      summary_.held_out_loss = monitor_->held_out_loss(trainer_->averaged_weights(), job_.group);
    }
    if (!log_) return;
    int64_t number = step - std::ssize(records);
    for (const kernels::StepRecord& record : records) {
      ++number;
      log_->step(number, record, number == step ? summary_.held_out_loss : std::nullopt);
      if (!std::isfinite(record.loss)) continue;
      summary_.loss = std::lerp(summary_.loss.value_or(record.loss), double{record.loss}, 0.05);
    }
    log_->speed(step, *summary_.images_per_second);
    if (*options_.preview_every > 0 && (is_last || is_due(*options_.preview_every))) {
      log_->preview(step, monitor_->preview(trainer_->averaged_weights()));
    }
    log_->flush();
    folder_->check_save();
    job_.progress({"training", step, *options_.steps, static_cast<double>(*options_.batch),
                   fmt::format("loss {:.4f}", summary_.loss.value_or(NAN))});
    if (summary_.held_out_loss) {
      job_.notice(fmt::format("step {}: held-out loss {:.4f}", step, *summary_.held_out_loss));
    }
  }

  // `all_steps` is the number that this call has taken in all if it is ending, or else 0.
  void check_finite(const std::vector<kernels::StepRecord>& records, int64_t all_steps) {
    int64_t number = trainer_->step() - std::ssize(records);
    for (const kernels::StepRecord& record : records) {
      ++number;
      // An overflow that a lower loss scale may cure is how that scale finds its level.
      const bool is_sound =
          std::isfinite(record.gradient_norm) ||
          (std::isfinite(record.loss) && record.loss_scale > kernels::LossScale::kLeast);
      skipped_in_a_row_ = is_sound ? 0 : skipped_in_a_row_ + 1;
      if (skipped_in_a_row_ == 1) {
        job_.notice(
            fmt::format("warning: step {} was skipped, as its gradient is not finite", number));
      }
      if (skipped_in_a_row_ < kMostSkippedInARow &&
          (all_steps == 0 || skipped_in_a_row_ < all_steps))
        continue;
      if (folder_) folder_->finish_save();
      const std::vector<Path> kept = paths_.checkpoints();
      fail(
          "the gradient has not been finite from step {} to step {}, so training has stopped; {}. "
          "Try a lower --lr",
          number - skipped_in_a_row_ + 1, number,
          kept.empty() ? "no checkpoint had been saved"
                       : "the last checkpoint is " + kept[0].string());
    }
  }

  void save() {
    if (!folder_) return;
    Checkpoint checkpoint = setup_.checkpoint;
    for (const auto& [key, choice] : current_device()->libraries().choices()) {
      checkpoint.plans[key] = choice;  // it may replace one that was gone, or wrong
    }
    checkpoint.state = trainer_->state();
    folder_->save(std::move(checkpoint), trainer_->model().parameters().entries());
  }

  RunSetup setup_;
  const TrainOptions& options_;
  RunPaths paths_;
  RunFolder* folder_;
  const Job& job_;
  std::optional<Trainer> trainer_;
  std::optional<Monitor> monitor_;
  std::optional<RunLog> log_;

  RunSummary summary_;
  int64_t steps_between_looks_ = 1;
  int skipped_in_a_row_ = 0;
  double seconds_stepping_ = 0, images_seen_ = 0;
};

}  // namespace

RunSummary train(const TrainOptions& options, const Job& job, const StopRequest& stop) {
  DDPM_REQUIRE(options.out && !options.out->empty(), "--out is required");
  const RunPaths paths = {*options.out};
  std::optional<RunFolder> folder;
  if (job.group.rank() == 0) folder.emplace(paths, options.resume.value_or(false));
  job.group.maximum(0);  // the others read the folder only once rank 0 holds it

  RunSetup setup = set_up_run(options, paths, job);
  const int64_t step = setup.checkpoint.state.step;
  DDPM_REQUIRE(job.group.maximum(step) == step,
               "the ranks found different checkpoints: {} must be on a file system that they share",
               paths.root.string());
  return Run(std::move(setup), paths, folder ? &*folder : nullptr, job).go(stop);
}

}  // namespace ddpm
