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

RunLog::RunLog(RunPaths paths, int64_t last_step, OnNotice on_notice)
    : paths_(std::move(paths)),
      first_step_(last_step),
      on_notice_(std::move(on_notice)),
      events_(paths_.events(), last_step) {
  flush();
}

void RunLog::attempt(const std::string& what, const std::function<void()>& write) {
  try {
    write();
    failing_.erase(what);
  } catch (const Error& error) {
    if (!failing_.insert(what).second) return;
    on_notice_(fmt::format("warning: {}; training goes on without {}", error.what(), what));
  }
}

void RunLog::step(int64_t number, const kernels::StepRecord& record,
                  const TrainingSummary& scores) {
  unwritten_ += fmt::format(R"({{"step":{})", number);
  const auto add = [&](const char* name, float value) {
    unwritten_ += fmt::format(R"(,"{}":{})", name, json_number(value));
    events_.scalar(name, number, value);
  };
  add("loss", record.loss);
  add("grad_norm", record.gradient_norm);
  add("lr", record.learning_rate);
  if (record.loss_scale != 1) add("loss_scale", record.loss_scale);
  if (scores.held_out_loss) add("held_out_loss", static_cast<float>(*scores.held_out_loss));
  if (scores.fd) add("fd", static_cast<float>(*scores.fd));
  unwritten_ += std::isfinite(record.gradient_norm) ? "}\n" : ",\"skipped\":true}\n";
}

void RunLog::speed(int64_t step, double images_per_second) {
  events_.scalar("images_per_second", step, static_cast<float>(images_per_second));
}

void RunLog::preview(int64_t step, const Picture& grid) {
  attempt("this preview", [&] {
    make_folder(folder_of(paths_.preview(step)));
    write_atomically(paths_.preview(step), encode_png(grid));
  });
  events_.image("samples", step, grid);
}

void RunLog::flush() {
  attempt("its log for now", [&] {
    if (!metrics_) {
      metrics_.emplace(paths_.metrics(), metrics_length_through(paths_.metrics(), first_step_));
    }
    metrics_->write(unwritten_);
    unwritten_.clear();
  });
  if (unwritten_.size() > max_unwritten_log_bytes) unwritten_.clear();
  attempt("its events for now", [&] { events_.flush(); });
}

}  // namespace ddpm
