// Failing on all ranks at once, so that none is left waiting for another.
#pragma once

#include <functional>

#include "kernels/cluster/process_group.h"
#include "kernels/core/error.h"

namespace ddpm {

// Every rank throws it at the same point, so they can go on making collective calls.
class SharedFailure : public Error {
 public:
  using Error::Error;
};

// Collective, around `work` that is not. If it throws on any of several ranks, all of them throw a
// SharedFailure with its message.
void share_failure(ProcessGroup& group, const std::function<void()>& work);

}  // namespace ddpm
