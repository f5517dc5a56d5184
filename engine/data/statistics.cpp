#include "engine/data/statistics.h"

#include <algorithm>
#include <cmath>

namespace ddpm {
namespace {

// The sums count from the first value, so that a small spread around a large mean keeps its digits.
class Moments {
 public:
  void add(double value) {
    if (count_++ == 0) origin_ = least_ = greatest_ = value;
    sum_ += value - origin_;
    squares_ += (value - origin_) * (value - origin_);
    least_ = std::min(least_, value);
    greatest_ = std::max(greatest_, value);
  }

  Statistics statistics() const {
    const auto count = static_cast<double>(count_);
    const double offset = sum_ / count;
    return {origin_ + offset, std::sqrt(std::max(squares_ / count - offset * offset, 0.0)), least_,
            greatest_};
  }

 private:
  int64_t count_ = 0;
  double origin_ = 0, sum_ = 0, squares_ = 0, least_ = 0, greatest_ = 0;
};

}  // namespace

Units channel_statistics(const Dataset& images) {
  const Dataset stored = images.in_own_units();
  std::vector<Moments> channels(images.shape.channels);
  for (int64_t image = 0; image < stored.count(); ++image) {
    const std::vector<float> values = stored.floats(image, 1);
    for (size_t pixel = 0; pixel < values.size(); pixel += channels.size()) {
      for (size_t i = 0; i < channels.size(); ++i) channels[i].add(values[pixel + i]);
    }
  }
  Units units(channels.size());
  std::ranges::transform(channels, units.begin(), &Moments::statistics);
  return units;
}

Units column_statistics(const Dataset& images) {
  Units units = images.columns;
  for (size_t column = 0; column < units.size(); ++column) {
    Moments moments;
    for (size_t i = column; i < images.numbers.size(); i += units.size())
      moments.add(images.numbers[i]);
    units[column] = moments.statistics();
    units[column].name = images.columns[column].name;
    // A network heeds a plane sooner if it stands out from x_t, but many must not drown that.
    units[column].gain = std::max(4 / std::sqrt(static_cast<double>(units.size())), 1.0);
  }
  return units;
}

Images for_display(const Dataset& images) {
  Images shown = {images.shape, images.floats(0, images.count())};
  scale_for_display(shown.values, images.units);
  return shown;
}

}  // namespace ddpm
