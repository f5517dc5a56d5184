#include "models/jobs/job.h"

#include <algorithm>
#include <charconv>

#include "engine/program/memory_fit.h"
#include "engine/program/wishes.h"
#include "kernels/core/libraries.h"
#include "models/names.h"
#include "models/unet/config_json.h"

namespace ddpm {

void start_device(const DeviceFlags& flags, const Job& job, bool starts_a_run) {
  DeviceOptions options = {.name = flags.device.value_or("auto"),
                           .threads = static_cast<int>(flags.threads.value_or(0)),
                           .local_rank = job.group.local_rank()};
  if (flags.precision) options.precision = kPrecisions.parse(*flags.precision, "--precision");
  const auto device = open_device(options);
  if (starts_a_run && !flags.precision && device->is_cuda() && device->capability < 80) {
    device->precision = Precision::fp16;
  }
  device->tuning.variants = flags.variants;
  // Ranks that outnumber their cores would otherwise spin against each other.
  if (!flags.threads) device->threads = std::max(device->threads / job.group.local_size(), 1);
  set_current_device(device);
  job.group.attach(*device);
  job.notice(fmt::format("device: {}, {}{}", device->name(), kPrecisions.of(device->precision),
                         job.group.size() > 1 ? fmt::format(", {} ranks", job.group.size()) : ""));
}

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

void warn_of_schedule(const Schedule& schedule, const Job& job) {
  if (schedule.reaches_noise()) return;
  job.notice(fmt::format(
      "warning: this schedule does not reach noise (the last alpha_bar is {:.4f}), so samples will "
      "be poor: it needs more timesteps, a larger last beta, or the cosine schedule",
      schedule.alpha_bar(schedule.timesteps() - 1)));
}

size_t memory_for_rank(const Job& job) {
  return usable_bytes() / (current_device()->is_cuda() ? 1 : job.group.local_size());
}

int fitting_batch(std::optional<int64_t> given, int64_t usual, const Job& job,
                  const std::function<void(int)>& build) {
  const int wanted = static_cast<int>(given.value_or(usual));
  const size_t available = memory_for_rank(job);
  const auto fitting =
      static_cast<int>(-job.group.maximum(-largest_fitting_batch(wanted, available, build)));
  DDPM_REQUIRE(fitting > 0, "even one image at a time {}: use a smaller model or --size",
               describe_shortage(available, [&] { build(1); }));
  DDPM_REQUIRE(!given || fitting == wanted, "a batch of {} {}: use --batch {} or less", wanted,
               describe_shortage(available, [&] { build(wanted); }), fitting);
  check_wishes([&] { build(fitting); });
  return fitting;
}

void plan_as_rank_zero(const Job& job, const std::function<void()>& plan) {
  Libraries& libraries = current_device()->libraries();
  if (job.group.rank() == 0) plan();
  const std::string choices = job.group.broadcast(to_text(libraries.choices()));
  if (job.group.rank() == 0) return;
  libraries.prefer(parse_json(choices, "rank 0's plans").get<PlanChoices>());
  plan();
}

}  // namespace ddpm
