#include "engine/program/memory_plan.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "kernels/core/portable.h"

namespace ddpm {

MemoryPlan plan_memory(const std::vector<Lifetime>& buffers) {
  std::vector<size_t> by_size(buffers.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater{}, [&](size_t i) { return buffers[i].bytes; });

  // Placed buffers are filed by period, so that a long program takes linear time.
  constexpr int kPeriod = 256;
  std::unordered_map<int, std::vector<size_t>> placed_in_period;
  const auto padded = [&](size_t i) { return round_up(buffers[i].bytes, kArenaAlignment); };

  MemoryPlan plan{std::vector<size_t>(buffers.size())};
  for (size_t i : by_size) {
    const Lifetime& buffer = buffers[i];
    std::vector<std::pair<size_t, size_t>> taken;
    for (int period = buffer.first / kPeriod; period <= buffer.last / kPeriod; ++period) {
      for (size_t other : placed_in_period[period]) {
        if (buffers[other].first > buffer.last || buffers[other].last < buffer.first) continue;
        taken.emplace_back(plan.offsets[other], plan.offsets[other] + padded(other));
      }
      placed_in_period[period].push_back(i);
    }
    std::ranges::sort(taken);

    size_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + padded(i) <= begin) break;
      offset = std::max(offset, end);
    }
    plan.offsets[i] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, offset + padded(i));
  }
  return plan;
}

}  // namespace ddpm
