#include "models/checkpoint/checkpoint.h"

#include <algorithm>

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

CheckpointNotes notes_in(const Json& manifest) {
  CheckpointNotes notes;
  notes.options = manifest.at("options");
  notes.model = manifest.at("model");
  notes.data = {manifest.at("data").at("count"), manifest.at("data").at("fingerprint")};
  notes.plans = manifest.at("plans").get<PlanChoices>();
  notes.kept_steps = manifest.value("kept_steps", notes.kept_steps);
  return notes;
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

std::vector<LazyFloats> checkpoint_tensors(const CheckpointNotes& notes, const TrainingState& state,
                                           const Layout& layout) {
  std::vector<LazyFloats> tensors;
  for (const auto& [prefix, member] : kSavedArrays)
    std::ranges::move(to_lazy(layout, state.*member, prefix), std::back_inserter(tensors));
  for (const NamedFloats& tensor : notes.model_tensors)
    tensors.push_back({tensor.name, tensor.shape, [&tensor] { return tensor.values; }});
  return tensors;
}

Metadata checkpoint_metadata(const CheckpointNotes& notes, const TrainingState& state,
                             const Json& checksums) {
  Json fields = {{"version", kCheckpointVersion},
                 {"step", state.step},
                 {"updates", state.updates},
                 {"options", notes.options},
                 {"model", notes.model},
                 {"data",
                  {{"count", notes.data.count},
                   {"fingerprint", notes.data.fingerprint},
                   {"position", state.position}}},
                 {"plans", notes.plans},
                 {"crc32", checksums}};
  if (!notes.kept_steps.empty()) fields["kept_steps"] = notes.kept_steps;
  if (state.loss_scale) {
    fields["loss_scale"] = {{"scale", state.loss_scale->scale},
                            {"clean_steps", state.loss_scale->clean_steps}};
  }
  const std::string manifest = to_text(fields);
  return {{"ddpm_checkpoint", manifest}, {"ddpm_checkpoint_crc32", text_checksum(manifest)}};
}

}  // namespace

void check_notes_fit(CheckpointNotes notes, const Layout& layout) {
  constexpr size_t kRoomForResuming = 64 << 10;  // for other options and plans
  notes.options.append(kRoomForResuming, ' ');
  const std::vector<LazyFloats> tensors = checkpoint_tensors(notes, TrainingState(), layout);
  Json checksums;
  for (const LazyFloats& tensor : tensors) checksums[tensor.name] = UINT32_MAX;
  const size_t bytes =
      safetensors_header_bytes(tensors, checkpoint_metadata(notes, TrainingState(), checksums));
  DDPM_REQUIRE(bytes <= max_json_bytes,
               "with its class names, this run's checkpoint needs a header of {} bytes, and the "
               "limit is {} MiB: use fewer or shorter class names",
               bytes, max_json_bytes >> 20);
}

void write_checkpoint(const Path& path, const CheckpointNotes& notes, const TrainingState& state,
                      const Layout& layout) {
  const std::vector<LazyFloats> tensors = checkpoint_tensors(notes, state, layout);
  Json checksums;
  for (const LazyFloats& tensor : tensors) {
    const std::vector<float> values = tensor.values();
    checksums[tensor.name] = crc_of(std::as_bytes(std::span(values)));
  }
  write_safetensors(path, tensors, checkpoint_metadata(notes, state, checksums));
}

CheckpointNotes read_checkpoint_notes(const Path& checkpoint) {
  try {
    return notes_in(verified_manifest(SafetensorsFile(checkpoint), checkpoint.string()));
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", checkpoint.string(), error.what());
  }
}

CheckpointFile::CheckpointFile(const Path& path) : source_(path.string()), file_(path) {
  try {
    const Json manifest = verified_manifest(file_, source_);
    notes_ = notes_in(manifest);
    counts_.step = manifest.at("step");
    counts_.position = manifest.at("data").at("position");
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
    state.*member = StoredWeights(file_, prefix).flat(parameters);
  }
  return state;
}

}  // namespace ddpm
