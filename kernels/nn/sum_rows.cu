#include "kernels/nn/sum_rows.h"

#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

// A block takes a strip of `lanes()` packs; its threads are `lanes()` wide and `depth` deep.
template <int V>
struct SumRowsBody : SumRows {
  bool packable() const { return columns % V == 0; }
  DDPM_BOTH int lanes() const { return lesser(columns / V, 8); }
  DDPM_BOTH int strips() const { return ceil_div(columns / V, lanes()); }

  void run(Device& device) const {
    const int threads = lanes() * (device.tuning.for_gpu ? 32 : 4);
    for_each_block(device, {int64_t{parts} * strips(), threads, sizeof(float) * threads * V},
                   *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int width = lanes() * V, depth = block.threads / lanes();
    const int part = static_cast<int>(block.index / strips());
    const int first_column = static_cast<int>(block.index % strips()) * width;
    const int64_t begin = rows * part / parts, end = rows * (part + 1) / parts;
    auto* partial = reinterpret_cast<float*>(block.shared);  // [depth, width]

    block.phase([&](int thread) {
      const int column = first_column + thread % lanes() * V;
      Pack<V> sum{};
      for (int64_t r = begin + thread / lanes(); r < end && column < columns; r += depth) {
        const Pack<V> xs = load<V>(x, r * columns + column);
        sum = pack_of<V>([&](int i) { return sum[i] + xs[i]; });
      }
      store(partial + thread * V, sum);
    });
    block.phase([&](int thread) {
      for (int c = thread; c < width && first_column + c < columns; c += block.threads) {
        float sum = 0;
        for (int d = 0; d < depth; ++d) sum += partial[d * width + c];
        write(part, first_column + c, scale * sum);
      }
    });
  }

  DDPM_BOTH void write(int part, int column, float sum) const {
    const int width = right_half.data ? columns / 2 : columns;
    const SumTarget target = column < width ? out : right_half;
    float& place = target.data[int64_t{part} * width + column % width];
    place = target.accumulate ? place + sum : sum;
  }
};

}  // namespace

const Kernel<SumRows> sum_rows = packed_kernel<SumRows, SumRowsBody>("sum_rows");

}  // namespace ddpm::kernels
