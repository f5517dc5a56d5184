#include "apps/bench_kernels.h"

namespace ddpm::app {
namespace {

struct Column {
  const char *key, *title;
  double factor;  // from the key's unit to the title's
  int digits;
};
constexpr Column kTimeColumns[] = {{"ms", "us", 1e3, 1},
                                   {"gbps", "GB/s", 1, 1},
                                   {"tflops", "TFLOP/s", 1, 2},
                                   {"share_of_floor", "% floor", 100, 0},
                                   {"ratio_to_library", "x library", 1, 2}};
constexpr Column kCountColumns[] = {{"instructions_per_value", "instr/val", 1, 1},
                                    {"sectors_per_request", "sect/req", 1, 1},
                                    {"bank_conflicts", "conflicts", 1, 0}};

void add_times(Json& out, const VariantTime& row, double ms, const Ceilings& ceilings) {
  const double floor_ms =
      1e3 * std::max(row.bytes / ceilings.bytes_per_second, row.flops / ceilings.flops_per_second);
  out["ms"] = ms;
  out["gbps"] = row.bytes / ms / 1e6;
  out["share_of_copy"] = 1e3 * row.bytes / ms / ceilings.bytes_per_second;
  out["floor_ms"] = floor_ms;
  out["share_of_floor"] = floor_ms / ms;
  if (row.flops > 0) out["tflops"] = row.flops / ms / 1e9;
  if (row.library_milliseconds) out["ratio_to_library"] = *row.library_milliseconds / ms;
}

// A library's call is not interpreted, and so has none of these.
void add_counts(Json& out, const VariantTime& row) {
  LaunchCounters counts = row.counters;
  out["counters"] = counts;
  if (counts["thread_instructions"] == 0) return;
  if (row.values > 0) out["instructions_per_value"] = counts["thread_instructions"] / row.values;
  out["sectors_per_request"] = counts["global_sectors"] / std::max(counts["global_requests"], 1.0);
  out["bank_conflicts"] = counts["shared_conflicts"];
}

}  // namespace

void add_kernels(Outcome& outcome, const char* inputs, const std::vector<VariantTime>& rows,
                 const std::optional<Ceilings>& ceilings) {
  if (rows.empty()) return;
  const std::span<const Column> columns =
      ceilings ? std::span<const Column>(kTimeColumns) : kCountColumns;
  outcome.text +=
      fmt::format("\n{:<22}{:<16}{:>5}{:>8}{:>9}", "kernel", "variant", "uses", "% step", "error");
  for (const Column& column : columns) outcome.text += fmt::format("{:>10}", column.title);
  outcome.text += fmt::format("  {} shapes (* is chosen)\n", inputs);

  for (const VariantTime& row : rows) {
    Json out = {{"kernel", row.kernel},
                {"variant", row.variant},
                {"chosen", row.is_chosen},
                {"inputs", inputs},
                {"shape", row.shapes},
                {"uses", row.uses},
                {"share_of_step", row.share_of_step},
                {"flops", row.flops},
                {"bytes", row.bytes},
                {"ok", row.is_right}};
    if (!row.is_right) out["failure"] = row.failure;
    for (const CandidateTime& candidate : row.candidates) {
      Json& added = out["candidates"].emplace_back(
          Json{{"name", candidate.name}, {"ok", candidate.is_right}});
      if (candidate.milliseconds) added["ms"] = *candidate.milliseconds;
    }
    out["fastest"] = row.fastest;
    if (row.error) out["error"] = *row.error;
    if (ceilings && row.milliseconds) add_times(out, row, *row.milliseconds, *ceilings);
    if (!row.counters.empty()) add_counts(out, row);

    outcome.text += fmt::format(
        "{:<22}{:<16}{:>5}{:>8.1f}{:>9}", row.kernel, row.variant + (row.is_chosen ? "*" : ""),
        row.uses, 100 * row.share_of_step, row.error ? fmt::format("{:.1e}", *row.error) : "");
    for (const auto& [key, title, factor, digits] : columns) {
      outcome.text += out.contains(key)
                          ? fmt::format("{:>10.{}f}", factor * out[key].get<double>(), digits)
                          : std::string(10, ' ');
    }
    outcome.text += "  " + row.shapes;
    if (row.fastest != row.variant) outcome.text += fmt::format("  [{}]", row.fastest);
    outcome.text += row.is_right ? "\n" : fmt::format("  WRONG {}\n", row.failure);
    outcome.json["kernels"].push_back(std::move(out));
  }
}

}  // namespace ddpm::app
