#include "models/data/held_out.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/core/check.h"
#include "models/data/subsets.h"

namespace ddpm {
namespace {

std::string range_of(const Dataset& images) {
  return images.request ? images.request->range : "auto";
}

// A range that was told from the values gives the same pixels by its name, which the record has.
Dataset with_range_of(const TrainingRecord& record, Dataset images) {
  if (!images.request) return images;
  const auto request = std::make_shared<DataRequest>(*images.request);
  request->range = record.reading.range.value_or("auto");
  images.request = request;
  return images;
}

void add_training_images(TrainingRecord& record, const Dataset& images, const Job& job) {
  const std::string range = range_of(images);
  auto same = std::ranges::find_if(record.images, [&](const TrainedImages& earlier) {
    return earlier.shape == images.shape && earlier.range == range;
  });
  if (same == record.images.end()) same = record.images.insert(same, {images.shape, range});
  std::vector<uint64_t>& digests = same->digests;
  std::ranges::copy(image_digests(images, job), std::back_inserter(digests));
  std::sort(digests.begin(), digests.end());
  digests.erase(std::unique(digests.begin(), digests.end()), digests.end());
}

void split_data(Data& data, const std::vector<bool>& is_training) {
  data.train = select_where(data.all, is_training, true);
  data.test = select_where(data.all, is_training, false);
  if (data.test->count() == 0) data.test.reset();
}

// As the usual part: evenly spaced over the images as sorted by class, of which each keeps one.
std::vector<bool> all_but_held_out(const Data& data, const std::vector<bool>& was_trained_on,
                                   const Job& job) {
  const Dataset& all = data.all;
  const std::vector<uint64_t> digests = image_digests(all, job);
  std::unordered_map<uint64_t, int> copies;
  for (const uint64_t digest : digests) ++copies[digest];
  std::vector<int32_t> candidates;
  std::vector<bool> has_kept_one(all.class_names.size());
  for (int32_t i = 0; i < all.count(); ++i) {
    if (!all.labels.empty() && (was_trained_on[i] || copies[digests[i]] > 1))
      has_kept_one[all.labels[i]] = true;
  }
  for (int32_t i = 0; i < all.count(); ++i) {
    if (was_trained_on[i] || copies[digests[i]] > 1) continue;
    if (all.labels.empty() || has_kept_one[all.labels[i]]) candidates.push_back(i);
    if (!all.labels.empty()) has_kept_one[all.labels[i]] = true;
  }
  if (!all.labels.empty()) {
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](int32_t a, int32_t b) { return all.labels[a] < all.labels[b]; });
  }
  const int64_t count = std::ssize(candidates), wanted = std::min(data.test->count(), count);
  std::vector<bool> is_training(all.count(), true);
  for (int64_t i = 0; i < wanted; ++i)
    is_training[candidates[(2 * i + 1) * count / (2 * wanted)]] = false;
  return is_training;
}

}  // namespace

bool recognise_by_fingerprint(TrainingRecord& record, const Data& data, const Job& job) {
  if (record.fingerprint.empty() || record.fingerprint != data.train.fingerprint()) return false;
  add_training_images(record, data.train, job);
  record.fingerprint.clear();
  return true;
}

bool knows_every_image(const TrainingRecord& record) {
  return record.is_complete && record.fingerprint.empty();
}

std::vector<bool> were_trained_on(const TrainingRecord& record, const Dataset& images,
                                  const Job& job) {
  std::vector<bool> flags(images.count());
  const auto look_up = [&](const Dataset& seen) {
    const std::vector<uint64_t> digests = image_digests(seen, job);
    for (const TrainedImages& trained : record.images) {
      for (size_t i = 0; i < flags.size() && trained.shape == seen.shape; ++i)
        flags[i] = flags[i] || std::ranges::binary_search(trained.digests, digests.at(i));
    }
  };
  if (!record.images.empty()) look_up(images);
  for (const TrainedImages& trained : record.images) {
    if (!images.request || (trained.shape == images.shape && trained.range == range_of(images)))
      continue;
    DataRequest request = *images.request;
    request.height = trained.shape.height;
    request.width = trained.shape.width;
    request.channels = trained.shape.channels;
    request.range = trained.range;
    request.on_progress = job.counting("reading");
    // Data that cannot be read in that way is not what was.
    if (peek_at_data(request)) look_up(images.as_read_in(load_data(request).all));
  }
  return flags;
}

void choose_held_out_anew(TrainingRecord& record, Data& data, const Job& job) {
  record.chosen_held_out.reset();
  if (data.has_own_test || !data.test) return;
  if (std::ranges::count(were_trained_on(record, *data.test, job), true) == 0) return;
  split_data(data, all_but_held_out(data, were_trained_on(record, data.all, job), job));
  record.chosen_held_out = data.all.count() - data.train.count();
}

void split_as_before(const TrainingRecord& record, Data& data, const Job& job) {
  if (!record.chosen_held_out) return;
  const std::vector<bool> flags = were_trained_on(record, with_range_of(record, data.all), job);
  // Data with other images keeps the usual split, and is refused by its fingerprint.
  if (std::ranges::count(flags, false) == *record.chosen_held_out) split_data(data, flags);
}

void record_training(TrainingRecord& record, const Data& data, const Job& job) {
  recognise_by_fingerprint(record, data, job);
  record.reading = reading_of(data);
  const Dataset& all = data.all.condition ? data.all : data.train;
  record.condition_reading =
      all.condition ? std::optional(reading_of(*all.condition)) : std::nullopt;
  add_training_images(record, with_range_of(record, data.train), job);
}

Dataset untrained_test_images(const TrainingRecord& record, const Data& data, const Job& job) {
  const Dataset& test = data.test.value();
  return select_where(test, were_trained_on(record, with_range_of(record, test), job), false);
}

}  // namespace ddpm
