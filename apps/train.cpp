// ddpm train
#include "apps/train.h"

#include "engine/io/text.h"
#include "models/checkpoint/run_paths.h"

namespace ddpm::app {
namespace {

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

CLI::Option* add_flag_of(CLI::App& command, const TrainOption& option, Settings& settings) {
  const auto set = [&settings, &option](const auto& value) { settings[option.key] = value; };
  const std::string flag = "--" + option.key;
  switch (option.type) {
    case TrainOption::Type::flag:
      return command.add_flag_function(
          fmt::format("{},!--no-{}", flag, option.key), [set](int64_t on) { set(on > 0); },
          option.help);
    case TrainOption::Type::integer:
      return command.add_option_function<int64_t>(flag, set, option.help)
          ->transform(whole_number(std::llround(option.least),
                                   option.most < 0x1p63 ? std::llround(option.most) : INT64_MAX));
    case TrainOption::Type::number:
      return command.add_option_function<double>(flag, set, option.help);
    case TrainOption::Type::list:
      return command.add_option_function<std::string>(
          flag, [set](const std::string& text) { set(split_at_commas(text)); }, option.help);
    default:
      return command.add_option_function<std::string>(flag, set, option.help);
  }
}

}  // namespace

void add_train_flags(CLI::App& command, RunRequest& request) {
  for (const TrainOption& option : train_options()) {
    if (option.help.empty()) continue;
    CLI::Option* flag = add_flag_of(command, option, request.settings);
    if (!option.is_listed) flag->group("");
  }
  add_variant_flag(command, request.variants);
  command.add_option("--config", request.config,
                     "Read these options from a TOML file; flags override the file");
}

Json summary_json(const TrainingSummary& run) {
  return {{"step", run.step},
          {"loss", or_null(run.loss)},
          {"held_out_loss", or_null(run.held_out_loss)},
          {"fd", or_null(run.fd)},
          {"images_per_second", or_null(run.images_per_second)}};
}

Outcome run_training(const RunRequest& request, const Job& job, const TrainWatcher& watcher) {
  RunSetup setup = set_up_run(request, job);
  TrainerOptions& options = setup.options;
  options.on_notice = job.notice;
  options.on_activity = job.progress;
  options.on_progress = [&](const TrainingSummary& now) {
    job.progress({"training", now.step, options.steps, static_cast<double>(options.batch),
                  fmt::format("loss {:.4f}", now.loss.value_or(NAN)), /*is_in_a_run=*/true});
    if (watcher.on_progress) watcher.on_progress(now);
  };
  options.should_stop = watcher.should_stop;
  options.stop_on_signal = !watcher.should_stop;

  const TrainingSummary run = train(setup.model, setup.data, options, job.group);

  const std::string model = RunPaths{options.folder}.model();
  job.notice(run.finished ? fmt::format("the model is in {}", model)
                          : fmt::format("saved at step {}: go on with --resume", run.step));
  Json json = summary_json(run);
  json.update({{"finished", run.finished},
               {"parameters", setup.model.parameters().count()},
               {"model", model}});
  // As a shell reports a signal, so that a script can tell a stop from the end.
  return {json, "", run.signal != 0 && !run.finished ? 128 + run.signal : 0};
}

Action define_train(CLI::App& command) {
  const auto flags = std::make_shared<RunRequest>();
  add_train_flags(command, *flags);
  command.footer(
      "Example:\n  ddpm train --data photos --model small --size 32 --recipe fast --out run\n  "
      "ddpm train --out run --resume");
  return [flags](const Job& job) { return run_training(*flags, job, TrainWatcher()); };
}

}  // namespace ddpm::app
