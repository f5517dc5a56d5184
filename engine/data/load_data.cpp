#include <algorithm>
#include <numeric>

#include "engine/data/cache.h"
#include "engine/data/dataset.h"
#include "engine/data/fit.h"
#include "engine/data/value_range.h"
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

// Without the test images that the catalogue leaves out.
Dataset dataset_of(DecodedData& decoded) {
  Catalogue& catalogue = decoded.catalogue;
  Dataset all(decoded.shape, decoded.type, decoded.pixels);
  all.labels = std::move(catalogue.labels);
  all.class_names = std::move(catalogue.class_names);
  all.why_no_labels = catalogue.why_no_labels;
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
  DDPM_REQUIRE(request.channels >= 0, "{} must be positive, not {}", option_name("channels"),
               request.channels);
  DDPM_REQUIRE(request.rules >= 1 && request.rules <= newest_data_rules, "{} takes 1 to {}, not {}",
               option_name("data_rules"), newest_data_rules, request.rules);
  parse_range(request);
  fitted_shape({1, 1, std::max(request.channels, 1)}, request, shown(request.path));
}

}  // namespace

Data load_data(const DataRequest& request) {
  check_data_request(request);
  const auto announce = [&](const std::vector<std::string>& notices) {
    if (request.on_notice) std::for_each(notices.begin(), notices.end(), request.on_notice);
  };
  const Source source = find_source(request);
  DecodedData decoded = load_through_cache(source, request);
  const Catalogue& catalogue = decoded.catalogue;
  announce(source.notices);
  announce(catalogue.notices);
  if (!catalogue.why_no_labels.empty()) {
    announce({"the data has no labels, because " + catalogue.why_no_labels});
  }

  Data data;
  data.all = dataset_of(decoded);
  const auto remembered = std::make_shared<DataRequest>(request);
  remembered->on_progress = nullptr;
  remembered->on_notice = remembered->on_repair = nullptr;
  data.all.request = remembered;
  data.has_own_test = catalogue.test_count > 0;
  const int64_t count = data.all.count();
  std::vector<bool> is_test =
      catalogue.test_count > 0 ? std::vector<bool>(count) : choose_held_out(data.all);
  std::fill(is_test.end() - catalogue.test_count, is_test.end(), true);
  std::vector<int32_t> train, test;
  for (int32_t i = 0; i < count; ++i) (is_test[i] ? test : train).push_back(i);
  data.train = data.all.select(train);
  if (!test.empty()) data.test = data.all.select(test);
  return data;
}

}  // namespace ddpm
