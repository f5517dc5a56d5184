#include "models/autoencoder/autoencoder.h"

#include "engine/data/digest.h"
#include "engine/io/crc.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "models/network/component_files.h"
#include "models/unet/blocks.h"

namespace ddpm {
namespace {

constexpr const char* kDigestKey = "ddpm_digest";  // in the weights' metadata

bool holds_weights(const Path& file, const std::string& digest) try {
  const SafetensorsFile stored(file);
  return stored.metadata().contains(kDigestKey) && stored.metadata().at(kDigestKey) == digest;
} catch (const Error&) {  // it is missing, or damaged
  return false;
}

}  // namespace

std::shared_ptr<const Autoencoder> Autoencoder::open(const std::string& name, const Job& job) {
  ModelFiles files(name, job.notice, job.on_download());
  for (const Path folder : {"", "vae", "vqvae", "model/vae", "model/vqvae"}) {
    const std::optional<Path> config = files.find(folder / "config.json");
    if (!config || !is_autoencoder_class(read_json(*config).value("_class_name", Json()))) continue;
    auto autoencoder = std::make_shared<const Autoencoder>(files, folder, job.notice);
    files.mark_whole();
    return autoencoder;
  }
  files.refuse(
      "contains no autoencoder: no config.json in it, vae/ or vqvae/ is that of an "
      "AutoencoderKL or a VQModel");
}

Autoencoder::Autoencoder(ModelFiles& files, const Path& folder, const OnNotice& on_notice)
    : name_(files.folder().empty() ? files.name()
                                   : std::filesystem::canonical(files.folder() / folder).string()) {
  const Path config = files.find(folder / "config.json").value();
  json_ = read_json(config);
  config_ = read_autoencoder_config(json_, config.string(), on_notice);
  std::vector<const SafetensorsFile*> opened;
  for (const Path& path : WeightSearch{files, folder, on_notice}.find_weights())
    opened.push_back(files_.emplace_back(std::make_unique<SafetensorsFile>(path)).get());
  weights_.emplace(opened, "", current_tensor_name);

  Digest digest;
  digest.add(fmt::format("{} {}", config_.scale, config_.groups));
  for (const std::string& tensor : weights().names()) {
    const std::vector<float> values = weights().read(tensor, weights().shape(tensor));
    digest.add(tensor);
    digest.add(crc_of(std::as_bytes(std::span(values))));
  }
  digest_ = fmt::format("{:016x}", digest.value());
}

void Autoencoder::save(const Path& folder) const {
  make_folder(folder);
  remove_unfinished_files(folder);
  if (!holds_weights(folder / kWeightsFile, digest_)) {
    std::vector<LazyFloats> tensors;
    for (const std::string& name : weights().names()) {
      const Shape& shape = weights().shape(name);
      tensors.push_back({name, shape, [this, name, shape] { return weights().read(name, shape); }});
    }
    write_safetensors(folder / kWeightsFile, tensors, {{"format", "pt"}, {kDigestKey, digest_}});
    remove_shards(folder);
  }
  Json json = json_;
  json.erase("_name_or_path");
  write_config(folder / "config.json", json);
}

}  // namespace ddpm
