// How a product is cut into blocks.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/products.h"

namespace ddpm::mma {

constexpr int kStepDepth = 32;

// Four warps, or eight for the largest tile.
constexpr int block_threads(int tile_m, int tile_n) {
  return tile_m * tile_n > 128 * 128 ? 256 : 128;
}

struct Geometry {
  int m, n, k, batch;  // as a matrix product; k is the batch's longest
  bool is_packed;      // both operands can be copied 16 bytes at a time
  int tile_m = 0, tile_n = 0, tile_k = kStepDepth;
  int splits = 1;  // parts of k, for a result with too few tiles to fill the card

  int steps() const { return ceil_div(k, tile_k); }
  // Where a part begins, in a sum of `depth` terms. Parts are whole steps.
  DDPM_BOTH int start_of(int part, int depth) const {
    return lesser(part * ceil_div(ceil_div(depth, tile_k), splits) * tile_k, depth);
  }
  int64_t blocks() const {
    return int64_t{ceil_div(m, tile_m)} * ceil_div(n, tile_n) * batch * splits;
  }
  // The ring of slices, which the sums then pass through on their way out.
  size_t shared_bytes(int capability) const {
    return size_t{2} * (capability < 80 ? 2 : 3) * (tile_m + tile_n) * tile_k;
  }
  size_t workspace_bytes() const { return splits > 1 ? sizeof(float) * splits * batch * m * n : 0; }
  // "128x128 split=4", and for the deep tiles "256x128x64 split=1"
  std::string name() const;
};

// Whether every stored row of this matrix is whole runs of 16 bytes.
bool has_packed_rows(const MatmulProblem& problem, const MatrixLayout& layout, int64_t columns);

// Those that are worth timing, the most promising first.
std::vector<Geometry> geometries(const Device& device, const ConvProblem& problem);
std::vector<Geometry> geometries(const Device& device, const MatmulProblem& problem);

void run(Device& device, const ConvCall& call, const Geometry& geometry);
void run(Device& device, const MatmulCall& call, const Geometry& geometry);

// The newest architecture that this build has code of, among those that the card runs.
int compiled_capability(const Device& device);

}  // namespace ddpm::mma
