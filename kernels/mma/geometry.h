// How a product is cut into blocks.
#pragma once

#include <string>
#include <vector>

#include "kernels/core/products.h"

namespace ddpm::mma {

constexpr int kStepDepth = 32;

struct Geometry {
  int m, n, k, batch;  // as a matrix product
  int tile_m = 0, tile_n = 0;
  int splits = 1;  // parts of k, for a result with too few tiles to fill the card

  DDPM_BOTH int steps() const { return ceil_div(k, kStepDepth); }
  DDPM_BOTH int first_step_of(int part) const {
    return lesser(part * ceil_div(steps(), splits), steps());
  }
  int64_t blocks() const {
    return int64_t{ceil_div(m, tile_m)} * ceil_div(n, tile_n) * batch * splits;
  }
  size_t workspace_bytes() const { return splits > 1 ? sizeof(float) * splits * batch * m * n : 0; }
  // "128x128 split=4"
  std::string name() const;
};

// Those that are worth timing, the most promising first.
std::vector<Geometry> geometries(const Device& device, const ConvProblem& problem);
std::vector<Geometry> geometries(const Device& device, const MatmulProblem& problem);

void run(Device& device, const ConvCall& call, const Geometry& geometry);
void run(Device& device, const MatmulCall& call, const Geometry& geometry);

// The newest architecture that this build has code of, among those that the card runs.
int compiled_capability(const Device& device);

}  // namespace ddpm::mma
