// The folder of a training run: holding it, and saving into it without losing anything.
#pragma once

#include <future>
#include <optional>
#include <vector>

#include "engine/io/config_reader.h"
#include "kernels/cluster/process_group.h"
#include "models/checkpoint/run_paths.h"
#include "models/model_spec.h"

namespace ddpm {

// Renames best/, whose score no longer compares, and returns the new name.
Path move_best_aside(const RunPaths& paths);

// What a save writes. A run makes one and fills it again, so that saving needs little memory.
struct Snapshot {
  CheckpointNotes notes;
  TrainingState state;
  Layout layout;
  ModelSpec spec;
  int keep;
};

// Only one process at a time has a run's folder.
class RunFolder {
 public:
  // Refuses a folder with anything in it but the run's `inputs`, unless it is a run and is to be
  // resumed. It writes nothing, and a folder that it had to make goes again if nothing is written.
  RunFolder(RunPaths paths, bool resume, const std::vector<Path>& inputs);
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
  bool made_folder_;
  std::optional<FolderLock> lock_;
  Path options_;
  OnNotice on_notice_;
  std::future<std::string> saving_;  // gives a warning, or nothing
};

// A run's folder, held against other processes, and its newest checkpoint. Every rank makes one.
struct OpenRun {
  // A new run's folder may hold its `inputs`.
  OpenRun(const Path& root, bool resume, const std::vector<Path>& inputs, ProcessGroup& ranks);

  RunPaths paths;
  ProcessGroup& group;
  std::optional<RunFolder> folder;  // only on rank 0, which alone writes
  std::optional<CheckpointFile> checkpoint;
};

}  // namespace ddpm
