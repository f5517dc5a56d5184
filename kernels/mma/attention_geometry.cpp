#include "kernels/mma/attention_geometry.h"

#include "kernels/mma/geometry.h"

namespace ddpm::mma {

AttentionGeometry backward_geometry(const Device& device, const kernels::AttentionShape& shape) {
  // Code for Turing has only the tiles that fit Turing, whichever card runs it.
  const size_t room = compiled_capability(device) < 80 ? 64 << 10 : device.shared_memory_bytes;
  const auto suits = [&](const AttentionTile& tile) {
    return shape.width % 8 == 0 && shape.width <= tile.width && tile.shared_bytes() <= room &&
           (shape.shares_keys() || !tile.shares_keys);
  };
  int index = 0;
  while (index + 1 < kAttentionTileCount && !suits(kAttentionTiles[index])) ++index;
  const AttentionTile& tile = kAttentionTiles[index];

  // Where the heads alone cannot give each multiprocessor eight warps, their keys are shared out.
  const int heads = shape.batch * shape.heads, key_tiles = ceil_div(shape.tokens, tile.keys);
  const int wanted = greater(8 / tile.warps * device.multiprocessors / heads, 1);
  const int tiles_in_a_part = ceil_div(key_tiles, wanted),
            parts = ceil_div(key_tiles, tiles_in_a_part);
  const size_t sums = sizeof(float) * heads * round_up(shape.tokens, tile.queries) * tile.width;
  const int handovers = parts > 1 ? key_tiles : key_tiles - 1;
  return {index, parts, tiles_in_a_part, handovers > 0 ? parts * sums : 0, 2.0 * handovers * sums};
}

}  // namespace ddpm::mma
