// The transforms wait on memory, and the products on arithmetic. So while it multiplies, a task
// asks for the pixels that its next transforms will touch, a few cache lines at a time.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "kernels/cpu/simd.h"

namespace ddpm::cpu::winograd {

class Prefetcher {
 public:
  using Bytes = std::span<const std::byte>;

  Prefetcher() = default;
  // `steps` calls of `step` fetch all the ranges, the first one first.
  Prefetcher(const std::array<Bytes, 3>& ranges, int64_t steps) : ranges_(ranges) {
    const size_t bytes = ranges[0].size() + ranges[1].size() + ranges[2].size();
    bytes_a_step_ = lesser(round_up(ceil_div(bytes, steps), kLineBytes), 32 * kLineBytes);
  }

  DDPM_INLINE void step() {
    for (Bytes& range : ranges_) {
      if (range.empty()) continue;
      const size_t bytes = lesser(bytes_a_step_, range.size());
      for (size_t at = 0; at < bytes; at += kLineBytes) __builtin_prefetch(&range[at], 0, 2);
      range = range.subspan(bytes);
      return;
    }
  }

 private:
  static constexpr size_t kLineBytes = 64;

  std::array<Bytes, 3> ranges_;
  size_t bytes_a_step_ = 0;
};

}  // namespace ddpm::cpu::winograd
