// A run's metrics.jsonl and TensorBoard events: one entry for each step, however often it resumes.
#pragma once

#include <optional>
#include <string>

#include "engine/io/tensorboard.h"
#include "kernels/optim/log_step.h"
#include "models/training/run_folder.h"

namespace ddpm {

class RunLog {
 public:
  // Drops whatever a killed run logged after `last_step`, since those steps are taken again.
  RunLog(const RunPaths& paths, int64_t last_step);

  void step(int64_t number, const kernels::StepRecord& record, std::optional<double> held_out_loss);
  void speed(int64_t step, double images_per_second);
  // Also writes the grid as a PNG file.
  void preview(int64_t step, const Picture& grid);
  void flush();

 private:
  RunPaths paths_;
  AppendFile metrics_;
  std::string unwritten_;
  TensorBoardLog events_;
};

}  // namespace ddpm
