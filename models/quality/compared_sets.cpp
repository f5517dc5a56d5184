#include "models/quality/compared_sets.h"

#include <algorithm>
#include <numeric>

#include "kernels/core/check.h"
#include "models/diffusion/launches.h"

namespace ddpm {

Dataset random_part(const Dataset& images, int64_t count, uint64_t seed) {
  if (count >= images.count()) return images;
  std::vector<int32_t> picked(count);
  for (int64_t i = 0; i < count; ++i)
    picked[i] = static_cast<int32_t>(shuffled_image(seed, i, images.count()));
  std::sort(picked.begin(), picked.end());
  return images.select(picked);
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
