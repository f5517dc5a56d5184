#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#include "engine/data/dataset.h"

namespace ddpm {

// Calls `work(0)` … `work(count − 1)`. If some throw, the one with the lowest index is rethrown, so
// that the message does not depend on the threads.
void for_each_in_parallel(int64_t count, int threads, const std::function<void(int64_t)>& work);

// Turns work done on many threads into calls of the request's `on_progress`.
class DecodeProgress {
 public:
  DecodeProgress(const DataRequest& request, int64_t images, int steps_per_image = 1)
      : request_(request), images_(images), steps_per_image_(steps_per_image) {}

  void advance(int64_t steps);

 private:
  const DataRequest& request_;
  int64_t images_, steps_per_image_, steps_ = 0;
  std::mutex mutex_;
};

}  // namespace ddpm
