#include "models/checkpoint/run_paths.h"

#include <charconv>

#include "kernels/core/check.h"

namespace ddpm {

namespace fs = std::filesystem;

std::map<int64_t, Path, std::greater<>> RunPaths::by_step(Path (RunPaths::*path_at)(int64_t)
                                                              const) const {
  std::map<int64_t, Path, std::greater<>> files;
  const Path folder = (this->*path_at)(0).parent_path();
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  DDPM_REQUIRE(!error || !fs::is_directory(folder), "cannot list {}: {}", shown(folder),
               error.message());
  for (const auto& entry : entries) {
    const std::string name = entry.path().filename().string();
    int64_t step = 0;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), step);
    if ((this->*path_at)(step) == entry.path()) files[step] = entry.path();
  }
  return files;
}

Path RunPaths::options() const {
  return fs::exists(spare_options()) ? spare_options() : usual_options();
}

bool RunPaths::holds_run() const {
  return !checkpoints().empty() || fs::exists(spare_options()) ||
         (fs::exists(usual_options()) && (fs::exists(checkpoint(0).parent_path()) ||
                                          fs::exists(metrics()) || fs::exists(model())));
}

Path RunPaths::checkpoint(int64_t step) const {
  return root / "checkpoints" / fmt::format("step-{:08}.safetensors", step);
}

Path RunPaths::preview(int64_t step) const {
  return root / "previews" / fmt::format("step-{:08}.png", step);
}

std::vector<Path> RunPaths::checkpoints() const {
  std::vector<Path> paths;
  for (const auto& [step, path] : by_step(&RunPaths::checkpoint)) paths.push_back(path);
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

RunPaths run_around(const Path& model) {
  std::error_code missing;  // as that of a model that was loaded earlier may be
  const Path folder = fs::exists(model, missing) ? fs::canonical(model) : model;
  const Path name = folder.filename();
  const RunPaths above = {folder.parent_path()};
  return (name == "model" || name == "best" || name == "checkpoints") && above.holds_run()
             ? above
             : RunPaths{folder};
}

}  // namespace ddpm
