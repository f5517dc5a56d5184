// What lies where in the folder of a training run.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "models/checkpoint/checkpoint.h"

namespace ddpm {

struct RunPaths {
  Path root;

  // Where a user's own options.toml lay in the folder first, the run's lie beside it.
  Path usual_options() const { return root / "options.toml"; }
  Path spare_options() const { return root / "resolved-options.toml"; }
  Path options() const;
  // Whether a run has begun here.
  bool holds_run() const;
  Path model() const { return root / "model"; }
  Path best() const { return root / "best"; }
  Path metrics() const { return root / "metrics.jsonl"; }
  Path events() const { return root / "events.out.tfevents.0.ddpm"; }
  Path checkpoint(int64_t step) const;
  Path preview(int64_t step) const;

  // Newest first.
  std::vector<Path> checkpoints() const;
  // The files that `path_at` names, by their step, newest first. A user's own files do not match.
  std::map<int64_t, Path, std::greater<>> by_step(Path (RunPaths::*path_at)(int64_t) const) const;
};

// The newest checkpoint, if there is any. A damaged one is refused, naming the newest good one.
std::optional<CheckpointFile> read_newest_checkpoint(const RunPaths& paths);

// The run that a model's folder is part of, or else that folder.
RunPaths run_around(const Path& model);

}  // namespace ddpm
