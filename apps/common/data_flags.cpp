#include "apps/common/data_flags.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <set>

#include "engine/tensor.h"
#include "kernels/core/check.h"
#include "models/diffusion/launches.h"
#include "models/unet/config_json.h"

namespace ddpm {

ImageShape parse_size(const std::string& text) {
  const auto side = [&](std::string_view digits) {
    int value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    DDPM_REQUIRE(error == std::errc() && end == digits.end() && value >= 1 && value <= kMostWidth,
                 "--size is \"{}\", but must be N or HxW, with sides from 1 to {}", text,
                 kMostWidth);
    return value;
  };
  const size_t cross = text.find_first_of("xX");
  if (cross == std::string::npos) return {side(text), side(text)};
  return {side(text.substr(0, cross)), side(text.substr(cross + 1))};
}

DataRequest data_request(const DataFlags& flags, ImageShape wanted) {
  DDPM_REQUIRE(flags.path, "--data is required");
  const ImageShape size = flags.size ? parse_size(*flags.size) : wanted;
  DataRequest request = {.path = *flags.path,
                         .height = size.height,
                         .width = size.width,
                         .channels = static_cast<int>(flags.channels.value_or(wanted.channels)),
                         .layout = flags.layout.value_or("auto"),
                         .range = flags.range.value_or("auto"),
                         .label_column = flags.label_column.value_or(""),
                         .leave_out = flags.leave_out,
                         .use_cache = flags.use_cache,
                         .option_prefix = "data_"};
  if (flags.rules) request.rules = static_cast<int>(*flags.rules);
  return request;
}

Data load_data(const DataFlags& flags, ImageShape wanted, const Job& job) {
  DataRequest request = data_request(flags, wanted);
  request.threads = current_device()->threads;
  request.on_progress = [&](int64_t done, int64_t total) {
    job.progress({"reading", done, total, 1});
  };
  request.on_notice = request.on_repair = job.notice;
  return load_data(request);
}

Dataset choose_split(const Data& data, const std::string& name) {
  if (name == "all") return data.all;
  if (name == "train") return data.train;
  DDPM_REQUIRE(name == "test", "--split is \"{}\": use all, train or test", name);
  DDPM_REQUIRE(data.test,
               "this data has no test split, and is too small to spare one: use --split train");
  return *data.test;
}

Dataset pick_images(const Dataset& images, int64_t count, const std::string& pick, uint64_t seed,
                    const Job& job) {
  DDPM_REQUIRE(pick == "first" || pick == "even" || pick == "random",
               "--pick is \"{}\": use first, even or random", pick);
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
        "these {} images hold only {} of the {} classes{}", count, classes_in(part),
        classes_in(images),
        pick == "first" ? "; --pick even or --pick random takes them from all over" : ""));
  }
  return part;
}

}  // namespace ddpm
