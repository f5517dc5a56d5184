#include "models/data/subsets.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "kernels/core/option_name.h"
#include "models/diffusion/launches.h"

namespace ddpm {

Dataset choose_split(const Data& data, const std::string& name) {
  if (name == "all") return data.all;
  if (name == "train") return data.train;
  DDPM_REQUIRE_OPTIONS(name == "test", "`split` is \"{}\": use all, train or test", name);
  DDPM_REQUIRE_OPTIONS(
      data.test, "this data has no test split, and is too small to spare one: use `split = train`");
  return *data.test;
}

Dataset pick_images(const Dataset& images, int64_t count, const std::string& pick, uint64_t seed,
                    const Job& job) {
  DDPM_REQUIRE_OPTIONS(pick == "first" || pick == "even" || pick == "random",
                       "`pick` is \"{}\": use first, even or random", pick);
  const int64_t all = images.count();
  if (count >= all) return images;
  std::vector<int32_t> order(all), picked(count);
  std::iota(order.begin(), order.end(), 0);
  if (pick == "even" && !images.labels.empty()) {
    std::stable_sort(order.begin(), order.end(),
                     [&](int32_t a, int32_t b) { return images.labels[a] < images.labels[b]; });
  }
  for (int64_t i = 0; i < count; ++i) {
    picked[i] = order[pick == "first"  ? i
                      : pick == "even" ? (2 * i + 1) * all / (2 * count)
                                       : shuffled_image(seed, i, all)];
  }
  std::sort(picked.begin(), picked.end());
  Dataset part = images.select(picked);
  const auto classes_in = [](const Dataset& set) {
    return std::set(set.labels.begin(), set.labels.end()).size();
  };
  if (classes_in(part) < classes_in(images)) {
    job.notice(fmt::format(
        "these {} images cover only {} of the {} classes{}", count, classes_in(part),
        classes_in(images),
        pick == "first"
            ? spell_options("; `pick = even` or `pick = random` selects them from the whole set")
            : ""));
  }
  return part;
}

Dataset from_each_class(const Dataset& images, int64_t count) {
  std::vector<std::vector<int32_t>> rounds(1);
  std::vector<size_t> given(images.class_names.size());
  for (int32_t i = 0; i < images.count(); ++i) {
    const size_t round = images.labels.empty() ? 0 : given[images.labels[i]]++;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(i);
  }
  std::vector<int32_t> picked;
  for (const std::vector<int32_t>& round : rounds) {
    const int64_t taken = std::min(std::ssize(round), count - std::ssize(picked));
    for (int64_t i = 0; i < taken; ++i) picked.push_back(round[i * std::ssize(round) / taken]);
  }
  std::sort(picked.begin(), picked.end());
  return images.select(picked);
}

Dataset select_where(const Dataset& images, const std::vector<bool>& flags, bool wanted) {
  std::vector<int32_t> positions;
  for (int32_t i = 0; i < std::ssize(flags); ++i) {
    if (flags[i] == wanted) positions.push_back(i);
  }
  return images.select(positions);
}

std::vector<int64_t> label_counts(const Dataset& images, int classes) {
  std::vector<int64_t> counts(classes);
  for (const int32_t label : images.labels) ++counts.at(label);
  return counts;
}

std::vector<int32_t> labels_in_shares(const std::vector<int64_t>& counts, int64_t count) {
  std::vector<int64_t> ends(counts.size());
  std::partial_sum(counts.begin(), counts.end(), ends.begin());
  DDPM_REQUIRE(!ends.empty() && ends.back() > 0, "there are no labels to take shares of");
  const double stride = static_cast<double>(ends.back()) / static_cast<double>(count);
  std::vector<int32_t> labels(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto place = static_cast<int64_t>((static_cast<double>(i) + 0.5) * stride);
    labels[i] = static_cast<int32_t>(std::ranges::upper_bound(ends, place) - ends.begin());
  }
  return labels;
}

}  // namespace ddpm
