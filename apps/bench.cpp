// ddpm bench
#include "apps/bench_kernels.h"
#include "models/architectures.h"
#include "models/checks/benchmark.h"
#include "models/diffusion/names.h"

namespace ddpm::app {
namespace {

void add_figures(Outcome& outcome, const nlohmann::ordered_json& figures) {
  for (const auto& figure : figures.items()) {
    const auto& value = figure.value();
    outcome.json[figure.key()] = value;
    outcome.text += fmt::format("{:<14}{}\n", figure.key(),
                                value.is_number_float() ? fmt::format("{:.4g}", value.get<double>())
                                : value.is_string()     ? value.get<std::string>()
                                                        : value.dump());
  }
}

void add_profile(Outcome& outcome, const std::vector<KernelTotal>& profile) {
  outcome.text +=
      fmt::format("\n{:<22}{:>9}{:>10}{:>9}{:>9}\n", "kernel", "launches", "ms", "GB/s", "TFLOP/s");
  for (const auto& [name, launches, ms, flops, bytes, counters] : profile) {
    outcome.json["profile"].push_back(
        {{"kernel", name}, {"launches", launches}, {"ms", ms}, {"flops", flops}, {"bytes", bytes}});
    if (!counters.empty()) outcome.json["profile"].back()["counters"] = counters;
    outcome.text += fmt::format("{:<22}{:>9}{:>10.3f}{:>9.1f}{:>9.3f}\n", name, launches, ms,
                                bytes / ms / 1e6, flops / ms / 1e9);
  }
}

Outcome report(const BenchResult& result, bool list) {
  const PlanFigures& plan = result.plan;
  Outcome outcome = {{}, list ? plan.listing + "\n" : ""};
  if (list) outcome.json["listing"] = plan.listing;
  add_figures(outcome, {{"device", result.device},
                        {"precision", result.precision},
                        {"batch", plan.batch},
                        {"parameters", plan.parameters},
                        {"launches", plan.launches},
                        {"flops", plan.flops},
                        {"bytes_moved", plan.bytes_moved},
                        {"arena_bytes", plan.arena_bytes},
                        {"total_bytes", plan.total_bytes}});
  if (plan.floor_milliseconds > 0) add_figures(outcome, {{"floor_ms", plan.floor_milliseconds}});
  if (const auto& step = result.step) {
    add_figures(outcome, {{"ms", step->milliseconds},
                          {"spread_ms", step->spread_milliseconds},
                          {"first_step_s", step->first_step_seconds},
                          {"gib", static_cast<double>(step->peak_bytes) / (1 << 30)},
                          {"tflops", plan.flops / step->milliseconds / 1e9}});
    if (!step->profile.empty()) add_profile(outcome, step->profile);
  }
  if (const auto& kernels = result.kernels) {
    if (const auto& ceilings = kernels->ceilings) {
      add_figures(outcome, {{"copy_gbps", ceilings->bytes_per_second / 1e9},
                            {"peak_tflops", ceilings->flops_per_second / 1e12}});
    }
    add_kernels(outcome, "model", kernels->in_model, kernels->ceilings);
    add_kernels(outcome, "large", kernels->beyond_cache, kernels->ceilings);
  }
  return outcome;
}

}  // namespace

Action define_bench(CLI::App& command) {
  struct Flags {
    BenchRequest request;
    std::string workload;
    bool list = false;
  };
  static constexpr Names<Workload, 4> kWorkloads = {{"train", "sample", "decode", "kernels"}};
  const auto flags = std::make_shared<Flags>();
  BenchRequest& r = flags->request;
  command.add_option("workload", flags->workload, kWorkloads.list())->required();
  command.add_option(
      "--model", r.model,
      preset_names() + ", a config.json or a model folder [cifar10]; for decode, an autoencoder");
  command.add_option("--batch", r.batch, "Images per step [the preset's; 1 for decode]")
      ->transform(whole_number(1, 1 << 20));
  command.add_option("--recipe", r.recipe,
                     "paper|fast: the recipe whose training step is timed [paper]");
  add_size_flag(command, r.size);
  command.add_option("--channels", r.channels, "Channels of the images [the model's]")
      ->transform(whole_number(1, 16384));
  command.add_option("--runs", r.runs, "Number of timed runs; the median is reported [5]")
      ->transform(whole_number(1, 100));
  command.add_option("--steps", r.steps, "Steps in each run [20, or two seconds' worth]")
      ->transform(whole_number(1, 1 << 20));
  command
      .add_option("--large", r.large_millions,
                  "Millions of values in the kernels' large inputs [256; 32 on the CPU]")
      ->transform(whole_number(1, 1024));
  CLI::Option* profile = command.add_flag("--profile", r.profile, "List the time by kernel");
  command
      .add_flag("--plan", r.plan_only,
                "Plan the program without running it: for a GPU, unless --device cpu")
      ->excludes(profile);
  command.add_flag("--list", flags->list, "List every launch, with its shapes and memory");
  command
      .add_option("--kernel", r.filter.kernels,
                  "For bench kernels: time only this kernel, such as conv [all]")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  command.add_option("--shape", r.filter.shapes,
                     "For bench kernels: time only shapes that contain this text [all]");
  command.add_flag("!--no-overlap", r.overlap, "Keep weight gradients on the main stream");
  add_device_flags(command, r.device, r.seed);
  command.footer(
      "Example:\n  ddpm bench train --model cifar10 --batch 128 --profile\n  ddpm bench sample "
      "--plan --list\n  ddpm bench kernels --kernel conv_forward --shape 32x32");

  return [flags](const Job& job) {
    flags->request.workload = kWorkloads.parse(flags->workload, "the workload");
    return report(benchmark(flags->request, job), flags->list);
  };
}

}  // namespace ddpm::app
