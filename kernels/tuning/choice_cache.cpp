#include "kernels/tuning/choice_cache.h"

#include <fmt/core.h>

#include <fstream>
#include <random>

#include "kernels/core/cache_root.h"

namespace ddpm {

std::filesystem::path ChoiceCache::default_folder() {
  const std::filesystem::path root = cache_root();
  return root.empty() ? root : root / "plans";
}

std::optional<std::string> ChoiceCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ifstream file(file_for(key));
  std::string stored_key;
  std::string choice;
  if (std::getline(file, stored_key) && std::getline(file, choice) && stored_key == key) {
    return choice;
  }
  return std::nullopt;
}

std::string ChoiceCache::publish(const std::string& key, const std::string& choice) {
  const std::error_code error = write(key, choice);
  if (error && !warned_) {
    warned_ = true;
    fmt::print(stderr,
               "warning: cannot store GPU plans in '{}' ({}), so each run will time them again and "
               "may round differently. Set DDPM_CACHE_DIR to a folder that can be written.\n",
               folder_.string(), error.message());
  }
  return find(key).value_or(choice);
}

void ChoiceCache::forget(const std::string& key) {
  std::error_code ignored;  // `publish` comes next, and reports a folder that cannot be changed
  if (!folder_.empty()) std::filesystem::remove(file_for(key), ignored);
}

std::filesystem::path ChoiceCache::file_for(const std::string& key) const {
  return folder_ / fmt::format("{:016x}", std::hash<std::string>{}(key));
}

ChoiceCache ChoiceCache::beside(const std::string& name) const {
  ChoiceCache other(folder_.empty() ? folder_ : folder_.parent_path() / name);
  other.warned_ = true;
  return other;
}

std::error_code ChoiceCache::write(const std::string& key, const std::string& choice) const {
  if (folder_.empty()) return std::make_error_code(std::errc::no_such_file_or_directory);
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) return error;

  std::random_device random;
  const auto draft = folder_ / fmt::format("draft-{:08x}{:08x}", random(), random());
  std::ofstream file(draft);
  file << key << '\n' << choice << '\n';
  file.close();
  if (!file) {
    error = {errno, std::generic_category()};
  } else {
    // Unlike a rename, a link fails when the name is taken, so the first writer wins.
    std::filesystem::create_hard_link(draft, file_for(key), error);
    if (error && find(key)) error.clear();
    // What is there is damaged, or the file system has no links.
    if (error) std::filesystem::rename(draft, file_for(key), error);
  }
  std::error_code ignored;
  std::filesystem::remove(draft, ignored);
  return error;
}

}  // namespace ddpm
