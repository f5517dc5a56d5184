// Messages and progress on stderr: a bar on a terminal, and plain lines elsewhere.
#pragma once

#include <chrono>
#include <string>

#include "models/job/job.h"

namespace ddpm::app {

class Console {
 public:
  Console();

  void say(const std::string& message);
  void show(const Progress& progress);
  // Leaves the bar where it is and starts a new line.
  void end_bar();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool bar_is_shown_ = false;
  std::string activity_;
  int64_t done_at_start_ = 0, last_done_ = 0;
  Clock::time_point start_, last_shown_;
};

}  // namespace ddpm::app
