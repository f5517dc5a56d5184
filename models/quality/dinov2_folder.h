// A DINOv2 as transformers saves it, in a folder or on the hub.
#pragma once

#include "engine/io/hub/model_files.h"
#include "models/quality/dinov2.h"

namespace ddpm {

class Dinov2Folder {
 public:
  Dinov2Folder(const std::string& name, const OnNotice& on_notice,
               const OnDownload& on_download = nullptr);

  const Dinov2Config& config() const { return config_; }
  const ModelFiles& files() const { return files_; }
  // The flat array for the parameters of a Dinov2.
  std::vector<float> weights_for(const Parameters& parameters) const;

 private:
  ModelFiles files_;
  Dinov2Config config_{};
  Path weights_;
};

}  // namespace ddpm
