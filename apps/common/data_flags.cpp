#include "apps/common/data_flags.h"

#include <charconv>

#include "engine/tensor.h"
#include "kernels/core/check.h"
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

Data load_data(const DataFlags& flags, ImageShape wanted, const Job& job) {
  DDPM_REQUIRE(flags.path, "--data is required");
  const ImageShape size = flags.size ? parse_size(*flags.size) : wanted;
  return load_data(
      DataRequest{.path = *flags.path,
                  .height = size.height,
                  .width = size.width,
                  .channels = static_cast<int>(flags.channels.value_or(wanted.channels)),
                  .layout = flags.layout.value_or("auto"),
                  .range = flags.range.value_or("auto"),
                  .threads = current_device()->threads,
                  .on_progress =
                      [&](int64_t done, int64_t total) {
                        job.progress({"reading", done, total, 1});
                      },
                  .on_notice = job.notice});
}

Dataset choose_split(const Data& data, const std::optional<std::string>& split) {
  const std::string name = split.value_or(data.test ? "test" : "train");
  if (name == "all") return data.all;
  if (name == "train") return data.train;
  DDPM_REQUIRE(name == "test", "--split is \"{}\": use all, train or test", name);
  DDPM_REQUIRE(data.test,
               "this data has no test split, and is too small to spare one: use --split train");
  return *data.test;
}

}  // namespace ddpm
