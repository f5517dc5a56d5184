#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/data/cache.h"
#include "engine/data/dataset.h"
#include "engine/data/fit.h"
#include "engine/data/pairs.h"
#include "engine/data/statistics.h"
#include "engine/data/value_range.h"
#include "engine/io/config_reader.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// One image in 20, at most 1,000, evenly spaced over the images as sorted by class. So each class
// gives its share, and no seed is involved.
std::vector<bool> choose_held_out(const Dataset& all) {
  constexpr int64_t fewest_images = 100, share = 20, most_held_out = 1000;
  const int64_t count = all.count();
  std::vector<bool> held(count);
  if (count < fewest_images) return held;
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> class_sizes(all.class_names.size());
  for (const int32_t label : all.labels) ++class_sizes[label];
  if (!all.labels.empty()) {
    std::stable_sort(order.begin(), order.end(),
                     [&](int32_t a, int32_t b) { return all.labels[a] < all.labels[b]; });
  }
  const int64_t wanted = std::min(count / share, most_held_out);
  for (int64_t i = 0; i < wanted; ++i) {
    const int32_t image = order[(2 * i + 1) * count / (2 * wanted)];
    held[image] = all.labels.empty() || class_sizes[all.labels[image]] > 1;
  }
  return held;
}

// `all` without the test images that the catalogue leaves out.
Dataset without_left_out(Dataset all, Catalogue& catalogue) {
  const int64_t left_out = std::count(all.labels.begin(), all.labels.end(), -1);
  if (left_out == 0) return all;
  std::vector<int32_t> kept;
  for (int32_t i = 0; i < all.count(); ++i) {
    if (all.labels[i] >= 0) kept.push_back(i);
  }
  catalogue.test_count -= left_out;
  return all.select(kept);
}

void check_data_request(const DataRequest& request) {
  DDPM_REQUIRE(!request.path.empty(), "no data was named; pass {}", option_name("data", "PATH"));
  DDPM_REQUIRE(request.layout == "auto" || request.layout == "nhwc" || request.layout == "nchw",
               "{} takes auto, nhwc or nchw, not \"{}\"",
               option_name(request.option_prefix + "layout"), excerpt(request.layout));
  DDPM_REQUIRE(request.channels >= 0, "{} must be positive, not {}",
               option_name(channels_option(request)), request.channels);
  DDPM_REQUIRE(request.columns.size() <= max_columns, "{} names {} columns, and the limit is {}",
               option_name("condition_columns"), request.columns.size(), max_columns);
  for (const std::string& name : request.columns) {
    DDPM_REQUIRE(!name.empty() && std::ranges::count(request.columns, name) == 1,
                 "{} must name each column once, and has \"{}\"", option_name("condition_columns"),
                 excerpt(name));
  }
  DDPM_REQUIRE(request.rules >= 1 && request.rules <= newest_data_rules, "{} takes 1 to {}, not {}",
               option_name("data_rules"), newest_data_rules, request.rules);
  parse_range(request);
  fitted_shape({1, 1, std::max(request.channels, 1)}, request, shown(request.path));
}

// Returns every image that the source gives, and leaves the rest of what it found in `catalogue`.
Dataset decode_data(const DataRequest& request, Catalogue& catalogue) {
  check_data_request(request);
  const auto announce = [&](const std::vector<std::string>& notices) {
    if (request.on_notice) std::for_each(notices.begin(), notices.end(), request.on_notice);
  };
  const Source source = find_source(request);
  DecodedData decoded = load_through_cache(source, request);
  catalogue = std::move(decoded.catalogue);
  announce(source.notices);
  announce(catalogue.notices);
  if (!catalogue.why_no_labels.empty() && request.columns.empty()) {
    announce({"the data has no labels, because " + catalogue.why_no_labels});
  }

  Dataset all(decoded.shape, decoded.type, decoded.pixels);
  if (!request.is_flat) {
    all.labels = std::move(catalogue.labels);
    all.class_names = std::move(catalogue.class_names);
    all.why_no_labels = catalogue.why_no_labels;
  }
  all.numbers = std::move(catalogue.numbers);
  for (const std::string& name : request.columns) all.columns.push_back({.name = name});
  DDPM_REQUIRE(all.numbers.size() == all.count() * all.columns.size(),
               "the column \"{}\" must come from a metadata file beside images, or from an .npz, "
               "and {} is neither",
               excerpt(request.columns.at(0)), shown(request.path));
  const auto remembered = std::make_shared<DataRequest>(request);
  remembered->on_progress = nullptr;
  remembered->on_notice = remembered->on_repair = nullptr;
  remembered->condition = nullptr;  // the condition remembers its own
  all.request = remembered;
  return all;
}

Dataset paired_condition(const PairedSet& data, ImageShape shape) {
  DataRequest request = *data.request.condition;
  request.height = shape.height;
  request.width = shape.width;
  request.is_flat = true;
  Catalogue catalogue;
  const Dataset images = decode_data(request, catalogue);
  return images.select(find_partners(data, {request, catalogue.originals, images.count()}));
}

bool is_fill_value(double value) {
  const auto is_near = [&](double fill) { return std::abs(std::abs(value) / fill - 1) <= 1e-6; };
  return is_near(9.96921e36) || is_near(1e20) || value == -9999;
}

// One value that stands for "missing" would set the deviation, and flatten all the others.
Units checked_statistics(const Dataset& train, const OnNotice& on_notice) {
  constexpr double most_deviations = 50;
  Units units = channel_statistics(train);
  for (size_t i = 0; i < units.size(); ++i) {
    const Statistics& own = units[i];
    // Both ends, since the mean lies nearer to the fill value where most of a field is missing.
    for (const double extreme : {own.least, own.greatest}) {
      const std::string found = fmt::format("channel {} of {} has the value {:.6g}", i,
                                            shown(train.request->path), extreme);
      DDPM_REQUIRE(!is_fill_value(extreme),
                   "{}, which is a fill value for missing data; replace it", found);
      if (std::abs(extreme - own.mean) <= most_deviations * own.deviation || !on_notice) continue;
      on_notice(fmt::format(
          "warning: {}, far from the rest; if it stands for missing data, replace it", found));
    }
  }
  return units;
}

// Only the training images have a say in the units.
void measure_units(Dataset& all, const Dataset& train, const OnNotice& on_notice) {
  if (all.request->range == standard_range) all.units = checked_statistics(train, on_notice);
  all.columns = column_statistics(train);
  if (!all.condition) return;
  Dataset condition = *all.condition;
  if (condition.request->range == standard_range)
    condition.units = checked_statistics(*train.condition, on_notice);
  all.condition = std::make_shared<Dataset>(std::move(condition));
}

}  // namespace

Data load_data(const DataRequest& request) {
  Catalogue catalogue;
  Dataset all = decode_data(request, catalogue);
  if (request.condition) {
    all.condition = std::make_shared<Dataset>(
        paired_condition({request, catalogue.originals, all.count()}, all.shape));
  }
  for (const Original& original : catalogue.originals) {
    if (request.is_flat && !original.name.empty()) all.names.push_back(original.name);
  }

  Data data;
  data.all = without_left_out(std::move(all), catalogue);
  data.has_own_test = catalogue.test_count > 0;
  const int64_t count = data.all.count();
  std::vector<bool> is_test =
      catalogue.test_count > 0 ? std::vector<bool>(count) : choose_held_out(data.all);
  std::fill(is_test.end() - catalogue.test_count, is_test.end(), true);
  std::vector<int32_t> train, test;
  for (int32_t i = 0; i < count; ++i) (is_test[i] ? test : train).push_back(i);
  measure_units(data.all, data.all.select(train), request.on_notice);
  data.train = data.all.select(train);
  if (!test.empty()) data.test = data.all.select(test);
  return data;
}

}  // namespace ddpm
