// How large a batch the memory of each rank allows.
#pragma once

#include <optional>

#include "models/job/job.h"

namespace ddpm {

// The memory that this rank may plan on: on the CPU, the machine's ranks share it.
size_t memory_for_rank(const Job& job);

// Of a batch that was not given, as much of `usual` as fits; a given one fits or is refused.
// `build(batch)` makes the tensors and prepares the programs. It also refuses a request for a
// variant that none of them can take.
int fitting_batch(std::optional<int64_t> given, int64_t usual, const Job& job,
                  const std::function<void(int)>& build);

}  // namespace ddpm
