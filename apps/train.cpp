// ddpm train
#include "apps/jobs/train.h"
#include "apps/command.h"

namespace ddpm::app {
namespace {

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

}  // namespace

void add_train_flags(CLI::App& command, TrainOptions& flags) {
  const auto add = [&]<class T>(const OptionInfo& info, std::optional<T>& field) {
    if (!info.is_flag()) return;
    if constexpr (std::is_same_v<T, bool>) {
      command.add_flag_function(
          fmt::format("--{0},!--no-{0}", info.name), [&field](int64_t on) { field = on > 0; },
          info.help);
    } else {
      CLI::Option* option = command.add_option(fmt::format("--{}", info.name), field, info.help);
      if (!std::is_same_v<T, int64_t>) return;
      option->transform(whole_number(std::llround(info.least),
                                     info.most < 0x1p63 ? std::llround(info.most) : INT64_MAX));
    }
  };
  each_option(add, flags);
  add_variant_flag(command, flags.device);
  command.add_option("--config", flags.config, "The same options from a TOML file; flags win");
}

Json summary_json(const TrainingSummary& run) {
  return {{"step", run.step},
          {"loss", or_null(run.loss)},
          {"held_out_loss", or_null(run.held_out_loss)},
          {"fd", or_null(run.fd)},
          {"images_per_second", or_null(run.images_per_second)}};
}

Outcome run_training(const TrainOptions& flags, const Job& job, const TrainWatcher& watcher) {
  const TrainOptions file = flags.config ? read_options(*flags.config) : TrainOptions();
  if (flags.recipe && file.recipe && flags.recipe != file.recipe && file.origin) {
    job.notice(
        fmt::format("--recipe sets only defaults, and {} spells out all those of the {} recipe: "
                    "remove the keys that should change",
                    *flags.config, *file.recipe));
  }
  const TrainOptions options = flags_over_file(flags, file);
  const auto [run, parameters, model] = train_unet(options, job, watcher);
  job.notice(run.finished ? fmt::format("the model is in {}", model.string())
                          : fmt::format("saved at step {}: go on with --resume", run.step));
  Json json = summary_json(run);
  json.update({{"finished", run.finished}, {"parameters", parameters}, {"model", model.string()}});
  // As a shell reports a signal, so that a script can tell a stop from the end.
  return {json, "", run.signal != 0 && !run.finished ? 128 + run.signal : 0};
}

Action define_train(CLI::App& command) {
  const auto flags = std::make_shared<TrainOptions>();
  add_train_flags(command, *flags);
  command.footer(
      "Example:\n  ddpm train --data photos --model small --size 32 --recipe fast --out run\n  "
      "ddpm train --out run --resume");
  return [flags](const Job& job) { return run_training(*flags, job, TrainWatcher()); };
}

}  // namespace ddpm::app
