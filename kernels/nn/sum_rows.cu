#include "kernels/nn/sum_rows.h"

#include "kernels/core/packed.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

// A block takes a strip of `packs()` packs; its threads are `packs()` wide and `depth` deep.
template <int V>
struct StripSum {
  static constexpr int kMostPacks = 8, kCastPacks = 4;  // the second, for each thread

  const RowSum& sum;
  int threads;

  DDPM_BOTH bool is_cast() const { return sum.rows == 1 && sum.right_half.data == nullptr; }
  DDPM_BOTH int packs() const { return lesser(sum.columns / V, kMostPacks); }
  DDPM_BOTH int strips() const { return ceil_div(sum.columns / V, packs()); }
  DDPM_BOTH int blocks() const {
    return is_cast() ? ceil_div(sum.columns / V, kCastPacks * threads) : sum.parts * strips();
  }

  DDPM_BOTH void operator()(const Block& block, int index) const {
    if (is_cast()) return block.phase([&](int thread) { cast(index, thread); });
    const int width = packs() * V, depth = threads / kMostPacks;
    const int part = index / strips(), first_column = index % strips() * width;
    const int64_t begin = int64_t{sum.rows} * part / sum.parts;
    const int64_t end = int64_t{sum.rows} * (part + 1) / sum.parts;
    auto* partial = reinterpret_cast<float*>(block.shared);  // [depth, width]

    block.phase([&](int thread) {
      if (thread >= depth * packs()) return;
      const int column = first_column + thread % packs() * V;
      Pack<V> total{};
      for (int64_t r = begin + thread / packs(); r < end && column < sum.columns; r += depth) {
        const Pack<V> xs = load<V>(sum.x, r * sum.columns + column);
        total = pack_of<V>([&](int i) { return total[i] + xs[i]; });
      }
      store(partial + thread * V, total);
    });
    block.phase([&](int thread) {
      for (int c = thread; c < width && first_column + c < sum.columns; c += threads) {
        float total = 0;
        for (int d = 0; d < depth; ++d) total += partial[d * width + c];
        write(part, first_column + c, sum.scale * total);
      }
    });
  }

  DDPM_BOTH void write(int part, int column, float total) const {
    const int width = sum.right_half.data ? sum.columns / 2 : sum.columns;
    const SumTarget target = column < width ? sum.out : sum.right_half;
    float& place = target.data[int64_t{part} * width + column % width];
    place = target.accumulate ? place + total : total;
  }

  DDPM_BOTH void cast(int index, int thread) const {
    for (int i = 0; i < kCastPacks; ++i) {
      const int64_t at = ((int64_t{index} * kCastPacks + i) * threads + thread) * V;
      if (at >= sum.columns) return;
      const Pack<V> xs = load<V>(sum.x, at);
      const Pack<V> before = sum.out.accumulate ? load<V>(sum.out.data + at) : Pack<V>{};
      store(sum.out.data + at, pack_of<V>([&](int j) { return before[j] + sum.scale * xs[j]; }));
    }
  }
};

// Each sum takes packs of V where its columns allow.
template <int V>
struct SumRowsBody : SumRows {
  int ends[kMostSums] = {};  // of each sum's blocks

  static bool packable() { return true; }

  void run(Device& device) {
    const int threads = device.tuning.for_gpu ? 256 : 32;
    int blocks = 0;
    for (int i = 0; i < count; ++i) {
      ends[i] = blocks += sums[i].columns % V == 0 ? StripSum<V>{sums[i], threads}.blocks()
                                                   : StripSum<1>{sums[i], threads}.blocks();
    }
    for_each_block(device, {blocks, threads, sizeof(float) * threads * V}, *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    int low = 0, high = count - 1;
    while (low < high) {
      const int middle = (low + high) / 2;
      if (block.index < ends[middle]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const int index = static_cast<int>(block.index) - (low > 0 ? ends[low - 1] : 0);
    if (sums[low].columns % V == 0) return StripSum<V>{sums[low], block.threads}(block, index);
    StripSum<1>{sums[low], block.threads}(block, index);
  }
};
static_assert(sizeof(SumRowsBody<1>) <= 4096);

}  // namespace

constinit const Kernel<SumRows> sum_rows =
    with_rows(packed_kernel<SumRows, SumRowsBody>("sum_rows"), by_rows);

}  // namespace ddpm::kernels
