#include "models/training/run_folder.h"

#include <unistd.h>

#include <algorithm>

#include "engine/io/tensorboard.h"
#include "kernels/core/option_name.h"
#include "models/pipeline_folder.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

// Through a descriptor of its own, so that the trainer can go on writing to the file.
void sync_file(const Path& path) {
  if (::fsync(InputFile(path).descriptor()) != 0) fail_from_errno("sync", path);
}

// Returns a warning, since a log must never cost a save.
std::string sync_logs(const RunPaths& paths) {
  std::string warning;
  try {
    if (fs::is_regular_file(paths.metrics())) sync_file(paths.metrics());
    const std::vector<Path> events = TensorBoardLog::files(paths.events());
    if (!events.empty() && fs::is_regular_file(events.back())) sync_file(events.back());
  } catch (const std::exception& error) {
    warning = fmt::format("warning: {}; the run is saved all the same", error.what());
  }
  return warning;
}

// Never a later one, whatever has been put beside the run's own.
void keep_newest_checkpoints(const RunPaths& paths, const Snapshot& saved, int keep) {
  int kept = 0;
  for (const auto& [step, path] : paths.by_step(&RunPaths::checkpoint)) {
    const bool is_spared = std::ranges::count(saved.notes.kept_steps, step) > 0;
    if (step <= saved.state.step && !is_spared && ++kept > keep) fs::remove(path);
  }
}

void write_snapshot(const RunPaths& paths, const Path& options, const Snapshot& saved) {
  const Path checkpoint = paths.checkpoint(saved.state.step);
  if (!fs::exists(options)) {
    make_folder(paths.root);
    write_atomically(options, saved.notes.options);
  }
  make_folder(checkpoint.parent_path());
  sync_folder(paths.root);
  write_checkpoint(checkpoint, saved.notes, saved.state, saved.layout);
  write_pipeline(paths.model(), saved.spec, saved.layout, saved.state.ema);
  keep_newest_checkpoints(paths, saved, saved.keep);
}

// Returns a warning, or nothing.
std::string write_snapshot_with_retries(const RunPaths& paths, const Path& options,
                                        const Snapshot& saved) {
  constexpr int kMostTries = 3;
  std::string warning = sync_logs(paths);
  for (int tries = 1;; ++tries) {
    try {
      write_snapshot(paths, options, saved);
      return warning;
    } catch (const MissingFile&) {  // a folder was removed under the very write
      if (tries == kMostTries) throw;
    } catch (const std::exception& error) {
      if (tries == kMostTries) throw;
      warning = fmt::format("warning: {}; saving worked when it was tried again", error.what());
      // On a full disk, the checkpoint that this one replaces makes room.
      if (!fs::exists(paths.checkpoint(saved.state.step)))
        keep_newest_checkpoints(paths, saved, std::max(saved.keep - 1, 1));
    }
  }
}

// Whether all that the folder holds are inputs, under names that the run will not write to.
bool holds_only_inputs(const RunPaths& paths, const std::vector<Path>& inputs) {
  for (const auto& entry : fs::directory_iterator(paths.root)) {
    const auto is_input = [&](const Path& input) {
      std::error_code missing;
      const Path inside =
          fs::weakly_canonical(input, missing).lexically_relative(fs::canonical(paths.root));
      return fs::equivalent(entry, input, missing) ||
             (!inside.empty() && *inside.begin() == entry.path().filename());
    };
    const Path& path = entry.path();
    const bool is_taken = path == paths.model() || path == paths.best() ||
                          path == paths.metrics() || path == paths.preview(0).parent_path() ||
                          path == paths.spare_options();
    if (is_taken || !std::any_of(inputs.begin(), inputs.end(), is_input)) return false;
  }
  return true;
}

}  // namespace

Path move_best_aside(const RunPaths& paths) {
  Path aside = paths.root / "earlier-best";
  for (int number = 2; fs::exists(aside); ++number)
    aside = paths.root / fmt::format("earlier-best-{}", number);
  fs::rename(paths.best(), aside);
  return aside;
}

RunFolder::RunFolder(RunPaths paths, bool resume, const std::vector<Path>& inputs)
    : paths_(std::move(paths)), made_folder_(!fs::exists(paths_.root)) {
  const std::string name = paths_.root.string();
  make_folder(paths_.root);
  lock_.emplace(paths_.root);
  const bool is_run = paths_.holds_run();
  DDPM_REQUIRE_OPTIONS(
      resume || !is_run,
      "{} already contains a run: add `resume` to go on with it, or choose another `folder`", name);
  remove_unfinished_files(paths_.root);
  // A run that was killed at once has left only its options.
  std::vector<Path> allowed = inputs;
  if (resume) allowed.push_back(paths_.usual_options());
  options_ =
      !is_run && fs::exists(paths_.usual_options()) ? paths_.spare_options() : paths_.options();
  DDPM_REQUIRE_OPTIONS(is_run || holds_only_inputs(paths_, allowed),
                       "{} is not empty and contains no run: choose another `folder`", name);
  DDPM_REQUIRE_OPTIONS(!paths_.checkpoints().empty() || !fs::exists(paths_.model()),
                       "{0} contains a model but no checkpoint to resume from: fine-tune it with "
                       "`model = {0}` and another `folder`",
                       name);
}

RunFolder::~RunFolder() {
  if (saving_.valid()) saving_.wait();
  std::error_code not_empty;
  if (made_folder_) fs::remove(paths_.root, not_empty);
}

void RunFolder::begin(int64_t step, OnNotice on_notice) {
  on_notice_ = std::move(on_notice);
  make_folder(paths_.checkpoint(0).parent_path());
  remove_unfinished_files(paths_.checkpoint(0).parent_path());
  std::error_code said_by_the_log;
  if (const Path previews = paths_.preview(0).parent_path();
      !fs::create_directory(previews, said_by_the_log) && !said_by_the_log) {
    remove_unfinished_files(previews);
  }
  for (const auto& [shown_step, path] : paths_.by_step(&RunPaths::preview)) {
    if (shown_step > step) fs::remove(path, said_by_the_log);
  }
  if (step == 0 && fs::exists(paths_.best())) {
    on_notice_(fmt::format("the run starts afresh, so best/ has moved to {}",
                           shown(move_best_aside(paths_))));
  }
  sync_folder(paths_.root);
  sync_folder(folder_of(fs::canonical(paths_.root)));
}

void RunFolder::save(const std::shared_ptr<const Snapshot>& snapshot) {
  const auto write = [this, snapshot] {
    const TrainingState& state = snapshot->state;
    DDPM_REQUIRE(all_finite(state.weights) && all_finite(state.ema) &&
                     all_finite(state.first_moments) && all_finite(state.second_moments),
                 "step {} was not saved, because a weight or a moment has overflowed: lower {}",
                 state.step, option_name("learning_rate"));
    return write_snapshot_with_retries(paths_, options_, *snapshot);
  };
  try {
    saving_ = std::async(std::launch::async, write);
  } catch (const std::system_error&) {  // no thread can be had
    saving_ = std::async(std::launch::deferred, write);
    finish_save();
  }
}

void RunFolder::complete_save(const Snapshot& snapshot) const {
  remove_unfinished_files(paths_.checkpoint(0).parent_path());
  write_pipeline(paths_.model(), snapshot.spec, snapshot.layout, snapshot.state.ema);
  keep_newest_checkpoints(paths_, snapshot, snapshot.keep);
}

void RunFolder::check_save() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    finish_save();
}

void RunFolder::finish_save() {
  if (!saving_.valid()) return;
  if (const std::string warning = saving_.get(); !warning.empty()) on_notice_(warning);
}

OpenRun::OpenRun(const Path& root, bool resume, const std::vector<Path>& inputs,
                 ProcessGroup& ranks)
    : paths{root}, group(ranks) {
  if (group.rank() == 0) folder.emplace(paths, resume, inputs);
  group.maximum(0);  // the others read the folder only once rank 0 holds it
  if (resume) checkpoint = read_newest_checkpoint(paths);
  const int64_t step = checkpoint ? checkpoint->step() : 0;
  DDPM_REQUIRE(group.maximum(step) == step,
               "the ranks found different checkpoints: {} must be on a file system that they share",
               root.string());
}

}  // namespace ddpm
