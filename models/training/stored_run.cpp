#include "models/training/stored_run.h"

#include "engine/io/text.h"
#include "engine/io/toml.h"
#include "kernels/core/check.h"
#include "models/migrations.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

bool is_there(const std::string& path) {
  std::error_code missing;
  return fs::exists(path_from_toml(path), missing);
}

Settings migrated_settings(const std::string& toml, const std::string& source) {
  return migrated_options(parse_settings(migrated_options_text(toml), source));
}

Settings with_data_found(Settings settings, const RunPaths& paths) {
  const Path run = fs::weakly_canonical(fs::absolute(paths.root));
  for (const std::string key : {"data", "condition"}) {
    if (!settings.contains(key)) continue;
    const Path stored = path_from_toml(settings[key]);
    std::optional<Path> now;
    if (is_there(stored)) {
      now = stored;
    } else if (const auto from_run = setting<std::string>(settings, (key + "-from-run").c_str())) {
      now = path_from_toml((run / *from_run).lexically_normal());
    } else {
      now = find_moved_data(stored, run);
    }
    settings[key] = (now && is_there(*now) ? fs::canonical(*now) : stored).string();
  }
  return settings;
}

Settings settings_in_folder(const RunPaths& paths) {
  return with_data_found(migrated_settings(read_toml_text(paths.options()), paths.options()),
                         paths);
}

void refuse_foreign_checkpoint(const Settings& own, const Settings& found,
                               const CheckpointFile& checkpoint, const RunPaths& paths) {
  std::string differences;
  for (const TrainOption& option : train_options()) {
    const std::string& key = option.key;
    if (option.on_resume != OnResume::fixed || !own.contains(key) || !found.contains(key) ||
        toml_value(own[key]) == toml_value(found[key])) {
      continue;
    }
    differences += fmt::format("{}its {} is {}, and the run's {}", differences.empty() ? "" : "; ",
                               key, toml_value(found[key]), toml_value(own[key]));
  }
  if (differences.empty() && own.contains("origin") && !found.contains("origin"))
    differences = "it is from an earlier release";
  DDPM_REQUIRE(differences.empty(),
               "{} belongs to another run than {} does: {}. Move it out of that folder",
               printable(checkpoint.source()), shown(paths.options()), differences);
}

// The same command may be given again in a folder that has moved, with paths that are gone.
void forget_moved_paths(Settings& given, const Settings& written) {
  // The run has its own copy of what came from these.
  for (const char* key : {"model", "autoencoder"}) {
    const std::string path = written.value(key, "");
    if (Path(path).is_absolute() && !is_there(path) &&
        valid_utf8(Path(given.value(key, "")).filename().native()) == Path(path).filename()) {
      given.erase(key);
    }
  }
  // The run's own options may be given as a file.
  for (const char* key : {"data", "condition"}) {
    const std::string path = given.value(key, "");
    if (!is_there(path) && given.value("origin", "") == written.value("origin", "") &&
        valid_utf8(path) == written.value(key, "")) {
      given.erase(key);
    }
  }
}

}  // namespace

Settings stored_settings(const CheckpointFile& checkpoint, const RunPaths& paths) {
  return with_data_found(migrated_settings(checkpoint.notes().options, checkpoint.source()), paths);
}

Settings restarted_settings(const Settings& given, const RunPaths& paths) {
  Settings stored = settings_in_folder(paths);
  // Nothing rests on the first release's rules yet.
  if (stored.value("data-rules", 0) == 1 && !read_settings(paths.options()).contains("data-rules"))
    stored.erase("data-rules");
  check_resume(given, stored);
  return with_changes(given, stored);
}

Settings resumed_settings(Settings given, const CheckpointFile& checkpoint, const RunPaths& paths) {
  const Settings written = migrated_settings(checkpoint.notes().options, checkpoint.source());
  DDPM_REQUIRE(written.contains("data"),
               "{} was started by another program: resume it with that program", shown(paths.root));
  const Settings stored = with_data_found(written, paths);
  // What a resume changed is only in the folder's file, until its first save.
  Settings last = stored;
  if (fs::exists(paths.options())) {
    const Settings own = settings_in_folder(paths);
    refuse_foreign_checkpoint(own, stored, checkpoint, paths);
    last = with_changes(own, stored);
  }
  forget_moved_paths(given, written);
  given.erase("origin");
  check_resume(given, last);
  Settings resumed = with_changes(given, last);
  if (resumed["steps"] != checkpoint.step()) return resumed;

  // Nothing is trained, so only where the data and the device are can change.
  Settings unchanged = stored;
  for (const char* key : {"steps", "data", "data-layout", "data-range", "label-column",
                          "data-rules", "condition", "device", "precision", "threads"}) {
    if (resumed.contains(key)) unchanged[key] = resumed[key];
  }
  return unchanged;
}

}  // namespace ddpm
