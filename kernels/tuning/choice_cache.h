// Timed choices kept on disk, so that the next run starts quickly and rounds the same way.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ddpm {

// One small file for each key. A file appears whole or not at all, so processes need no lock.
class ChoiceCache {
 public:
  explicit ChoiceCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Under `cache_root()`, and empty if that is.
  static std::filesystem::path default_folder();

  std::optional<std::string> find(const std::string& key) const;
  // Returns the choice that now stands: `choice`, unless another process stored one first.
  // A cache that cannot be written gives one warning.
  std::string publish(const std::string& key, const std::string& choice);
  void forget(const std::string& key);
  std::filesystem::path file_for(const std::string& key) const;
  // Another cache in a folder beside this one's. It leaves the warning to this one.
  ChoiceCache beside(const std::string& name) const;

 private:
  std::error_code write(const std::string& key, const std::string& choice) const;

  std::filesystem::path folder_;
  bool warned_ = false;
};

}  // namespace ddpm
