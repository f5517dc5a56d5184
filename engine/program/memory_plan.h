// Giving every temporary a place in one arena, so that no two that are alive together overlap.
#pragma once

#include <cstddef>
#include <vector>

namespace ddpm {

constexpr size_t kArenaAlignment = 256;  // what cuBLASLt asks of a workspace

struct Lifetime {
  size_t bytes;
  int first, last;  // launches, both included
};

struct MemoryPlan {
  std::vector<size_t> offsets;
  size_t arena_bytes = 0;
};

// Largest first, each into the lowest gap that the ones already placed leave for it.
MemoryPlan plan_memory(const std::vector<Lifetime>& buffers);

}  // namespace ddpm
