#pragma once

#include <cstdint>
#include <vector>

namespace ddpm {

// For images numbered from `first`: each class in turn.
inline std::vector<int32_t> labels_in_turn(int64_t first, int count, int classes) {
  std::vector<int32_t> labels(count);
  for (int n = 0; n < count; ++n) labels[n] = static_cast<int32_t>((first + n) % classes);
  return labels;
}

}  // namespace ddpm
