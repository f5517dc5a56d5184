// An autoencoder as it is stored. Its files stay open, so it is the same for as long as it lives.
#pragma once

#include <memory>

#include "engine/io/hub/model_files.h"
#include "engine/io/state_dict.h"
#include "models/autoencoder/config.h"
#include "models/job/job.h"

namespace ddpm {

class Autoencoder {
 public:
  // `name` is its own folder or that of a pipeline or a run that has one, or a name on the hub.
  static std::shared_ptr<const Autoencoder> open(const std::string& name, const Job& job);
  // From one folder of these files.
  Autoencoder(ModelFiles& files, const Path& folder, const OnNotice& on_notice);

  // By which it was opened.
  const std::string& name() const { return name_; }
  const AutoencoderConfig& config() const { return config_; }
  std::string class_name() const { return config_.codes ? "VQModel" : "AutoencoderKL"; }
  const StoredWeights& weights() const { return weights_.value(); }
  // Of its weights and its scale, wherever and in whatever type they are stored.
  const std::string& digest() const { return digest_; }

  // As diffusers' folder of it, unless that already holds it.
  void save(const Path& folder) const;

 private:
  std::string name_, digest_;
  Json json_;
  AutoencoderConfig config_;
  std::vector<std::unique_ptr<SafetensorsFile>> files_;
  std::optional<StoredWeights> weights_;
};

}  // namespace ddpm
