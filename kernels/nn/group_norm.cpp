// GroupNorm's variants, and how the tiled one cuts up its work.
#include "kernels/nn/group_norm.h"

#include <numeric>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/nn/group_norm_tiling.h"

namespace ddpm::kernels {
namespace {

constexpr size_t kSector = 32;                // the least that a GPU reads from memory
constexpr size_t kSmallTileBytes = 32 << 10;  // several such blocks share a multiprocessor
constexpr size_t kCpuTileBytes = 512 << 10;   // stays in a core's second-level cache
constexpr int kLeastPixelsAThread = 8;        // or its set-up takes longer than its values
constexpr int kMostChunks = 64;               // every block adds up all chunks' sums

// Slabs hold whole groups and whole packs. The narrowest comes first.
std::vector<int> slab_widths(const GroupNormShape& shape) {
  std::vector<int> widths;
  if (shape.first_channels % kPack != 0) return widths;
  const int unit = std::lcm(kPack, shape.group_width());
  for (int width = unit; width <= lesser(shape.channels, 1024); width += unit) {
    if (shape.channels % width == 0) widths.push_back(width);
  }
  return widths;
}

template <class Args>
bool has_slabs(const Device&, const Args& args) {
  return !slab_widths(args.shape).empty();
}

}  // namespace

Tiling tile_group_norm(const Device& device, const GroupNormShape& shape, bool backward) {
  const std::vector<int> widths = slab_widths(shape);
  const size_t element = size_of(shape.type);
  const auto tile_bytes = [&](int slab) {
    return element * slab * shape.pixels * (backward ? 2 : 1);
  };
  const auto blocks = [&](int slab) { return int64_t{shape.batch} * (shape.channels / slab); };
  const auto narrowest = [&](size_t row_bytes) {
    for (int slab : widths) {
      if (slab * element >= row_bytes) return slab;
    }
    return widths.back();
  };
  const auto widened = [&](int slab, size_t byte_limit, int least_blocks) {
    for (int wider : widths) {
      if (tile_bytes(wider) <= byte_limit && blocks(wider) >= least_blocks) {
        slab = greater(slab, wider);
      }
    }
    return slab;
  };
  const auto tiling = [&](int slab, int threads, int chunks, size_t kept_bytes) {
    const int depth = lesser(threads / (slab / kPack), ceil_div(shape.pixels, chunks));
    return Tiling{slab, greater(depth, 1), chunks, kept_bytes};
  };

  if (!device.tuning.for_gpu) {
    // The choice ignores the thread count, so that results do too.
    const int slab = widened(narrowest(2 * kSector), kCpuTileBytes, 16);
    return tiling(slab, 1, 1, tile_bytes(slab));
  }
  for (size_t row_bytes : {kSector, kSector / 2}) {
    const int slab = widened(narrowest(row_bytes), kSmallTileBytes, 2 * device.multiprocessors);
    int threads = tile_bytes(slab) > 2 * kSmallTileBytes ? kMaxBlockThreads : 256;
    // With too few blocks for the card, every thread that can help is welcome.
    if (blocks(slab) >= device.multiprocessors || backward) {
      threads = lesser(threads, greater(slab / kPack * shape.pixels / kLeastPixelsAThread, kWarp));
    }
    const Tiling whole = tiling(slab, threads, 1, tile_bytes(slab));
    if (whole.shared_bytes() + 1024 <= device.shared_memory_bytes) return whole;
  }
  const int slab = narrowest(2 * kSector);
  // Rounded down: a few blocks more than fit at once would take a whole wave of their own.
  const auto chunks = static_cast<int>(int64_t{8} * device.multiprocessors / blocks(slab));
  return tiling(slab, 256, greater(lesser(lesser(chunks, kMostChunks), shape.pixels), 2), 0);
}

int group_norm_chunks(const Device& device, const GroupNormShape& shape, bool backward) {
  return slab_widths(shape).empty() ? 1 : tile_group_norm(device, shape, backward).chunks;
}

const Kernel<GroupNorm> group_norm = {
    "group_norm",
    {{{"tiled", group_norm_tiled, has_slabs<GroupNorm>}, {"plain", group_norm_plain}}}};

const Kernel<GroupNormBackward> group_norm_backward = {
    "group_norm_backward",
    {{{"tiled", group_norm_backward_tiled, has_slabs<GroupNormBackward>},
      {"plain", group_norm_backward_plain}}}};

}  // namespace ddpm::kernels
