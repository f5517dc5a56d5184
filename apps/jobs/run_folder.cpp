#include "apps/jobs/run_folder.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "models/pipeline_folder.h"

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

std::optional<Checkpoint> read_newest_checkpoint(const RunPaths& paths) {
  std::string damage;
  for (const Path& path : paths.checkpoints()) {
    try {
      Checkpoint checkpoint = read_checkpoint(path);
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

RunFolder::RunFolder(RunPaths paths, bool resume)
    : paths_(std::move(paths)), made_folder_(!fs::exists(paths_.root)) {
  const std::string name = paths_.root.string();
  make_folder(paths_.root);
  lock_.emplace(paths_.root);
  const bool is_run = fs::exists(paths_.options()) || !paths_.checkpoints().empty();
  DDPM_REQUIRE(resume || !is_run,
               "{} already holds a run: add --resume to go on with it, or choose another --out",
               name);
  remove_unfinished_files(paths_.root);
  DDPM_REQUIRE(is_run || fs::is_empty(paths_.root),
               "{} is not empty and holds no run: choose another --out", name);
  DDPM_REQUIRE(!paths_.checkpoints().empty() || !fs::exists(paths_.model()),
               "{0} holds a model but no checkpoint to resume from: fine-tune it with --model {0} "
               "and another --out",
               name);
}

RunFolder::~RunFolder() {
  if (saving_.valid()) saving_.wait();
  std::error_code not_empty;
  if (made_folder_) fs::remove(paths_.root, not_empty);
}

void RunFolder::begin(const TrainOptions& options, int64_t step) const {
  write_atomically(paths_.options(), options_toml(options));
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

void RunFolder::save(Checkpoint checkpoint, const Layout& layout) {
  finish_save();
  saving_ = std::async(std::launch::async, [paths = paths_, saved = std::move(checkpoint), layout] {
    sync_file(paths.metrics());
    sync_file(paths.events());
    sync_folder(paths.root);
    write_checkpoint(paths.checkpoint(saved.state.step), saved, layout);
    write_pipeline(paths.model(), saved.spec, layout, saved.state.ema);
    const std::vector<Path> all = paths.checkpoints();
    for (size_t i = *saved.options.keep; i < all.size(); ++i) fs::remove(all[i]);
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
