// The files of a model, in a folder or on the Hugging Face hub.
#pragma once

#include <memory>
#include <vector>

#include "engine/io/config_reader.h"
#include "engine/io/hub/repository.h"

namespace ddpm {

using OnDownload = std::function<void(int64_t bytes, int64_t total)>;

// Whether `name` means a model on the hub: it is OWNER/NAME and neither it nor OWNER is here, or it
// starts with hf://.
bool names_hub_model(const std::string& name);

class ModelFiles {
 public:
  ModelFiles(std::string name, const OnNotice& on_notice, const OnDownload& on_download);

  const std::string& name() const { return name_; }
  // Empty for a model on the hub.
  const Path& folder() const { return folder_; }

  // Downloads it if need be. Nothing if the model has no such file.
  std::optional<Path> find(const Path& file);
  // All that were found.
  const std::vector<Path>& found() const { return found_; }
  // Says that the model lacks something, and why that may only seem so.
  [[noreturn]] void refuse(const std::string& lack) const;
  // Call it once all that the model needs has been found.
  void mark_whole() const;

 private:
  std::string name_;
  Path folder_;
  std::optional<HubRepository> hub_;
  std::vector<Path> found_;
};

}  // namespace ddpm
