// ddpm data
#include <algorithm>

#include "apps/command.h"
#include "apps/overwrites.h"
#include "engine/data/statistics.h"
#include "engine/io/images.h"
#include "engine/io/text.h"
#include "kernels/core/random.h"
#include "models/conditions.h"
#include "models/data/subsets.h"

namespace ddpm::app {
namespace {

struct DataInspection {
  DataSource data;
  DeviceRequest device;
  uint64_t seed = 0;
  std::optional<int64_t> count;
  std::string split = "all";
  std::optional<std::string> pick, out;
  // Write each image as one path x0, …, x_T of the forward process, at eleven moments.
  bool noised = false;
  std::string schedule = "linear";
  ScheduleOptions betas;
};

constexpr int kMoments = 11;

// Each moment follows from the one before by a single long step.
void write_forward_path(const Schedule& schedule, std::vector<float> x, const Units& units,
                        Random random, ImageWriter& writer) {
  const auto write = [&](std::vector<float> image) {
    restore_units(image, units);
    writer.append(image);
  };
  write(x);
  std::vector<float> noise(x.size());
  int earlier = -1;
  for (int moment = 1; moment < kMoments; ++moment) {
    const int t = moment * schedule.timesteps() / (kMoments - 1) - 1;
    const double beta = schedule.beta(t, std::exchange(earlier, t));
    random.step = moment;
    random.fill_normal(noise);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] = std::sqrt(1 - beta) * x[i] + std::sqrt(beta) * noise[i];
    write(x);
  }
}

// Returns the images that were asked for.
Dataset inspect_data(const DataInspection& request, const Job& job) {
  DDPM_REQUIRE(request.out || !request.noised, "--noised needs --out");
  ScheduleOptions betas = request.betas;
  betas.kind = kSchedules.parse(request.schedule, "--schedule");
  const Schedule schedule(betas);
  if (request.noised) warn_of_schedule(schedule, job.notice);
  set_current_device(open_device(
      {.name = "cpu", .threads = static_cast<int>(request.device.threads.value_or(0))}));
  Outputs outputs;
  outputs.add("--out", request.out);
  outputs.spare_data(request.data);
  const bool is_grid = request.out && Path(*request.out).extension() == ".png";
  const auto pick = [&](const Dataset& from, int64_t count) {
    if (is_grid && !request.pick && count < from.count()) return from_each_class(from, count);
    return pick_images(from, count, request.pick.value_or("first"), request.seed, job);
  };
  Dataset images = pick(choose_split(read_data(request.data, job), request.split),
                        request.count.value_or(INT32_MAX));
  if (!request.out || job.group.rank() != 0) return images;

  const int64_t usual = request.noised || (is_grid && images.condition) ? 8
                        : is_grid                                       ? 64
                                                                        : images.count();
  const Dataset drawn = pick(images, request.count.value_or(usual));
  const int64_t count = drawn.count();
  if (drawn.condition && is_grid && !request.noised) {
    write_atomically(*request.out,
                     encode_png(side_by_side({for_display(*drawn.condition), for_display(drawn)})));
    return images;
  }
  const auto writer =
      open_image_writer(*request.out, images.shape, count * (request.noised ? kMoments : 1),
                        request.noised ? kMoments : 0, {.units = images.units});
  const Dataset stored = drawn.in_own_units();
  for (uint32_t i = 0; i < count; ++i) {
    if (request.noised) {
      write_forward_path(schedule, drawn.floats(i, 1), drawn.units, {request.seed, 0, 0, i},
                         *writer);
    } else {
      writer->append(stored.floats(i, 1));
    }
  }
  writer->finish();
  return images;
}

}  // namespace

Action define_data(CLI::App& command) {
  const auto request = std::make_shared<DataInspection>();
  DataInspection& r = *request;
  add_data_flags(command, r.data);
  command
      .add_option("--channels", r.data.channels,
                  "Convert images to this many channels [as the data]")
      ->transform(whole_number(1, 16384));
  command
      .add_option("--condition-channels", r.data.condition.channels, help_of("condition-channels"))
      ->transform(whole_number(1, 16384));
  command.add_option("--split", r.split, "all|train|test [all]");
  command.add_option("--count", r.count, "Use only this many images [all; 64 in a grid]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option(
      "--pick", r.pick,
      "Which images --count selects: first|even|random [first; in a grid, some of each class]");
  command.add_option("--out", r.out,
                     "x.png (a grid), x.npy (float32 [N,C,H,W] in [-1, 1]), x.npz or dir/");
  CLI::Option* noised =
      command.add_flag("--noised", r.noised, "Show the forward process, one row for each image");
  command.add_option("--schedule", r.schedule, kSchedules.list() + " [linear]")->needs(noised);
  command.add_option("--timesteps", r.betas.timesteps, "Timesteps of the schedule [1000]")
      ->needs(noised);
  command.add_option("--beta-start", r.betas.beta_start, "The schedule's first beta [0.0001]")
      ->needs(noised);
  command.add_option("--beta-end", r.betas.beta_end, "The schedule's last beta [0.02]")
      ->needs(noised);
  command.add_flag("--zero-snr", r.betas.zero_snr, "Rescale the schedule to end in pure noise")
      ->needs(noised);
  add_device_flags(command, r.device, r.seed);
  command.footer("Example:\n  ddpm data --data photos --size 64 --out seen.png");

  return [request](const Job& job) {
    const Dataset images = inspect_data(*request, job);
    const auto [height, width, channels] = images.shape;
    std::string text = fmt::format(
        "count {}\nchannels {}\nheight {}\nwidth {}\ntype {}\nclasses {}\n", images.count(),
        channels, height, width, name_of(images.type), images.class_names.size());
    for (size_t i = 0; i < images.class_names.size(); ++i) {
      text += fmt::format("  {} {}\n", i, printable(images.class_names[i]));
    }
    Json json = {{"count", images.count()},
                 {"channels", channels},
                 {"height", height},
                 {"width", width},
                 {"type", name_of(images.type)},
                 {"classes", images.class_names.size()},
                 {"class_names", images.class_names}};
    const auto tell = [&](const char* key, const Units& units) {
      if (units.empty()) return;
      json[key] = units_json(units);
      text += fmt::format("{}\n", key);
      for (size_t i = 0; i < units.size(); ++i) {
        const auto& [mean, deviation, least, greatest, name, gain] = units[i];
        text += fmt::format("  {}: mean {:.7g}, deviation {:.4g}, from {:.7g} to {:.7g}\n",
                            name.empty() ? std::to_string(i) : printable(name), mean, deviation,
                            least, greatest);
      }
    };
    tell("units", images.units);
    tell("columns", images.columns);
    if (const auto& condition = images.condition) {
      json["condition_channels"] = condition->shape.channels;
      text += fmt::format("condition_channels {}\n", condition->shape.channels);
      tell("condition_units", condition->units);
    }
    return Outcome{json, text};
  };
}

}  // namespace ddpm::app
