#include "models/training/checkpoint.h"

#include "engine/io/crc.h"
#include "kernels/core/check.h"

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

void verify_tensors(const SafetensorsFile& file, const Json& checksums, const std::string& source) {
  for (const auto& [name, checksum] : checksums.items()) {
    DDPM_REQUIRE(file.shapes().contains(name), "{} is damaged: the tensor {} is missing", source,
                 name);
    const std::vector<float> values = file.floats(name);
    DDPM_REQUIRE(checksum == crc_of(std::as_bytes(std::span(values))),
                 "{} is damaged: the tensor {} fails its checksum", source, name);
  }
}

}  // namespace

void write_checkpoint(const Path& path, const CheckpointNotes& notes, const TrainingState& state,
                      const Layout& layout, int batch) {
  std::vector<NamedFloats> tensors;
  Json checksums;
  for (const auto& [prefix, member] : kSavedArrays) {
    for (NamedFloats& tensor : to_named(layout, state.*member, prefix)) {
      checksums[tensor.name] = crc_of(std::as_bytes(std::span(tensor.values)));
      tensors.push_back(std::move(tensor));
    }
  }
  Json fields = {{"version", kCheckpointVersion},
                 {"step", state.step},
                 {"updates", state.updates},
                 {"options", notes.options},
                 {"model", notes.model},
                 {"data",
                  {{"count", notes.data.count},
                   {"fingerprint", notes.data.fingerprint},
                   {"position", state.step * batch}}},
                 {"plans", notes.plans},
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

DataIdentity read_data_identity(const Path& checkpoint) {
  try {
    const Json data =
        verified_manifest(SafetensorsFile(checkpoint), checkpoint.string()).at("data");
    return {data.at("count"), data.at("fingerprint")};
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", checkpoint.string(), error.what());
  }
}

CheckpointFile::CheckpointFile(const Path& path) : source_(path.string()), file_(path) {
  try {
    const Json manifest = verified_manifest(file_, source_);
    notes_.options = manifest.at("options");
    notes_.model = manifest.at("model");
    notes_.data = {manifest.at("data").at("count"), manifest.at("data").at("fingerprint")};
    notes_.plans = manifest.at("plans").get<PlanChoices>();
    counts_.step = manifest.at("step");
    counts_.updates = manifest.at("updates");
    if (manifest.contains("loss_scale")) {
      const Json& saved = manifest.at("loss_scale");
      counts_.loss_scale = kernels::LossScale{saved.at("scale"), saved.at("clean_steps")};
    }
    verify_tensors(file_, manifest.at("crc32"), source_);
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", source_, error.what());
  }
}

TrainingState CheckpointFile::state(const Parameters& parameters) const {
  TrainingState state = counts_;
  for (const auto& [prefix, member] : kSavedArrays) {
    state.*member = read_weights(file_, parameters, prefix, source_);
  }
  return state;
}

}  // namespace ddpm
