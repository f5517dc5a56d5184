// How the CPU's convolutions and products use threads and scratch memory.
//
// Work is cut into tasks by shape alone, and no two tasks write the same value. So the result is
// the same, bit for bit, on any number of threads.
#pragma once

#include <omp.h>

#include <atomic>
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
// worker starts on a run of consecutive tasks of its own, and then helps with the others' runs.
template <class Run>
void for_each_task(int threads, int64_t tasks, const Run& run) {
  threads = lesser(threads, thread_limit);
  const int workers = count_workers(threads, tasks);
  if (workers < 1) return;
  struct alignas(64) Queue {
    int64_t next, end;
  } queues[kMostWorkers];
  for (int i = 0; i < workers; ++i) queues[i] = {tasks * i / workers, tasks * (i + 1) / workers};
  const int64_t at_once = ceil_div(tasks, 64 * workers);
  // The team keeps its full size, since OpenMP ends and restarts threads when that changes.
#pragma omp parallel num_threads(threads) if (workers > 1)
  {
    omp_set_num_threads(1);  // applies inside this region, and stops OpenBLAS from starting threads
    const int worker = omp_get_thread_num();
    for (int turn = 0; worker < workers && turn < workers; ++turn) {
      Queue& queue = queues[(worker + turn) % workers];
      const std::atomic_ref next(queue.next);
      while (next.load(std::memory_order_relaxed) < queue.end) {
        const int64_t first = next.fetch_add(at_once, std::memory_order_relaxed);
        const int64_t end = lesser(first + at_once, queue.end);
        for (int64_t task = first; task < end; ++task) run(task, worker);
      }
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
