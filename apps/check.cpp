// ddpm check
#include "models/checks/check.h"

#include "apps/command.h"
#include "kernels/core/build_info.h"
#include "models/architectures.h"
#include "models/diffusion/names.h"

namespace ddpm::app {
namespace {

void add_table(Outcome& outcome, const std::string& precision,
               const std::vector<Agreement>& table) {
  outcome.text +=
      fmt::format("\n{:<22}{:<14}{:>6}{:>10}{:>10}\n", precision, "", "times", "error", "limit");
  for (const Agreement& row : table) {
    outcome.json["checks"].push_back({{"precision", precision},
                                      {"name", row.name},
                                      {"variant", row.variant},
                                      {"times", row.comparisons},
                                      {"error", row.error},
                                      {"limit", row.limit},
                                      {"ok", row.passes()},
                                      {"note", row.note}});
    outcome.text += fmt::format("{:<22}{:<14}{:>6}{:>10.1e}{:>10.0e}  {}\n", row.name, row.variant,
                                row.comparisons, row.error, row.limit,
                                row.passes() ? "ok" : "FAILED " + row.note);
  }
}

Outcome report_check(const CheckRequest& request, const CheckResult& result) {
  const int failures = result.failures();
  Outcome outcome = {{{"ok", failures == 0},
                      {"failures", failures},
                      {"build", build_description()},
                      {"model", request.model},
                      {"batch", request.batch}},
                     build_description() + "\n\n",
                     failures == 0 ? 0 : 1};
  for (const auto& [name, value] : result.facts) {
    outcome.json[name] = value;
    outcome.text += fmt::format("{:<10}{}\n", name, value);
  }
  outcome.text += fmt::format("{:<10}{}, batch {}, seed {}\n", "model", request.model,
                              request.batch, request.seed);
  for (const auto& [precision, table] : result.tables) {
    add_table(outcome, kPrecisions.of(precision), table);
  }
  const size_t checks = outcome.json["checks"].size();
  outcome.text +=
      failures == 0
          ? fmt::format("\nAll {} checks hold.\n", checks)
          : fmt::format("\n{} of {} checks FAILED. Do not rely on this device's results.\n",
                        failures, checks);
  return outcome;
}

}  // namespace

Action define_check(CLI::App& command) {
  const auto request = std::make_shared<CheckRequest>();
  const auto device = std::make_shared<DeviceRequest>();
  command.add_option("--model", request->model,
                     preset_names() + ", a config.json or a model folder [tiny]");
  command.add_option("--batch", request->batch, "Images per step [8]")
      ->transform(whole_number(1, 1 << 20));
  add_device_flags(command, *device, request->seed);
  command.get_option("--precision")->description("fp32|tf32|bf16|fp16 [each that the device has]");
  command.footer("Example:\n  ddpm check --device cuda\n  ddpm check --model cifar10 --batch 4");
  return [request, device](const Job& job) {
    start_device(*device, job);
    request->every_precision = !device->precision;
    return report_check(*request, check_current_device(*request, job));
  };
}

}  // namespace ddpm::app
