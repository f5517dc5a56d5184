// How attention's backward pass is cut into blocks.
#pragma once

#include "kernels/core/attention.h"
#include "kernels/core/device.h"

namespace ddpm::mma {

// A block holds `keys` keys while it walks over the queries, `queries` at a step.
struct AttentionTile {
  int width, keys, queries, warps;
  bool shares_keys = false;  // only for where k and v are one tensor

  // Tiles of k, v, q and dy, and of p and ds.
  constexpr size_t shared_bytes() const {
    return size_t{2} * (((shares_keys ? 1 : 2) * keys + 2 * queries) * width + 2 * keys * queries);
  }
};

// The first that suits the head and fits the card is taken. The last takes any head.
constexpr AttentionTile kAttentionTiles[] = {
    {32, 64, 64, 4},        {64, 64, 64, 4},  {128, 64, 64, 8}, {256, 128, 32, 8, true},
    {256, 64, 32, 8, true}, {256, 64, 32, 8}, {256, 32, 16, 4}};
constexpr int kAttentionTileCount = sizeof kAttentionTiles / sizeof(AttentionTile);

struct AttentionGeometry {
  int tile;                // of kAttentionTiles
  int parts;               // blocks that share one head's keys
  int tiles_in_a_part;     // of keys
  size_t workspace_bytes;  // for dq's sums so far
  double extra_bytes;      // moved through the workspace

  int launches() const { return parts > 1 ? 2 : 1; }
};
AttentionGeometry backward_geometry(const Device& device, const kernels::AttentionShape& shape);

}  // namespace ddpm::mma
