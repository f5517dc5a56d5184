// What a model remembers of its training. docs/checkpoints.md gives the format.
#pragma once

#include <vector>

#include "engine/io/config_reader.h"
#include "engine/io/safetensors.h"
#include "models/data/data_reading.h"
#include "models/job/job.h"

namespace ddpm {

// Images by their content. A digest depends on how they were read, which fine-tuning can change.
struct TrainedImages {
  ImageShape shape;
  std::string range = "auto";
  std::vector<uint64_t> digests = std::vector<uint64_t>();  // rising
};

struct TrainingRecord {
  DataReading reading = DataReading();
  std::vector<int64_t> class_counts = std::vector<int64_t>();  // of the last run's training images
  std::string recipe = std::string(), optimizer = std::string();

  // Those of the models that it was fine-tuned from too.
  std::vector<TrainedImages> images = std::vector<TrainedImages>();
  // Of training images that an earlier release noted only as a whole.
  std::string fingerprint = std::string();
  // Whether those two cover all that it was ever trained on.
  bool is_complete = false;
  // The size of a held-out part that was chosen by content, since the usual one had been trained
  // on.
  std::optional<int64_t> chosen_held_out = std::nullopt;
  std::optional<DataReading> condition_reading = std::nullopt;
};

// Of 48 bits. It is of the pixels at 8 bits, so it does not depend on how they are stored.
// Values in their own units count in full.
std::vector<uint64_t> image_digests(const Dataset& images, const Job& job);

// The digests are left out of the JSON, and are stored as tensors.
Json training_record_json(const TrainingRecord& record);
std::vector<NamedFloats> trained_image_tensors(const TrainingRecord& record);
// Changes with the digests.
std::string trained_images_checksum(const TrainingRecord& record);

// `open_tensors` may throw. A record whose digests cannot be read has none, and is not complete.
TrainingRecord read_training_record(const Json& json, const std::string& source,
                                    const std::function<const SafetensorsFile&()>& open_tensors,
                                    const OnNotice& on_notice);

}  // namespace ddpm
