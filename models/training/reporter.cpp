#include "models/training/reporter.h"

#include <cmath>
#include <numeric>

#include "kernels/cluster/shared_failure.h"
#include "kernels/core/check.h"
#include "models/pipeline_folder.h"
#include "models/training/stop_signals.h"

namespace ddpm {
namespace {

constexpr size_t kAveragedLosses = 10;
// What a preview may add to the time that a run takes to stop.
constexpr double kMostPreviewSeconds = 10;

struct ReportStopped {};

}  // namespace

Reporter::Reporter(const TrainerOptions& options, const RunContents& contents, const OpenRun& run,
                   TrainingStep& steps, Monitor& monitor, std::function<bool()> is_asked_to_stop)
    : options_(options),
      contents_(contents),
      run_(run),
      steps_(steps),
      monitor_(monitor),
      is_asked_to_stop_(std::move(is_asked_to_stop)),
      is_any_rank_stopped_(
          [this] { return run_.group.maximum(is_asked_to_stop_() ? 1 : 0) == 1; }) {
  summary.step = steps.step();
  if (monitor.scored_samples() > 0)
    best_.emplace(run.paths, options.features, monitor.scored_samples(), steps.step() > 0);
}

void Reporter::notice(const std::string& message) const {
  if (is_writer()) options_.on_notice(message);
}

void Reporter::open_log() {
  if (is_writer()) log_.emplace(run_.paths, steps_.step(), options_.on_notice);
}

void Reporter::log_steps(const std::vector<kernels::StepRecord>& records) {
  summary.step = steps_.step();
  if (!log_ || records.empty()) return;
  int64_t number = summary.step - std::ssize(records);
  for (const kernels::StepRecord& record : records) {
    log_->step(++number, record);
    if (std::isfinite(record.loss)) last_losses_.push_back(record.loss);
    if (last_losses_.size() > kAveragedLosses) last_losses_.pop_front();
  }
  if (!last_losses_.empty()) {
    summary.loss = std::accumulate(last_losses_.begin(), last_losses_.end(), 0.0) /
                   static_cast<double>(last_losses_.size());
  }
  if (summary.images_per_second) log_->speed(summary.step, *summary.images_per_second);
}

void Reporter::flush() {
  if (log_) log_->flush();
}

DueReports Reporter::due(bool is_last) const {
  const auto is_due = [&](int64_t every, bool at_the_end) {
    return every > 0 && (at_the_end || steps_.step() % every == 0);
  };
  // No distance where time has run out: it takes minutes, and would favour a run that often stops.
  return {.loss = monitor_.can_score() && is_due(options_.eval_every, is_last),
          .distance = is_due(options_.fd_every, steps_.step() == options_.steps),
          .preview = is_due(options_.preview_every, is_last)};
}

DueReports Reporter::left_undone() const {
  const int64_t step = steps_.step();
  DueReports undone = step > 0 && is_writer() ? due(step == options_.steps) : DueReports();
  const Json logged = undone.any() ? logged_metrics(run_.paths, step) : Json();
  std::error_code missing;
  return {
      run_.group.maximum(undone.loss && !logged.contains("held_out_loss") ? 1 : 0) == 1,
      run_.group.maximum(undone.distance && !logged.contains("fd") ? 1 : 0) == 1,
      run_.group.maximum(
          undone.preview && !std::filesystem::exists(run_.paths.preview(step), missing) ? 1 : 0) ==
          1};
}

bool Reporter::report(DueReports due) {
  summary.held_out_loss = summary.fd = std::nullopt;
  // A stop cuts scores and previews short: the save must not wait for them.
  bool is_done = !due.loss || score_loss();
  is_done &= !due.distance || score_distance();
  if (due.preview) {
    const bool is_drawn = !is_writer() || (!is_asked_to_stop_() && draw_preview(is_asked_to_stop_));
    is_done &= run_.group.maximum(is_drawn ? 0 : 1) == 0;
  }
  flush();
  return is_done;
}

Job Reporter::stoppable_job(ProcessGroup& group, const std::function<bool()>& is_stopped) const {
  const auto show = [this, &is_stopped](Progress progress) {
    progress.is_in_a_run = true;
    if (is_writer() && options_.on_activity) options_.on_activity(progress);
    if (progress.done < progress.total && is_stopped()) throw ReportStopped();
  };
  return {group, [this](const std::string& message) { notice(message); }, show};
}

// Does `work` with the EMA. False if it was stopped; a failure is only a warning.
bool Reporter::attempt(const char* what, bool is_collective, const std::function<void()>& work) {
  bool is_done = true;
  monitor_.with_weights(steps_.ema(), [&] {
    try {
      work();
    } catch (const ReportStopped&) {
      is_done = false;
    } catch (const std::exception& error) {
      // The other ranks would wait for this one for ever.
      if (is_collective && run_.group.size() > 1 && !dynamic_cast<const SharedFailure*>(&error))
        throw;
      notice(fmt::format("warning: {}; training goes on without {}", error.what(), what));
    }
  });
  return is_done;
}

bool Reporter::score_loss() {
  if (is_any_rank_stopped_()) return false;
  const bool is_done = attempt("this score", true, [&] {
    summary.held_out_loss = monitor_.held_out_loss(stoppable_job(run_.group, is_any_rank_stopped_));
  });
  if (!log_ || !summary.held_out_loss) return is_done;
  log_->score(summary.step, "held_out_loss", *summary.held_out_loss);
  notice(fmt::format("step {}: {} loss {:.4f}{}", summary.step,
                     contents_.is_test_held_out ? "held-out" : "test", *summary.held_out_loss,
                     std::exchange(has_scored_, true) ? "" : kLossCaveat));
  return true;
}

bool Reporter::score_distance() {
  if (is_any_rank_stopped_()) return false;
  const bool is_done = attempt("this distance", true, [&] {
    summary.fd = monitor_.frechet_distance(stoppable_job(run_.group, is_any_rank_stopped_));
  });
  if (!log_ || !summary.fd) return is_done;
  log_->score(summary.step, "fd", *summary.fd);
  keep_if_best(*summary.fd);
  return true;
}

void Reporter::keep_if_best(double distance) {
  const bool is_best = best_->is_beaten_by(distance);
  notice(fmt::format("step {}: Frechet distance {:.2f}{}", summary.step, distance,
                     is_best ? ", the lowest yet" : ""));
  if (!is_best) return;
  attempt("keeping this model", false, [&] {
    best_->replace(
        summary.step, distance,
        [&](const Path& folder) {
          write_pipeline(folder, contents_.spec, steps_.parameters().entries(),
                         steps_.ema().to_vector());
        },
        options_.on_notice);
  });
}

bool Reporter::draw_preview(const std::function<bool()>& is_stopped) {
  return attempt("this preview", false, [&] {
    log_->preview(summary.step, monitor_.preview(stoppable_job(this_process_alone(), is_stopped)));
  });
}

void Reporter::preview_if_quick() {
  std::error_code missing;
  if (!log_ || options_.preview_every == 0 || !summary.images_per_second ||
      std::filesystem::exists(run_.paths.preview(summary.step), missing)) {
    return;
  }
  constexpr int kPassesInAStep = 3;  // the backward pass costs two
  const double passes_a_second = kPassesInAStep * *summary.images_per_second / run_.group.size();
  if (static_cast<double>(monitor_.preview_passes()) > kMostPreviewSeconds * passes_a_second)
    return;
  const int signals = StopSignals::count();
  draw_preview([&] { return StopSignals::count() > signals; });
  flush();
}

}  // namespace ddpm
