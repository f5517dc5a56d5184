#include "models/data/training_record.h"

#include <algorithm>

#include "engine/data/digest.h"
#include "engine/data/parallel.h"
#include "engine/io/crc.h"
#include "engine/io/grid.h"
#include "engine/tensor.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// A digest is stored as two halves, which F32 holds exactly.
constexpr uint64_t kDigestHalf = 1 << 24;
constexpr uint64_t kDigestPrime = kDigestHalf * kDigestHalf - 59;
constexpr size_t kMostReadings = 1000;

uint64_t image_digest(const Dataset& images, int64_t index, bool in_units) {
  std::string pixels(in_units ? images.image_bytes() : images.shape.values(), '\0');
  if (images.type == DType::u8 || in_units) {
    images.copy_images(index, 1, reinterpret_cast<std::byte*>(pixels.data()));
  } else {
    std::ranges::transform(images.floats(index, 1), pixels.begin(), to_pixel);
  }
  Digest digest;
  digest.add(pixels);
  return digest.value() % kDigestPrime;
}

std::string digests_name(size_t reading) { return fmt::format("trained_images/{}", reading); }

std::optional<std::string> optional_text(ConfigReader& in, const std::string& key) {
  return in.find(key) ? std::optional(in.text(key, "")) : std::nullopt;
}

Json reading_json(const DataReading& reading) {
  Json json = Json::object();
  if (reading.rules) json["data_rules"] = *reading.rules;
  if (reading.range) json["data_range"] = *reading.range;
  if (reading.range) json["data_numbers"] = reading.numbers;
  if (reading.layout) json["data_layout"] = *reading.layout;
  if (reading.label_column) json["label_column"] = *reading.label_column;
  return json;
}

DataReading read_reading(const Json& json, const std::string& source) {
  ConfigReader in(json, source);
  return {optional_text(in, "data_range"), optional_text(in, "data_layout"),
          optional_text(in, "label_column"), in.optional_integer("data_rules", 1, INT32_MAX),
          in.text("data_numbers", "")};
}

TrainedImages read_trained_images(const Json& json, const std::string& source) {
  ConfigReader in(json, source);
  const auto side = [&](const char* key) { return in.integer(key, 0, 1, INT32_MAX); };
  return {{side("height"), side("width"), side("channels")}, in.text("range", "auto")};
}

}  // namespace

std::vector<uint64_t> image_digests(const Dataset& images, const Job& job) {
  constexpr int64_t kValuesAtOnce = 1 << 28;  // so that only large data shows its progress
  const int64_t count = images.count(), at_once = 1 + kValuesAtOnce / images.shape.values();
  const Dataset stored = images.in_own_units();
  std::vector<uint64_t> digests(count);
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t end = std::min(first + at_once, count);
    for_each_in_parallel(end - first, current_device()->threads, [&](int64_t i) {
      digests[first + i] = image_digest(stored, first + i, !images.units.empty());
    });
    if (count > at_once) job.counting("reading")(end, count);
  }
  return digests;
}

Json training_record_json(const TrainingRecord& record) {
  Json json = {{"recipe", record.recipe},
               {"optimizer", record.optimizer},
               {"images_crc32", trained_images_checksum(record)},
               {"is_complete", record.is_complete}};
  if (!record.class_counts.empty()) json["class_counts"] = record.class_counts;
  json.update(reading_json(record.reading));
  if (record.condition_reading) json["condition"] = reading_json(*record.condition_reading);
  if (!record.fingerprint.empty()) json["fingerprint"] = record.fingerprint;
  if (record.chosen_held_out) json["chosen_held_out"] = *record.chosen_held_out;
  for (const TrainedImages& images : record.images) {
    json["images"].push_back({{"height", images.shape.height},
                              {"width", images.shape.width},
                              {"channels", images.shape.channels},
                              {"range", images.range}});
  }
  return json;
}

std::vector<NamedFloats> trained_image_tensors(const TrainingRecord& record) {
  std::vector<NamedFloats> tensors;
  for (const TrainedImages& images : record.images) {
    std::vector<float> halves;
    halves.reserve(2 * images.digests.size());
    for (const uint64_t digest : images.digests) {
      for (const uint64_t half : {digest / kDigestHalf, digest % kDigestHalf})
        halves.push_back(static_cast<float>(half));
    }
    tensors.push_back(
        {digests_name(tensors.size()), {std::ssize(images.digests), 2}, std::move(halves)});
  }
  return tensors;
}

std::string trained_images_checksum(const TrainingRecord& record) {
  std::vector<uint32_t> each;
  each.reserve(record.images.size());
  for (const TrainedImages& images : record.images)
    each.push_back(crc_of(std::as_bytes(std::span(images.digests))));
  return std::to_string(crc_of(std::as_bytes(std::span(each))));
}

TrainingRecord read_training_record(const Json& json, const std::string& source,
                                    const std::function<const SafetensorsFile&()>& open_tensors,
                                    const OnNotice& on_notice) {
  DDPM_REQUIRE(json.is_object(), "{}: \"training\" must be an object", source);
  ConfigReader in(json, source);
  TrainingRecord record;
  record.reading = read_reading(json, source);
  if (const Json* condition = in.find("condition"))
    record.condition_reading = read_reading(*condition, source);
  for (const Json& count : in.list("class_counts", INT32_MAX))
    record.class_counts.push_back(in.as_integer("class_counts", count, 0, INT32_MAX));
  record.recipe = in.text("recipe", "");
  record.optimizer = in.text("optimizer", "");
  record.fingerprint = in.text("fingerprint", "");
  record.is_complete = in.flag("is_complete", false);
  record.chosen_held_out = in.optional_integer("chosen_held_out", 0, INT32_MAX);
  for (const Json& images : in.list("images", kMostReadings))
    record.images.push_back(read_trained_images(images, source));
  try {
    for (size_t i = 0; i < record.images.size(); ++i) {
      const std::vector<float> halves = open_tensors().floats(digests_name(i));
      const auto half = [&](size_t at) {
        return halves[at] >= 0 && halves[at] < kDigestHalf ? static_cast<uint64_t>(halves[at]) : 0;
      };
      for (size_t at = 0; at + 1 < halves.size(); at += 2)
        record.images[i].digests.push_back(half(at) * kDigestHalf + half(at + 1));
    }
    DDPM_REQUIRE(in.text("images_crc32", "") == trained_images_checksum(record),
                 "its list fails the checksum in {}", source);
  } catch (const Error& error) {  // the model itself may be sound
    on_notice(fmt::format("cannot tell which images this model was trained on: {}", error.what()));
    record.images.clear();
    record.is_complete = false;
  }
  return record;
}

}  // namespace ddpm
