#include "apps/jobs/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "engine/io/crc.h"

namespace ddpm {
namespace {

struct SavedArray {
  const char* prefix;
  std::vector<float> TrainingState::*values;
};
constexpr SavedArray kSavedArrays[] = {{"weights/", &TrainingState::weights},
                                       {"ema/", &TrainingState::ema},
                                       {"adam_m/", &TrainingState::first_moments},
                                       {"adam_v/", &TrainingState::second_moments}};

std::string text_checksum(const std::string& text) {
  return std::to_string(crc_of(bytes_of(text)));
}

Json verified_manifest(const SafetensorsFile& file, const std::string& source) {
  const Metadata& metadata = file.metadata();
  DDPM_REQUIRE(metadata.contains("ddpm_checkpoint") && metadata.contains("ddpm_checkpoint_crc32"),
               "{} is not a checkpoint, or its header is damaged", source);
  const std::string& text = metadata.at("ddpm_checkpoint");
  DDPM_REQUIRE(text_checksum(text) == metadata.at("ddpm_checkpoint_crc32"),
               "{} is damaged: its header fails its checksum", source);
  Json manifest = parse_json(text, source);
  DDPM_REQUIRE(manifest.at("version") == kCheckpointVersion,
               "{} has format version {}, from a later release: upgrade ddpm", source,
               to_text(manifest.at("version")));
  return manifest;
}

void read_saved_arrays(const SafetensorsFile& file, const Json& checksums,
                       const std::string& source, Checkpoint& checkpoint) {
  const Model model(checkpoint.spec);  // for its layout alone: nothing is allocated
  for (const auto& [prefix, member] : kSavedArrays) {
    for (const auto& entry : model.parameters().entries()) {
      const auto found = file.shapes().find(prefix + entry.name);
      DDPM_REQUIRE(found != file.shapes().end() && found->second == shape_in_file(entry),
                   "{} is damaged: the tensor {}{} is missing or misshapen", source, prefix,
                   entry.name);
    }
    std::vector<float>& flat = checkpoint.state.*member;
    flat.resize(model.parameters().flat_size());
    for (const auto& entry : model.parameters().entries()) {
      const std::string name = prefix + entry.name;
      const std::vector<float> values = file.floats(name);
      DDPM_REQUIRE(checksums.at(name) == crc_of(std::as_bytes(std::span(values))),
                   "{} is damaged: the tensor {} fails its checksum", source, name);
      place_in_flat(entry, values, flat);
    }
  }
}

}  // namespace

void write_checkpoint(const Path& path, const Checkpoint& checkpoint, const Layout& layout) {
  const TrainingState& state = checkpoint.state;
  std::vector<NamedFloats> tensors;
  Json checksums;
  for (const auto& [prefix, member] : kSavedArrays) {
    for (NamedFloats& tensor : to_named(layout, state.*member, prefix)) {
      DDPM_REQUIRE(
          std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); }),
          "step {} was not saved, because {} has overflowed: lower --lr", state.step, tensor.name);
      checksums[tensor.name] = crc_of(std::as_bytes(std::span(tensor.values)));
      tensors.push_back(std::move(tensor));
    }
  }
  Json fields = {{"version", kCheckpointVersion},
                 {"step", state.step},
                 {"updates", state.updates},
                 {"options", options_toml(checkpoint.options)},
                 {"model", model_spec_json(checkpoint.spec)},
                 {"data",
                  {{"count", checkpoint.data.count},
                   {"fingerprint", checkpoint.data.fingerprint},
                   {"position", state.step * *checkpoint.options.batch}}},
                 {"plans", checkpoint.plans},
                 {"crc32", checksums}};
  if (state.loss_scale) {
    fields["loss_scale"] = {{"scale", state.loss_scale->scale},
                            {"clean_steps", state.loss_scale->clean_steps}};
  }
  const std::string manifest = to_text(fields);
  write_safetensors(
      path, tensors,
      {{"ddpm_checkpoint", manifest}, {"ddpm_checkpoint_crc32", text_checksum(manifest)}});
}

Checkpoint read_checkpoint(const Path& path) {
  const std::string source = path.string();
  const SafetensorsFile file(path);
  try {
    const Json manifest = verified_manifest(file, source);
    Checkpoint checkpoint = {
        .options = parse_options(manifest.at("options").get<std::string>(), source),
        .spec = read_model_spec(manifest.at("model"), source),
        .data =
            DataIdentity{manifest.at("data").at("count"), manifest.at("data").at("fingerprint")},
        .plans = manifest.at("plans").get<PlanChoices>(),
        .state = TrainingState{manifest.at("step"), manifest.at("updates")}};
    if (manifest.contains("loss_scale")) {
      const Json& saved = manifest.at("loss_scale");
      checkpoint.state.loss_scale = kernels::LossScale{saved.at("scale"), saved.at("clean_steps")};
    }
    read_saved_arrays(file, manifest.at("crc32"), source, checkpoint);
    return checkpoint;
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", source, error.what());
  }
}

}  // namespace ddpm
