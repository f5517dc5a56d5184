#pragma once

#include <atomic>
#include <csignal>
#include <map>

namespace ddpm {

// While it lives, the signals that ask a process to end are only noted. Then the handlers from
// before return.
class StopSignals {
 public:
  StopSignals() {
    last_ = 0;
    struct sigaction note = {};
    note.sa_handler = [](int number) { last_ = number; };
    note.sa_flags = SA_RESTART;
    // The last three are how batch systems warn of the end.
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGXCPU, SIGUSR1, SIGUSR2}) {
      struct sigaction before = {};
      sigaction(number, nullptr, &before);
      const bool is_ours = number == SIGINT || number == SIGTERM || before.sa_handler == SIG_DFL ||
                           (number == SIGHUP && before.sa_handler != SIG_IGN);  // as nohup has it
      if (is_ours) sigaction(number, &note, &before_[number]);
    }
  }
  ~StopSignals() {
    for (const auto& [number, before] : before_) sigaction(number, &before, nullptr);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // 0 if there has been none.
  static int received() { return last_; }

 private:
  static inline std::atomic<int> last_ = 0;
  std::map<int, struct sigaction> before_;
};

}  // namespace ddpm
