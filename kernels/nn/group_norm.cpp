// GroupNorm's variants, and how the tiled ones cut up their work.
#include "kernels/nn/group_norm.h"

#include <numeric>
#include <optional>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/nn/group_norm_tiling.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

constexpr size_t kSector = 32;                // the least that a GPU reads from memory
constexpr size_t kSmallTileBytes = 32 << 10;  // several such blocks share a multiprocessor
constexpr size_t kCpuTileBytes = 512 << 10;   // stays in a core's second-level cache
constexpr int kLeastPixelsAThread = 8;        // or its set-up takes longer than its values
constexpr int kMostChunks = 64;               // every block adds up all chunks' sums

// How a tiling differs from the usual one: by twice, four times or half its channels, or by twice
// its threads. Wider rows suit the memory, and smaller tiles let more blocks overlap.
enum class Stretch { none, wide, wider, narrow, deep };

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

// The ways to cut up one shape.
class Tilings {
 public:
  Tilings(const Device& device, const GroupNormShape& shape, bool backward)
      : device_(device), shape_(shape), backward_(backward), widths_(slab_widths(shape)) {}

  bool exist() const {
    return !widths_.empty() && !(backward_ && shape_.has_groups_of_one_value());
  }

  Tiling usual() const {
    if (!device_.tuning.for_gpu) {
      // The choice ignores the thread count, so that results do too.
      const int slab = widened(narrowest(2 * kSector), kCpuTileBytes, 16);
      return cut(slab, 1, 1);
    }
    for (size_t row_bytes : {kSector, kSector / 2}) {
      const int slab = widened(narrowest(row_bytes), kSmallTileBytes, 2 * device_.multiprocessors);
      if (const Tiling whole = cut(slab, threads_for(slab), 1); fits(whole)) return whole;
    }
    const int slab = narrowest(2 * kSector);
    // Rounded down: a few blocks more than fit at once would take a whole wave of their own.
    const auto chunks = static_cast<int>(int64_t{8} * device_.multiprocessors / blocks(slab));
    return cut(slab, 256, greater(lesser(lesser(chunks, kMostChunks), shape_.pixels), 2));
  }

  // Absent if it is no different, or does not fit. It has the usual one's chunks, which the
  // operands' shapes depend on.
  std::optional<Tiling> other(Stretch stretch) const {
    if (!device_.tuning.for_gpu) return std::nullopt;
    const Tiling first = usual();
    const size_t row_bytes = first.slab * size_of(shape_.type);
    int slab = first.slab;
    if (stretch == Stretch::narrow) slab = narrowest(greater(row_bytes / 2, kSector));
    if (stretch == Stretch::wide) slab = narrowest(2 * row_bytes);
    if (stretch == Stretch::wider) slab = narrowest(4 * row_bytes);
    const int threads = first.chunks > 1 ? 256 : threads_for(slab);
    const Tiling made =
        cut(slab, stretch == Stretch::deep ? lesser(2 * threads, kMaxBlockThreads) : threads,
            first.chunks);
    const bool is_new = stretch == Stretch::deep     ? made.depth > first.depth
                        : stretch == Stretch::narrow ? slab < first.slab
                        : stretch == Stretch::wide   ? slab > first.slab
                                                     : slab > narrowest(2 * row_bytes);
    return is_new && fits(made) ? std::optional(made) : std::nullopt;
  }

 private:
  size_t tile_bytes(int slab) const {
    return size_of(shape_.type) * slab * shape_.pixels * (backward_ ? 2 : 1);
  }
  int64_t blocks(int slab) const { return int64_t{shape_.batch} * (shape_.channels / slab); }
  bool fits(const Tiling& tiling) const {
    return tiling.shared_bytes() <= detail::most_shared_bytes(device_);
  }

  int narrowest(size_t row_bytes) const {
    for (int slab : widths_) {
      if (slab * size_of(shape_.type) >= row_bytes) return slab;
    }
    return widths_.back();
  }

  int widened(int slab, size_t byte_limit, int least_blocks) const {
    for (int wider : widths_) {
      if (tile_bytes(wider) <= byte_limit && blocks(wider) >= least_blocks)
        slab = greater(slab, wider);
    }
    return slab;
  }

  int threads_for(int slab) const {
    const int most = tile_bytes(slab) > 2 * kSmallTileBytes ? kMaxBlockThreads : 256;
    // With too few blocks for the card, every thread that can help is welcome.
    if (blocks(slab) < device_.multiprocessors && !backward_) return most;
    return lesser(most, greater(slab / kPack * shape_.pixels / kLeastPixelsAThread, kWarp));
  }

  Tiling cut(int slab, int threads, int chunks) const {
    const int depth = lesser(threads / (slab / kPack), ceil_div(shape_.pixels, chunks));
    return {slab, greater(depth, 1), chunks, chunks == 1 ? tile_bytes(slab) : 0};
  }

  const Device& device_;
  GroupNormShape shape_;
  bool backward_;
  std::vector<int> widths_;
};

template <Stretch kStretch, class Args>
std::optional<Tiling> tiling_of(const Device& device, const Args& args) {
  const Tilings tilings(device, args.shape, std::is_same_v<Args, GroupNormBackward>);
  if (!tilings.exist()) return std::nullopt;
  return kStretch == Stretch::none ? tilings.usual() : tilings.other(kStretch);
}

template <Stretch kStretch, class Args>
constexpr Variant<Args> tiled(const char* name) {
  return {name,
          [](Device& device, const Args& args) {
            group_norm_tiled(device, args, tiling_of<kStretch>(device, args).value());
          },
          [](const Device& device, const Args& args) {
            return tiling_of<kStretch>(device, args).has_value();
          }};
}

// Dropout's mask has a byte for eight channels.
template <class Args>
bool rows_serve(const Device& device, const Args& args) {
  const GroupNormShape& shape = args.shape;
  return !device.tuning.for_gpu && !shape.has_groups_of_one_value() &&
         (args.dropout.threshold == 0 || (shape.channels | shape.first_channels) % kPack == 0);
}

template <class Args>
constexpr Kernel<Args> norm_kernel(const char* name, void (*plain)(Device&, const Args&)) {
  return {name,
          {{{"rows", by_rows, rows_serve<Args>},
            tiled<Stretch::none, Args>("tiled"),
            tiled<Stretch::wide, Args>("tiled_wide"),
            tiled<Stretch::wider, Args>("tiled_wider"),
            tiled<Stretch::narrow, Args>("tiled_narrow"),
            tiled<Stretch::deep, Args>("tiled_deep"),
            {"plain", plain}}}};
}

}  // namespace

int group_norm_chunks(const Device& device, const GroupNormShape& shape, bool backward) {
  const Tilings tilings(device, shape, backward);
  return tilings.exist() ? tilings.usual().chunks : 1;
}

constinit const Kernel<GroupNorm> group_norm = norm_kernel("group_norm", group_norm_plain);
constinit const Kernel<GroupNormBackward> group_norm_backward =
    norm_kernel("group_norm_backward", group_norm_backward_plain);

}  // namespace ddpm::kernels
