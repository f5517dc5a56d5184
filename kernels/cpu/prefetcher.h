// Copies and transforms wait on memory, and products on arithmetic. So while it multiplies, a task
// asks for the memory that it will touch next, a few cache lines at a time.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/core/portable.h"

namespace ddpm::cpu {

// Rows of bytes that lie `stride` apart.
struct Footprint {
  const void* start = nullptr;
  int64_t row_bytes = 0, rows = 1, stride = 0;

  // Part `index` of so many nearly equal ones.
  Footprint part(int64_t parts, int64_t index) const {
    const int64_t total = rows > 1 ? rows : row_bytes, each = ceil_div(total, parts);
    const int64_t first = lesser(index * each, total), size = lesser(each, total - first);
    const auto* bytes = static_cast<const std::byte*>(start);
    if (rows > 1) return {bytes + first * stride, size > 0 ? row_bytes : 0, size, stride};
    return {bytes + first, size};
  }
};

class Prefetcher {
 public:
  Prefetcher() = default;
  // `steps` calls of `step` fetch all of them, side by side.
  Prefetcher(std::initializer_list<Footprint> footprints, int64_t steps) {
    for (const Footprint& each : footprints) {
      const int64_t lines = each.rows * ceil_div(each.row_bytes, kLine);
      if (lines > 0) streams_.at(count_++) = {each, lesser(ceil_div(lines, steps), kMostLines)};
    }
  }

  __attribute__((always_inline)) void step() {
    for (int i = 0; i < count_; ++i) {
      auto& [left, lines, at] = streams_[i];
      for (int64_t bytes = lines * kLine; bytes > 0 && left.rows > 0;) {
        const auto* row = static_cast<const std::byte*>(left.start);
        const int64_t begin = at, end = lesser(begin + bytes, left.row_bytes);
        int64_t next = begin;
        for (; next < end; next += kLine) __builtin_prefetch(row + next, 0, 2);
        bytes -= next - begin;
        at = next;
        if (next < left.row_bytes) break;
        at = 0;
        left.start = row + left.stride;
        --left.rows;
      }
    }
  }

 private:
  static constexpr int64_t kLine = 64, kMostLines = 64;

  struct Stream {
    Footprint left;
    int64_t lines_a_step, at = 0;
  };

  std::array<Stream, 3> streams_;
  int count_ = 0;
};

}  // namespace ddpm::cpu
