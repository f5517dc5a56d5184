// The folder of a training run: what lies where, and saving into it without losing anything.
#pragma once

#include <future>
#include <optional>
#include <vector>

#include "engine/io/config_reader.h"
#include "models/training/checkpoint.h"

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
};

// The newest checkpoint, if there is any. A damaged one is refused, naming the newest good one.
std::optional<CheckpointFile> read_newest_checkpoint(const RunPaths& paths);

// Renames best/, whose score no longer compares, and returns the new name.
Path move_best_aside(const RunPaths& paths);

// Fills RUN/model from flat weights. It is called on another thread.
using WriteModel = std::function<void(const Path&, const Layout&, std::span<const float>)>;

// What a save writes. A run makes one and fills it again, so that saving needs little memory.
struct Snapshot {
  CheckpointNotes notes;
  TrainingState state;
  Layout layout;
  WriteModel write_model;
  int keep;
};

// Only one process at a time has a run's folder.
class RunFolder {
 public:
  // Refuses a folder with anything in it but the run's `inputs`, unless it is a run and is to be
  // resumed. It writes nothing, and a folder that it had to make goes again if nothing is written.
  RunFolder(RunPaths paths, bool resume, const OptionNames& names, const std::vector<Path>& inputs);
  ~RunFolder();

  // Clears away what a killed run left after `step`.
  void begin(int64_t step, OnNotice on_notice);
  void write_options(const std::string& options) const { write_atomically(options_, options); }

  // In the background, if a thread can be had, it syncs the logs, writes the checkpoint, then the
  // model, and only then removes old checkpoints. A save that fails is tried again. Leave the
  // snapshot alone until `finish_save`.
  void save(const std::shared_ptr<const Snapshot>& snapshot);
  // The part of a save that follows the checkpoint, for a run that was killed before that.
  void complete_save(const Snapshot& snapshot) const;
  // Both throw what a save in the background ran into.
  void check_save();
  void finish_save();

 private:
  RunPaths paths_;
  OptionNames names_;
  bool made_folder_;
  std::optional<FolderLock> lock_;
  Path options_;
  OnNotice on_notice_;
  std::future<std::string> saving_;  // gives a warning, or nothing
};

}  // namespace ddpm
