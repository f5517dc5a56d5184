#include "apps/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "engine/io/text.h"

namespace ddpm::app {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";

std::string clock_time(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A closed or full stderr must not end a run, so the result is not checked.
void to_stderr(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

Console::Console() : is_terminal_(isatty(STDERR_FILENO) == 1) {}

void Console::say(const std::string& message) {
  to_stderr((std::exchange(bar_is_shown_, false) ? kClearLine : "") + printable(message) + "\n");
}

void Console::end_bar() {
  if (std::exchange(bar_is_shown_, false)) to_stderr("\n");
}

void Console::show(const Progress& progress) {
  const Clock::time_point now = Clock::now();
  const auto seconds_since = [&](Clock::time_point then) {
    return std::chrono::duration<double>(now - then).count();
  };
  if (activity_ != progress.activity || progress.done < last_done_) {
    end_bar();
    activity_ = progress.activity;
    done_at_start_ = progress.done;
    start_ = last_shown_ = now;
  } else if (progress.done == last_done_) {
    return;
  }
  last_done_ = progress.done;
  const bool finished = progress.done == progress.total;
  if (!finished && seconds_since(last_shown_) < (is_terminal_ ? 0.1 : 10)) return;
  last_shown_ = now;

  std::string line = fmt::format("{}/{}", progress.done, progress.total);
  if (!progress.note.empty()) line += "  " + progress.note;
  if (progress.done > done_at_start_) {
    const double rate = static_cast<double>(progress.done - done_at_start_) / seconds_since(start_);
    const double images = rate * progress.images_each;
    if (images > 0) line += fmt::format("  {:.{}f} images/s", images, images < 10 ? 2 : 0);
    line += "  ";
    line += finished
                ? "took " + clock_time(seconds_since(start_))
                : clock_time(static_cast<double>(progress.total - progress.done) / rate) + " left";
  }
  if (!is_terminal_) return to_stderr(fmt::format("{} {}\n", activity_, line));

  const int64_t width =
      std::clamp<int64_t>(terminal_columns() - std::ssize(activity_) - std::ssize(line) - 5, 0, 30);
  const std::string filled(width * progress.done / std::max<int64_t>(progress.total, 1), '#');
  line = fmt::format("{} [{:.<{}}] {}", activity_, filled, width, line);
  to_stderr(kClearLine + line.substr(0, terminal_columns() - 1));
  bar_is_shown_ = true;
  if (finished) end_bar();
}

}  // namespace ddpm::app
