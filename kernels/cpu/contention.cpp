#include "kernels/cpu/contention.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <utility>

namespace ddpm::cpu {
namespace {

using namespace std::chrono_literals;

// For how long, in all, the team's threads have been ready to run with no core, since the last
// call. It is 0 on a kernel that does not count this.
std::chrono::nanoseconds time_without_a_core(int threads) {
  int64_t total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    thread_local int64_t before = 0;
    int64_t running = 0, waiting = 0;
    if (std::ifstream("/proc/thread-self/schedstat") >> running >> waiting) {
      total += waiting - std::exchange(before, waiting);
    }
  }
  return std::chrono::nanoseconds(total);
}

}  // namespace

int threads_with_a_core(int threads, double waiting) {
  constexpr double kHarmless = 0.3;  // what a save or the system's own work may take
  return std::clamp(threads - static_cast<int>(std::ceil(waiting - kHarmless)), 1, threads);
}

int Team::size(int most) const {
  return limit_ > 0 && Clock::now() < limited_until_ ? std::min(limit_, most) : most;
}

void Team::watch(int threads, Clock::time_point start) {
  const Clock::time_point now = Clock::now();
  if (threads == 1) {
    last_look_ = {};
    return;
  }
  if (last_look_ == Clock::time_point()) {  // what was waited before says nothing of now
    time_without_a_core(threads);
    last_look_ = now;
    worked_ = {};
    return;
  }
  worked_ += now - start;
  if (worked_ < 100ms) return;
  const double waiting = time_without_a_core(threads) /
                         std::chrono::duration<double>(now - std::exchange(last_look_, now));
  const Clock::duration worked = std::exchange(worked_, {});
  const int fitting = threads_with_a_core(threads, waiting);
  if (fitting == threads) {
    if (now >= limited_until_) patience_ = {};
    return;
  }
  // All threads are tried again later, and less often each time that this proves wrong.
  patience_ = std::clamp<Clock::duration>(4 * patience_, 4 * worked, 64 * worked);
  limit_ = fitting;
  limited_until_ = now + patience_;
}

}  // namespace ddpm::cpu
