#include "models/training/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>

namespace ddpm {
namespace {

std::atomic<int> last_signal = 0, signal_count = 0;
std::atomic<bool> is_warned = false;
std::atomic<pid_t> handlers_process = 0;

// Runs on several threads share the handlers.
std::mutex handlers_mutex;
int handlers_users = 0;
std::map<int, struct sigaction> handlers_before;

void note_signal(int number) {
  if (::getpid() != handlers_process) {  // a fork has no run to save
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  if (number == SIGCONT) {
    is_warned = true;
    return;
  }
  last_signal = number;
  ++signal_count;
}

void take_signal(int number, bool overrides_handlers) {
  struct sigaction before = {}, note = {};
  sigaction(number, nullptr, &before);
  const bool is_overridden = number == SIGINT || number == SIGTERM ||
                             (number == SIGHUP && before.sa_handler != SIG_IGN);  // as nohup has it
  if (handlers_before.contains(number) ||
      (before.sa_handler != SIG_DFL && !(overrides_handlers && is_overridden))) {
    return;
  }
  note.sa_handler = note_signal;
  note.sa_flags = SA_RESTART;
  sigaction(number, &note, &handlers_before[number]);
}

}  // namespace

StopSignals::StopSignals(bool overrides_handlers) {
  const std::lock_guard lock(handlers_mutex);
  handlers_process = ::getpid();
  if (handlers_users++ == 0) {
    last_signal = signal_count = 0;
    is_warned = false;
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGXFSZ, SIGUSR1, SIGUSR2,
                           SIGALRM, SIGPIPE, SIGPWR}) {
    take_signal(number, overrides_handlers);
  }
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) take_signal(SIGCONT, false);
}

StopSignals::~StopSignals() {
  const std::lock_guard lock(handlers_mutex);
  if (--handlers_users > 0) return;
  for (const auto& [number, before] : handlers_before) sigaction(number, &before, nullptr);
  handlers_before.clear();
}

int StopSignals::received() { return last_signal; }

int StopSignals::count() { return signal_count; }

bool StopSignals::take_warning() { return is_warned.exchange(false); }

}  // namespace ddpm
