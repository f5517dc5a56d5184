#include "models/training/run_log.h"

#include <fmt/core.h>

#include <cmath>
#include <fstream>

namespace ddpm {
namespace {

// The length of the whole lines up to `last_step`.
size_t metrics_length_through(const Path& path, int64_t last_step) {
  std::ifstream file(path, std::ios::binary);
  size_t length = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); length += line.size() + 1) {
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!entry.contains("step") || entry["step"] > last_step) break;
  }
  return length;
}

// With the digits of a float, which a JSON library would print as a double.
std::string json_number(float value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

}  // namespace

RunLog::RunLog(const RunPaths& paths, int64_t last_step)
    : paths_(paths),
      metrics_(paths.metrics(), metrics_length_through(paths.metrics(), last_step)),
      events_(paths.events(), last_step) {}

void RunLog::step(int64_t number, const kernels::StepRecord& record,
                  std::optional<double> held_out_loss) {
  unwritten_ += fmt::format(R"({{"step":{})", number);
  const auto add = [&](const char* name, float value) {
    unwritten_ += fmt::format(R"(,"{}":{})", name, json_number(value));
    events_.scalar(name, number, value);
  };
  add("loss", record.loss);
  add("grad_norm", record.gradient_norm);
  add("lr", record.learning_rate);
  if (record.loss_scale != 1) add("loss_scale", record.loss_scale);
  if (held_out_loss) add("held_out_loss", static_cast<float>(*held_out_loss));
  unwritten_ += std::isfinite(record.gradient_norm) ? "}\n" : ",\"skipped\":true}\n";
}

void RunLog::speed(int64_t step, double images_per_second) {
  events_.scalar("images_per_second", step, static_cast<float>(images_per_second));
}

void RunLog::preview(int64_t step, const Picture& grid) {
  write_atomically(paths_.preview(step), encode_png(grid));
  events_.image("samples", step, grid);
}

void RunLog::flush() {
  metrics_.write(unwritten_);
  unwritten_.clear();
  events_.flush();
}

}  // namespace ddpm
