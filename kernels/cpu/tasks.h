// How the CPU's convolutions and products use threads and scratch memory.
//
// Work is cut into tasks by shape alone, and no two tasks write the same value. So the result is
// the same, bit for bit, on any number of threads.
#pragma once

#include <omp.h>

#include <cstddef>
#include <cstdint>

#include "kernels/core/portable.h"

namespace ddpm::cpu {

// OpenBLAS, as distributions build it, has buffers for this many callers at once.
constexpr int kMostWorkers = 64;

// Set during a replay: see contention.h.
inline thread_local int thread_limit = INT32_MAX;

inline int count_workers(int threads, int64_t tasks) {
  return static_cast<int>(lesser<int64_t>(lesser(threads, kMostWorkers), tasks));
}

// Calls `run(task, worker)` for every task, with worker < count_workers(threads, tasks). Each
// worker takes one run of consecutive tasks.
template <class Run>
void for_each_task(int threads, int64_t tasks, const Run& run) {
  threads = lesser(threads, thread_limit);
  const int workers = count_workers(threads, tasks);
  // The team keeps its full size, since OpenMP ends and restarts threads when that changes.
#pragma omp parallel num_threads(threads) if (workers > 1)
  {
    omp_set_num_threads(1);  // applies inside this region, and stops OpenBLAS from starting threads
    const int team = lesser(workers, omp_get_num_threads());
    const int worker = omp_get_thread_num();
    if (worker < team) {
      const int64_t end = tasks * (worker + 1) / team;
      for (int64_t task = tasks * worker / team; task < end; ++task) run(task, worker);
    }
  }
}

// Floats in a plan's workspace: one buffer, or one for each worker or slice.
struct Buffer {
  int64_t offset = 0;
  int64_t stride = 0;

  float* in(void* workspace, int64_t copy = 0) const {
    return static_cast<float*>(workspace) + offset + copy * stride;
  }
};

class WorkspaceLayout {
 public:
  Buffer reserve(int64_t floats, int64_t copies = 1) {
    constexpr int kCacheLine = 64 / sizeof(float);
    const Buffer buffer{.offset = floats_, .stride = round_up(floats, kCacheLine)};
    floats_ += buffer.stride * copies;
    return buffer;
  }
  size_t bytes() const { return floats_ * sizeof(float); }

 private:
  int64_t floats_ = 0;
};

// Part `index` of [0, total) cut into `parts` nearly equal ranges.
struct Range {
  int64_t begin, end;

  static Range part(int64_t total, int64_t parts, int64_t index) {
    return {total * index / parts, total * (index + 1) / parts};
  }
  // The range of `size` that starts at `begin`, cut off at `limit`.
  static Range clipped(int64_t begin, int64_t size, int64_t limit) {
    return {begin, lesser(begin + size, limit)};
  }
  int64_t size() const { return end - begin; }
};

}  // namespace ddpm::cpu
