// Taking fewer threads while other processes want the cores.
//
// OpenMP's threads spin at the end of every launch. That is fastest on a quiet machine, but on a
// busy one they spin through the very time that the thread they wait for needs.
#pragma once

#include <chrono>

namespace ddpm::cpu {

class Team {
 public:
  // How many of `most` threads the next replay should take.
  int size(int most) const;
  // After a replay, which began at `start`, on `threads` threads.
  void watch(int threads, std::chrono::steady_clock::time_point start);

 private:
  using Clock = std::chrono::steady_clock;

  int limit_ = 0;  // 0 for none
  Clock::time_point last_look_, limited_until_;
  Clock::duration worked_{}, patience_{};
};

// Of `threads`, how many get a core of their own if on average `waiting` of them wait for one.
int threads_with_a_core(int threads, double waiting);

}  // namespace ddpm::cpu
