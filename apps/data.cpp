// ddpm data
#include "apps/command.h"
#include "apps/jobs/inspect_data.h"
#include "engine/io/text.h"
#include "models/diffusion/names.h"

namespace ddpm::app {

Action define_data(CLI::App& command) {
  const auto request = std::make_shared<DataInspection>();
  DataInspection& r = *request;
  add_data_flags(command, r.data);
  command
      .add_option("--channels", r.data.channels,
                  "Convert images to this many channels [as the data]")
      ->transform(whole_number(1, 16384));
  command.add_option("--split", r.split, "all|train|test [all]");
  command.add_option("--count", r.count, "Only so many images [all; 64 in a grid]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option(
      "--pick", r.pick,
      "Which images --count takes: first|even|random [first; in a grid, some of each class]");
  command.add_option("--out", r.out,
                     "x.png (a grid), x.npy (float32 [N,C,H,W] in [-1, 1]), x.npz or dir/");
  CLI::Option* noised =
      command.add_flag("--noised", r.noised, "Draw the forward process, a row for each image");
  command.add_option("--schedule", r.schedule, kSchedules.list() + " [linear]")->needs(noised);
  command.add_option("--timesteps", r.betas.timesteps, "Its length [1000]")->needs(noised);
  command.add_option("--beta-start", r.betas.beta_start, "Its first beta [0.0001]")->needs(noised);
  command.add_option("--beta-end", r.betas.beta_end, "Its last beta [0.02]")->needs(noised);
  command.add_flag("--zero-snr", r.betas.zero_snr, "Rescale it to end in pure noise")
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
    return Outcome{{{"count", images.count()},
                    {"channels", channels},
                    {"height", height},
                    {"width", width},
                    {"type", name_of(images.type)},
                    {"classes", images.class_names.size()},
                    {"class_names", images.class_names}},
                   text};
  };
}

}  // namespace ddpm::app
