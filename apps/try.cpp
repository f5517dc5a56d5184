// The command that scripts/try runs. Only a program that has registered variants has it.
#include "apps/bench_kernels.h"
#include "engine/io/text.h"
#include "models/checks/variant_trial.h"

namespace ddpm::app {
namespace {

// The word for each count, and the simulator's name of it.
constexpr std::pair<const char*, const char*> kCounts[] = {{"instructions", "thread_instructions"},
                                                           {"sectors", "global_sectors"},
                                                           {"requests", "global_requests"},
                                                           {"conflicts", "shared_conflicts"}};

struct TryFlags {
  TrialRequest request;
  DeviceRequest device;
  uint64_t seed = 0;
  std::map<std::string, double> limits;  // by the words of kCounts
};

void take_limit(const std::string& text, TryFlags& flags) {
  const std::string word = text.substr(0, text.find('='));
  double limit = 0;
  DDPM_REQUIRE(
      std::ranges::any_of(kCounts, [&](const auto& count) { return word == count.first; }) &&
          CLI::detail::lexical_cast(text.substr(std::min(word.size() + 1, text.size())), limit),
      "--at-most is \"{}\", but must be instructions, sectors, requests or conflicts, then = and a "
      "number",
      excerpt(text));
  flags.limits[word] = limit;
}

std::string counts_text(const std::vector<VariantTime>& rows) {
  std::string text, heading;
  for (const VariantTime& row : rows) {
    const std::string own = fmt::format(
        "\n{}{}\n", row.shapes.starts_with(row.kernel) ? "" : row.kernel + " on ", row.shapes);
    if (std::exchange(heading, own) != own) {
      text += own + fmt::format("{:<14}{:>9}", "variant", "error");
      for (const auto& [word, key] : kCounts) text += fmt::format("{:>14}", word);
      text += fmt::format("{:>14}\n", "instr./value");
    }
    LaunchCounters counts = row.counters;
    text += fmt::format("{:<14}{:>9.1e}", row.variant, row.error.value_or(0));
    if (counts["thread_instructions"] == 0) {
      text += "  (a library's call, which is not counted)";
    } else {
      for (const auto& [word, key] : kCounts) text += fmt::format("{:>14.0f}", counts[key]);
      if (row.values > 0)
        text += fmt::format("{:>14.1f}", counts["thread_instructions"] / row.values);
    }
    text += row.is_right ? "\n" : "  WRONG\n";
  }
  return text;
}

// Returns whether it is within them.
bool check_limits(const TryFlags& flags, const VariantTime& row, std::string& text) {
  bool is_within = true;
  for (const auto& [word, key] : kCounts) {
    if (!flags.limits.contains(word)) continue;
    DDPM_REQUIRE(!row.counters.empty(), "--at-most needs the simulator's counts: pass --simulate");
    const double count = LaunchCounters(row.counters)[key], limit = flags.limits.at(word);
    text += fmt::format("  {} {:.0f}: {} the limit of {:.0f}\n", word, count,
                        count <= limit ? "within" : "OVER", limit);
    is_within &= count <= limit;
  }
  return is_within;
}

Outcome report_trial(const TryFlags& flags, const TrialResult& result) {
  Outcome outcome;
  add_kernels(outcome, "model", result.rows, result.ceilings);
  if (!result.ceilings) outcome.text = counts_text(result.rows);
  outcome.text += "\n";
  for (const VariantTrial& trial : result.variants) {
    const auto& [kernel, variant] = trial.name;
    const char* reference = trial.has_float64 ? "float64" : "the CPU's plain variant";
    bool is_good = trial.failure.empty();
    outcome.text += is_good ? fmt::format("{}={} is right against {}, with an error of {:.1e}\n",
                                          kernel, variant, reference, trial.error)
                            : fmt::format("{}={} is WRONG: {}\n", kernel, variant, trial.failure);
    Json json = {{"kernel", kernel},
                 {"variant", variant},
                 {"reference", reference},
                 {"cases", trial.cases},
                 {"failure", trial.failure}};
    if (const auto& step = trial.step_milliseconds) {
      outcome.text +=
          fmt::format("  the step's kernels take {:.3f} ms with it, and {:.3f} ms as chosen\n",
                      (*step)[1], (*step)[0]);
      json.update({{"step_ms", (*step)[1]}, {"chosen_step_ms", (*step)[0]}});
    }
    for (const VariantTime& row : result.rows) {
      if (VariantName{row.kernel, row.variant} == trial.name)
        is_good &= check_limits(flags, row, outcome.text);
    }
    json["ok"] = is_good;
    outcome.json["variants"].push_back(json);
    if (!is_good) outcome.status = 1;
  }
  return outcome;
}

}  // namespace

Action define_try(CLI::App& command) {
  const auto flags = std::make_shared<TryFlags>();
  TrialRequest& request = flags->request;
  command.add_option(
      "--model", request.model,
      "The model whose step is measured [cifar10 on a GPU; a very small one on the simulator]");
  command
      .add_option("--batch", request.batch, "Images in a step [128 on a GPU; 1 on the simulator]")
      ->transform(whole_number(1, 1 << 20));
  command
      .add_option("--product", request.product,
                  "Measure only x[M,K] times the transpose of w[N,K], given as M,N,K")
      ->delimiter(',')
      ->transform(whole_number(1, 1 << 20));
  command
      .add_option_function<std::vector<std::string>>(
          "--at-most",
          [&own = *flags](const std::vector<std::string>& limits) {
            for (const std::string& limit : limits) take_limit(limit, own);
          },
          "Fail if a count is over a limit, such as sectors=9000")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_device_flags(command, flags->device, flags->seed);
  return [flags](const Job& job) {
    start_device(flags->device, job);
    flags->request.every_precision = !flags->device.precision;
    return report_trial(*flags, try_registered_variants(flags->request, job));
  };
}

}  // namespace ddpm::app
