#pragma once

#include <atomic>
#include <csignal>

namespace ddpm {

// While it lives, SIGINT and SIGTERM are only noted. Then the handlers from before return.
class StopSignals {
 public:
  StopSignals() {
    last_ = 0;
    struct sigaction note = {};
    note.sa_handler = [](int number) { last_ = number; };
    note.sa_flags = SA_RESTART;
    sigaction(SIGINT, &note, &interrupt_);
    sigaction(SIGTERM, &note, &terminate_);
  }
  ~StopSignals() {
    sigaction(SIGINT, &interrupt_, nullptr);
    sigaction(SIGTERM, &terminate_, nullptr);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // 0 if there has been none.
  static int received() { return last_; }

 private:
  static inline std::atomic<int> last_ = 0;
  struct sigaction interrupt_ = {}, terminate_ = {};
};

}  // namespace ddpm
