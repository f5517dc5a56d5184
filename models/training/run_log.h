// A run's metrics.jsonl and TensorBoard events: one entry for each step, however often it resumes.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "engine/io/config_reader.h"
#include "engine/io/tensorboard.h"
#include "kernels/optim/log_step.h"
#include "models/training/run_folder.h"

namespace ddpm {

// What metrics.jsonl has for this step: an empty object if it has nothing, or cannot be read.
Json logged_metrics(const RunPaths& paths, int64_t step);

// A log that cannot be written draws one warning, and is tried again later.
class RunLog {
 public:
  // Drops whatever a killed run logged after `last_step`, since those steps are taken again.
  RunLog(RunPaths paths, int64_t last_step, OnNotice on_notice);

  void step(int64_t number, const kernels::StepRecord& record);
  // Of the last step, which an earlier process may have logged.
  void score(int64_t step, const char* name, double value);
  void speed(int64_t step, double images_per_second);
  // Also writes the grid as a PNG file.
  void preview(int64_t step, const Picture& grid);
  void flush();

 private:
  void attempt(const std::string& what, const std::function<void()>& write);

  RunPaths paths_;
  int64_t first_step_;
  OnNotice on_notice_;
  std::optional<AppendFile> metrics_;
  std::string unwritten_;
  TensorBoardLog events_;
  std::set<std::string> failing_;
};

}  // namespace ddpm
