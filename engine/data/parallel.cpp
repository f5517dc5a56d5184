#include "engine/data/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

namespace ddpm {

void for_each_in_parallel(int64_t count, [[maybe_unused]] int threads,
                          const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> failed_at = count;
  std::exception_ptr failure;
  std::mutex mutex;
#pragma omp parallel for schedule(dynamic) num_threads(std::max(threads, 1))
  for (int64_t index = 0; index < count; ++index) {
    if (index > failed_at) continue;
      // A team of one, because ImageMagick aborts on a thread whose number is past its own count.
#pragma omp parallel num_threads(1)
    try {
      work(index);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (index < failed_at) {
        failed_at = index;
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void DecodeProgress::advance(int64_t steps) {
  if (!request_.on_progress) return;
  const std::lock_guard lock(mutex_);
  const int64_t before = steps_ / steps_per_image_;
  steps_ += steps;
  if (steps_ / steps_per_image_ > before) request_.on_progress(steps_ / steps_per_image_, images_);
}

}  // namespace ddpm
