#include "models/training/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

// The files that `path_at` names, by their step, newest first. A user's own files do not match.
std::map<int64_t, Path, std::greater<>> files_by_step(const RunPaths& paths,
                                                      Path (RunPaths::*path_at)(int64_t) const) {
  std::map<int64_t, Path, std::greater<>> files;
  const Path folder = (paths.*path_at)(0).parent_path();
  if (!fs::is_directory(folder)) return files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    int64_t step = 0;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
    if ((paths.*path_at)(step) == entry.path()) files[step] = entry.path();
  }
  return files;
}

// Through a descriptor of its own, so that the trainer can go on writing to the file.
void sync_file(const Path& path) {
  if (::fsync(InputFile(path).descriptor()) != 0) fail_from_errno("sync", path);
}

}  // namespace

Path RunPaths::checkpoint(int64_t step) const {
  return root / "checkpoints" / fmt::format("step-{:08}.safetensors", step);
}

Path RunPaths::preview(int64_t step) const {
  return root / "previews" / fmt::format("step-{:08}.png", step);
}

std::vector<Path> RunPaths::checkpoints() const {
  std::vector<Path> paths;
  for (const auto& [step, path] : files_by_step(*this, &RunPaths::checkpoint))
    paths.push_back(path);
  return paths;
}

std::optional<CheckpointFile> read_newest_checkpoint(const RunPaths& paths) {
  std::string damage;
  for (const Path& path : paths.checkpoints()) {
    try {
      CheckpointFile checkpoint(path);
      if (damage.empty()) return checkpoint;
    } catch (const Error& error) {
      if (damage.empty()) damage = error.what();
      continue;
    }
    fail(
        "{}. The newest good checkpoint is {}: move the newer ones out of its folder to resume "
        "from it",
        damage, path.string());
  }
  DDPM_REQUIRE(damage.empty(), "{}. There is no older good checkpoint", damage);
  return std::nullopt;
}

RunFolder::RunFolder(RunPaths paths, bool resume, const OptionNames& names)
    : paths_(std::move(paths)), names_(names), made_folder_(!fs::exists(paths_.root)) {
  const std::string name = paths_.root.string();
  make_folder(paths_.root);
  lock_.emplace(paths_.root);
  const bool is_run = fs::exists(paths_.options()) || !paths_.checkpoints().empty();
  DDPM_REQUIRE(resume || !is_run,
               "{} already holds a run: add {} to go on with it, or choose another {}", name,
               names.resume, names.folder);
  remove_unfinished_files(paths_.root);
  DDPM_REQUIRE(is_run || fs::is_empty(paths_.root),
               "{} is not empty and holds no run: choose another {}", name, names.folder);
  DDPM_REQUIRE(!paths_.checkpoints().empty() || !fs::exists(paths_.model()),
               "{0} holds a model but no checkpoint to resume from: fine-tune it with {1} {0} "
               "and another {2}",
               name, names.fine_tune, names.folder);
}

RunFolder::~RunFolder() {
  if (saving_.valid()) saving_.wait();
  std::error_code not_empty;
  if (made_folder_) fs::remove(paths_.root, not_empty);
}

void RunFolder::begin(const std::string& options, int64_t step) const {
  write_atomically(paths_.options(), options);
  for (const Path& file : {paths_.checkpoint(0), paths_.preview(0)}) {
    make_folder(file.parent_path());
    remove_unfinished_files(file.parent_path());
  }
  for (const auto& [shown_step, path] : files_by_step(paths_, &RunPaths::preview)) {
    if (shown_step > step) fs::remove(path);
  }
  sync_folder(paths_.root);
  sync_folder(folder_of(fs::canonical(paths_.root)));
}

void RunFolder::save(Snapshot snapshot) {
  finish_save();
  saving_ = std::async(std::launch::async, [paths = paths_, names = names_,
                                            saved = std::move(snapshot)] {
    const TrainingState& state = saved.state;
    DDPM_REQUIRE(all_finite(state.weights) && all_finite(state.ema) &&
                     all_finite(state.first_moments) && all_finite(state.second_moments),
                 "step {} was not saved, because a weight or a moment has overflowed: lower {}",
                 state.step, names.learning_rate);
    sync_file(paths.metrics());
    sync_file(paths.events());
    sync_folder(paths.root);
    write_checkpoint(paths.checkpoint(state.step), saved.notes, state, saved.layout, saved.batch);
    saved.write_model(paths.model(), saved.layout, state.ema);
    const std::vector<Path> all = paths.checkpoints();
    for (size_t i = saved.keep; i < all.size(); ++i) fs::remove(all[i]);
  });
}

void RunFolder::check_save() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    saving_.get();
}

void RunFolder::finish_save() {
  if (saving_.valid()) saving_.get();
}

}  // namespace ddpm
