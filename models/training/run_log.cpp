#include "models/training/run_log.h"

#include <fmt/core.h>

#include <cmath>

namespace ddpm {
namespace {

std::string metrics_text(const RunPaths& paths) {
  return std::filesystem::is_regular_file(paths.metrics()) ? read_text(paths.metrics(), SIZE_MAX)
                                                           : "";
}

// Calls `visit(line, entry)` for each line, with its line end. One that is no step's has no entry.
template <class Visit>
void each_metrics_line(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    visit(line, entry.contains("step") && entry["step"].is_number() ? entry : Json());
    text.remove_prefix(line.size());
  }
}

// Keeps every line but those of later steps, and one that a kill has torn. Returns the length.
size_t drop_metrics_after(const RunPaths& paths, int64_t last_step) {
  const std::string text = metrics_text(paths);
  std::string kept;
  each_metrics_line(text, [&](std::string_view line, const Json& entry) {
    const bool is_torn = entry.is_null() && !line.ends_with('\n') && line.starts_with('{');
    if (is_torn || (!entry.is_null() && entry["step"] > last_step)) return;
    kept += line;
    if (!kept.ends_with('\n')) kept += '\n';
  });
  // Shortening is left to the caller, and works on a full disk.
  if (!text.starts_with(kept)) write_atomically(paths.metrics(), kept);
  return kept.size();
}

void add_to_logged_step(const RunPaths& paths, int64_t step, const std::string& field) {
  std::string text = metrics_text(paths);
  size_t end = 0;
  each_metrics_line(text, [&](std::string_view line, const Json& entry) {
    if (!entry.is_null() && entry["step"] == step)
      end = line.data() - text.data() + line.rfind('}');
  });
  if (end > 0) write_atomically(paths.metrics(), text.insert(end, field));
}

// With the digits of a float, which a JSON library would print as a double.
std::string metrics_field(const char* name, float value) {
  return fmt::format(R"(,"{}":{})", name, std::isfinite(value) ? fmt::format("{}", value) : "null");
}

}  // namespace

Json logged_metrics(const RunPaths& paths, int64_t step) {
  Json found = Json::object();
  try {
    each_metrics_line(metrics_text(paths), [&](std::string_view /*line*/, const Json& entry) {
      if (!entry.is_null() && entry["step"] == step) found = entry;
    });
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): RunLog warns of it
  }
  return found;
}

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
  } catch (const std::exception& error) {
    if (!failing_.insert(what).second) return;
    on_notice_(fmt::format("warning: {}; training goes on without {}", error.what(), what));
  }
}

void RunLog::step(int64_t number, const kernels::StepRecord& record) {
  std::string line = fmt::format(R"({{"step":{})", number);
  const auto add = [&](const char* name, float value) {
    line += metrics_field(name, value);
    events_.scalar(name, number, value);
  };
  add("loss", record.loss);
  add("grad_norm", record.gradient_norm);
  add("lr", record.learning_rate);
  if (record.loss_scale != 1) add("loss_scale", record.loss_scale);
  unwritten_ += line + (std::isfinite(record.gradient_norm) ? "}\n" : ",\"skipped\":true}\n");
}

void RunLog::score(int64_t step, const char* name, double value) {
  const std::string field = metrics_field(name, static_cast<float>(value));
  events_.scalar(name, step, static_cast<float>(value));
  if (unwritten_.empty()) {
    attempt("this score in its log", [&] { add_to_logged_step(paths_, step, field); });
  } else {
    unwritten_.insert(unwritten_.rfind('}'), field);
  }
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
      metrics_.emplace(paths_.metrics(), drop_metrics_after(paths_, first_step_));
    }
    metrics_->write(unwritten_);
    unwritten_.clear();
  });
  if (unwritten_.size() > max_unwritten_log_bytes) unwritten_.clear();
  attempt("its events for now", [&] { events_.flush(); });
}

}  // namespace ddpm
