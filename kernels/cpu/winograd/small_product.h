// The matrix products inside Winograd's algorithm. They are too small to repay the copying that
// BLAS does first, and our transforms already leave the operands in a good order.
#pragma once

#include <cstdint>

#include "kernels/cpu/winograd/prefetcher.h"
#include "kernels/cpu/winograd/tiles.h"

namespace ddpm::cpu::winograd {

// A block of sums of this size stays in registers, with a few left for the operands.
constexpr int kBlockRows = kVectorRegisters == 32 ? 8 : 6;
constexpr int kPanelWidth = 2 * kVectorWidth;

struct PositionOperand {
  float* data;
  PositionMatrices layout;
  bool transposed = false;  // only `a` may be
};

// At each position, c[rows × columns] = a[rows × depth] · b[depth × columns], added to the old c
// if `accumulate`.
void multiply_positions(int64_t rows, int64_t columns, int64_t depth, const PositionOperand& a,
                        const PositionOperand& b, const PositionOperand& c, bool accumulate,
                        Prefetcher& prefetcher);

// How often that calls `prefetcher.step()`.
inline int64_t count_blocks(int64_t rows, int64_t columns) {
  return kPositions * ceil_div(rows, kBlockRows) * ceil_div(columns, kPanelWidth);
}

}  // namespace ddpm::cpu::winograd
