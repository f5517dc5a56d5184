// How the tiled GroupNorm cuts up an image, and the sums that both of its passes need.
//
// A block takes a slab of whole groups. Its threads are one pack wide each and `depth` pixels
// deep, so a thread stays on the same eight channels and keeps their coefficients in registers.
// Sums are taken per channel first, because a pack spans several groups, or part of one.
//
// If the tile fits in shared memory, one launch reads it once and keeps it there. If not, the
// pixels are cut into chunks: one launch sums each chunk, and a second reads it again and writes.
#pragma once

#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"
#include "kernels/nn/group_norm.h"

namespace ddpm::kernels {

struct Tiling {
  int slab;           // channels
  int depth;          // pixels that a block's threads take at once
  int chunks;         // of each image's pixels
  size_t kept_bytes;  // of the tile; 0 when there are several chunks

  DDPM_BOTH int packs() const { return static_cast<int>(static_cast<unsigned>(slab) / kPack); }
  // Two sums for each thread and channel, two for each channel, and five coefficients.
  DDPM_BOTH int scratch_floats() const { return (2 * depth + 7) * slab; }
  size_t shared_bytes() const { return scratch_floats() * sizeof(float) + kept_bytes; }
  Grid grid(const GroupNormShape& shape) const {
    return {int64_t{shape.batch} * chunks * (shape.channels / slab), packs() * depth,
            shared_bytes()};
  }
};

enum class Stage { whole, sum_chunks, finish_chunks };

// Runs `Body<T, stage>{args, tiling}` in one launch or two.
template <template <class, Stage> class Body, class Args>
void run_stages(Device& device, const Args& args, const Tiling& tiling) {
  const Grid grid = tiling.grid(args.shape);
  with_float_type(args.shape.type, [&](auto zero) {
    using T = decltype(zero);
    if (tiling.chunks == 1)
      return for_each_block(device, grid, Body<T, Stage::whole>{args, tiling});
    for_each_block(device, grid, Body<T, Stage::sum_chunks>{args, tiling});
    for_each_block(device, grid, Body<T, Stage::finish_chunks>{args, tiling});
  });
}

// One block's place in the tensor, and its shared memory.
struct Tile {
  const Block& block;
  const GroupNormShape& shape;
  const Tiling& tiling;
  int image, chunk, first_channel, begin, end;  // the last two count pixels

  DDPM_BOTH Tile(const Block& own, const GroupNormShape& tensor, const Tiling& cut)
      : block(own), shape(tensor), tiling(cut) {
    // Neighbouring blocks take neighbouring slabs, and so share the memory lines that they split.
    const int slabs = shape.channels / tiling.slab, index = static_cast<int>(block.index);
    first_channel = index % slabs * tiling.slab;
    chunk = index / slabs % tiling.chunks;
    image = index / slabs / tiling.chunks;
    const int length = ceil_div(shape.pixels, tiling.chunks);
    begin = chunk * length;
    end = lesser(begin + length, shape.pixels);
  }

  // Within the slab.
  DDPM_BOTH int channel_of(int thread) const { return thread % tiling.packs() * kPack; }
  DDPM_BOTH int first_pixel_of(int thread) const { return begin + thread / tiling.packs(); }
  DDPM_BOTH int64_t first_row() const { return int64_t{image} * shape.pixels; }

  // `which` is 0 or 1 in the first two.
  DDPM_BOTH float* thread_sums(int which) const {
    return reinterpret_cast<float*>(block.shared) + which * tiling.depth * tiling.slab;
  }
  DDPM_BOTH float* channel_sums(int which) const { return thread_sums(2) + which * tiling.slab; }
  DDPM_BOTH float* coefficients(int which) const { return channel_sums(2 + which); }
  template <class T>
  DDPM_BOTH T* kept() const {
    return reinterpret_cast<T*>(block.shared + tiling.scratch_floats() * sizeof(float));
  }

  // Calls `work(c)` for each channel of the slab, as one phase.
  template <class Work>
  DDPM_BOTH void each_channel(Work&& work) const {
    block.phase([&](int thread) {
      DDPM_STAY_A_LOOP
      for (int c = thread; c < tiling.slab; c += block.threads) work(c);
    });
  }

  // Calls `use(p, read(p))` for each of a thread's pixels, with kAhead reads before the first use.
  // A compiler will not move a read above a write itself, and one read at a time cannot fill the
  // memory's latency.
  template <int kAhead, class Read, class Use>
  DDPM_BOTH void each_pixel(int thread, Read&& read, Use&& use) const {
    for (int first = first_pixel_of(thread); first < end; first += kAhead * tiling.depth) {
      decltype(read(0)) values[kAhead];
      DDPM_UNROLL_ON_GPU
      for (int i = 0; i < kAhead; ++i) {
        const int p = first + i * tiling.depth;
        values[i] = read(p < end ? p : first);
      }
      DDPM_UNROLL_ON_GPU
      for (int i = 0; i < kAhead; ++i) {
        if (first + i * tiling.depth < end) use(first + i * tiling.depth, values[i]);
      }
    }
  }

  // Copies a thread's pixels, `stride` apart, into `to`, where they are a slab apart.
  template <class T>
  DDPM_BOTH void start_copies(int thread, T* to, const T* from, int stride) const {
    for (int p = first_pixel_of(thread); p < end; p += tiling.depth) {
      start_copy<kPack>(to + p * tiling.slab, from + p * stride);
    }
  }

  // A narrow slab is deep. All threads first fold the first `count` sums into kFoldedRows rows,
  // so that the few who finish them have little left to add.
  static constexpr int kFoldedRows = 8;
  DDPM_BOTH void fold_thread_sums(int count) const {
    if (tiling.depth <= kFoldedRows) return;
    const int folded = kFoldedRows * tiling.slab;
    block.phase([&](int thread) {
      DDPM_STAY_A_LOOP
      for (int i = thread; i < count * folded; i += block.threads) {
        float *sums = thread_sums(i / folded), sum = 0;
        for (int at = i % folded; at < tiling.depth * tiling.slab; at += folded) sum += sums[at];
        sums[i % folded] = sum;
      }
    });
  }

  // After `fold_thread_sums`.
  DDPM_BOTH float over_threads(int which, int c) const {
    float sum = 0;
    for (int d = 0; d < lesser(tiling.depth, kFoldedRows); ++d)
      sum += thread_sums(which)[d * tiling.slab + c];
    return sum;
  }

  // Brings the threads' sums one stage nearer to `channel_sums` over the whole image.
  template <Stage kStage>
  DDPM_BOTH void collect_sums(float* workspace) const {
    const auto of_chunk = [&](int other, int which, int c) -> float& {
      const int64_t row = (int64_t{image} * tiling.chunks + other) * 2 + which;
      return workspace[row * shape.channels + first_channel + c];
    };
    if constexpr (kStage != Stage::finish_chunks) fold_thread_sums(2);
    block.phase([&](int thread) {
      DDPM_STAY_A_LOOP
      for (int i = thread; i < 2 * tiling.slab; i += block.threads) {
        const int which = i / tiling.slab, c = i % tiling.slab;
        if constexpr (kStage == Stage::whole) {
          channel_sums(which)[c] = over_threads(which, c);
        } else if constexpr (kStage == Stage::sum_chunks) {
          of_chunk(chunk, which, c) = over_threads(which, c);
        } else {
          float sum = 0;
          for (int other = 0; other < tiling.chunks; ++other) sum += of_chunk(other, which, c);
          channel_sums(which)[c] = sum;
        }
      }
    });
  }

  // The mean of `term(channel)` over the channels of c's group.
  template <class Term>
  DDPM_BOTH float over_group(int c, Term&& term) const {
    const int width = shape.group_width(), first = c / width * width;
    float sum = 0;
    for (int other = first; other < first + width; ++other) sum += term(other);
    return sum / width;
  }
};

}  // namespace ddpm::kernels
