#include "models/held_out.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

Dataset all_of(const Data& data) { return data.all; }
Dataset test_of(const Data& data) { return data.test.value(); }

bool has_any(const std::vector<bool>& flags) { return std::ranges::count(flags, true) > 0; }

void add_training_images(TrainingRecord& record, const ReadData& read) {
  const std::string& range = read.request.range;
  const Dataset& images = read.data.train;
  auto same = std::ranges::find_if(record.images, [&](const TrainedImages& earlier) {
    return earlier.shape == images.shape && earlier.range == range;
  });
  if (same == record.images.end()) same = record.images.insert(same, {images.shape, range});
  std::vector<uint64_t>& digests = same->digests;
  std::ranges::copy(image_digests(images, read.request), std::back_inserter(digests));
  std::sort(digests.begin(), digests.end());
  digests.erase(std::unique(digests.begin(), digests.end()), digests.end());
}

bool recognise_by_fingerprint(TrainingRecord& record, const ReadData& read) {
  if (record.fingerprint != read.data.train.fingerprint()) return false;
  add_training_images(record, read);
  record.fingerprint.clear();
  return true;
}

// Earlier rules and ranges are for the model's own data. Other data is read by today's.
std::optional<ReadData> read_own_data(TrainingRecord& record, DataRequest request,
                                      DataReading given) {
  if (!given.rules) given.rules = record.reading.rules;
  if (!given.range) given.range = record.reading.range;
  const OnNotice on_notice = std::exchange(request.on_notice, nullptr);
  std::vector<std::string> notices;
  request.on_notice = [&](const std::string& notice) { notices.push_back(notice); };
  try {
    ReadData read = read_data_like(request, given, record.reading);
    read.request.on_notice = on_notice;
    if (!recognise_by_fingerprint(record, read) && !has_any(were_trained_on(record, read, all_of)))
      return std::nullopt;
    if (on_notice) std::ranges::for_each(notices, on_notice);
    return read;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void split_data(Data& data, const std::vector<bool>& is_training) {
  data.train = select_where(data.all, is_training, true);
  data.test = select_where(data.all, is_training, false);
  if (data.test->count() == 0) data.test.reset();
}

// As the usual part: evenly spaced over the images as sorted by class, of which each keeps one.
std::vector<bool> all_but_held_out(const ReadData& read, const std::vector<bool>& was_trained_on) {
  const Dataset& all = read.data.all;
  const std::vector<uint64_t> digests = image_digests(all, read.request);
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
  const int64_t count = std::ssize(candidates), wanted = std::min(read.data.test->count(), count);
  std::vector<bool> is_training(all.count(), true);
  for (int64_t i = 0; i < wanted; ++i)
    is_training[candidates[(2 * i + 1) * count / (2 * wanted)]] = false;
  return is_training;
}

void drop_trained_test_images(const TrainingRecord& record, ReadData& read) {
  std::optional<Dataset>& test = read.data.test;
  if (!test) return;
  const int64_t count = test->count();
  test = select_where(*test, were_trained_on(record, read, test_of), false);
  if (test->count() < count && read.request.on_notice) {
    read.request.on_notice(
        fmt::format("{} of the {} test images are also training images, so they are not scored",
                    count - test->count(), count));
  }
  if (test->count() == 0) test.reset();
}

}  // namespace

ReadData read_data_for(TrainingRecord& record, const DataRequest& request,
                       const DataReading& given) {
  const bool had_other_rules =
      !given.rules && record.reading.rules.value_or(request.rules) != request.rules;
  if (had_other_rules || !record.fingerprint.empty()) {
    if (std::optional<ReadData> own = read_own_data(record, request, given)) return *own;
  }
  return read_data_like(request, given, record.reading);
}

bool knows_every_image(const TrainingRecord& record) {
  return record.is_complete && record.fingerprint.empty();
}

std::vector<bool> were_trained_on(const TrainingRecord& record, const ReadData& read,
                                  const PartOfData& part) {
  const Dataset images = part(read.data);
  std::vector<bool> flags(images.count());
  const auto look_up = [&](const Dataset& seen) {
    const std::vector<uint64_t> digests = image_digests(seen, read.request);
    for (const TrainedImages& trained : record.images) {
      for (size_t i = 0; i < flags.size() && trained.shape == seen.shape; ++i)
        flags[i] = flags[i] || std::ranges::binary_search(trained.digests, digests.at(i));
    }
  };
  if (!record.images.empty()) look_up(images);
  for (const TrainedImages& trained : record.images) {
    if (trained.shape == images.shape && trained.range == read.request.range) continue;
    DataRequest request = read.request;
    request.height = trained.shape.height;
    request.width = trained.shape.width;
    request.channels = trained.shape.channels;
    request.range = trained.range;
    request.on_notice = nullptr;
    // Data that cannot be read in that way is not what was.
    if (peek_at_data(request)) look_up(part(load_data(request)));
  }
  return flags;
}

Dataset select_where(const Dataset& images, const std::vector<bool>& flags, bool wanted) {
  std::vector<int32_t> positions;
  for (int32_t i = 0; i < std::ssize(flags); ++i) {
    if (flags[i] == wanted) positions.push_back(i);
  }
  return images.select(positions);
}

void begin_training(TrainingRecord& record, ReadData& read) {
  Data& data = read.data;
  const bool chooses =
      !data.has_own_test && data.test && has_any(were_trained_on(record, read, test_of));
  if (chooses) split_data(data, all_but_held_out(read, were_trained_on(record, read, all_of)));
  record.chosen_held_out =
      chooses ? std::optional(data.all.count() - data.train.count()) : std::nullopt;
  record.reading = reading_of(read);
  read.request.range = record.reading.range.value_or("auto");  // the same pixels, by that name
  add_training_images(record, read);
  record.class_counts.assign(data.train.class_names.size(), 0);
  for (const int32_t label : data.train.labels) ++record.class_counts[label];
  if (!chooses) drop_trained_test_images(record, read);
}

void resume_training(const TrainingRecord& record, ReadData& read) {
  read.request.range = record.reading.range.value_or("auto");
  if (!record.chosen_held_out) return drop_trained_test_images(record, read);
  const std::vector<bool> flags = were_trained_on(record, read, all_of);
  // Data with other images keeps the usual split, and is refused by its fingerprint.
  if (std::ranges::count(flags, false) == *record.chosen_held_out) split_data(read.data, flags);
}

}  // namespace ddpm
