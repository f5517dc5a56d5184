// What a run writes and says between its steps: logs, scores, previews and the best model. None of
// it can end the run. Every rank makes one, and rank 0 writes.
#pragma once

#include <deque>

#include "models/training/best_model.h"
#include "models/training/monitor.h"
#include "models/training/run_contents.h"
#include "models/training/run_log.h"
#include "models/training/step.h"

namespace ddpm {

struct DueReports {
  bool loss = false, distance = false, preview = false;

  bool any() const { return loss || distance || preview; }
};

class Reporter {
 public:
  // `is_asked_to_stop` is this rank's own answer.
  Reporter(const TrainerOptions& options, const RunContents& contents, const OpenRun& run,
           TrainingStep& steps, Monitor& monitor, std::function<bool()> is_asked_to_stop);

  // Before anything is logged.
  void open_log();
  // Those that end with the last step taken.
  void log_steps(const std::vector<kernels::StepRecord>& records);
  void flush();

  DueReports due(bool is_last) const;
  // Collective. What was due at the checkpoint's step, and a stop cut short.
  DueReports left_undone() const;
  // Collective. False if a request to stop has cut any of it short.
  bool report(DueReports due);
  // For a run that was stopped and has been saved. A second signal cuts it short.
  void preview_if_quick();

  TrainingSummary summary;

 private:
  bool is_writer() const { return run_.group.rank() == 0; }
  void notice(const std::string& message) const;
  Job stoppable_job(ProcessGroup& group, const std::function<bool()>& is_stopped) const;
  bool attempt(const char* what, bool is_collective, const std::function<void()>& work);
  bool score_loss();
  bool score_distance();
  bool draw_preview(const std::function<bool()>& is_stopped);
  void keep_if_best(double distance);

  const TrainerOptions& options_;
  const RunContents& contents_;
  const OpenRun& run_;
  TrainingStep& steps_;
  Monitor& monitor_;
  std::function<bool()> is_asked_to_stop_, is_any_rank_stopped_;
  std::optional<BestModel> best_;
  std::optional<RunLog> log_;
  std::deque<double> last_losses_;
  bool has_scored_ = false;
};

}  // namespace ddpm
