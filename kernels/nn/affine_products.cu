#include "kernels/nn/affine_products.h"

#include "kernels/core/pack.h"
#include "kernels/core/packed.h"
#include "kernels/core/parallel.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

DDPM_BOTH void write_affine(const AffineProduct& product, int i, int j, float sum) {
  if (i >= product.rows || j > product.columns) return;
  const bool is_bias = j == product.columns;
  const Output& to = is_bias ? product.bias : product.weight;
  if (to.data == nullptr) return;
  const int at = is_bias ? i : i * product.columns + j;
  float value = product.alpha * sum + (is_bias && product.addend ? product.addend[i] : 0);
  if (is_bias ? product.adds_to_bias : product.adds_to_weight)
    value += load<1>(Input{to.data, to.type}, at)[0];
  store(to, at, Pack<1>{value});
}

// Each block takes one square of one product's result.
struct AffineSquares : AffineProducts {
  static constexpr int kSide = 32, kThreads = 256;

  DDPM_BOTH static int across(const AffineProduct& of) { return ceil_div(of.columns + 1, kSide); }
  DDPM_BOTH static int squares(const AffineProduct& of) {
    return ceil_div(of.rows, kSide) * across(of);
  }

  struct Square {
    const AffineProduct& product;
    int row, column;
  };
  DDPM_BOTH Square square_of(const Block& block) const {
    int index = 0, rest = static_cast<int>(block.index);
    while (rest >= squares(products[index])) rest -= squares(products[index++]);
    const AffineProduct& product = products[index];
    return {product, rest / across(product) * kSide, rest % across(product) * kSide};
  }

  Grid grid(size_t shared_bytes) const {
    int64_t blocks = 0;
    for (int i = 0; i < count; ++i) blocks += squares(products[i]);
    return {blocks, kThreads, shared_bytes};
  }
};

struct PlainAffine : AffineSquares {
  DDPM_BOTH void operator()(const Block& block) const {
    const Square square = square_of(block);
    const AffineProduct& product = square.product;
    block.phase([&](int thread) {
      for (int e = thread; e < kSide * kSide; e += kThreads) {
        const int i = square.row + e / kSide, j = square.column + e % kSide;
        float sum = 0;
        for (int k = 0; k < product.left.used_columns(); ++k)
          sum += product.left.at(i, k) * product.right.at(k, j);
        write_affine(product, i, j, sum);
      }
    });
  }
};

// Both operands pass through shared memory, a square at a time. A thread makes four neighbours.
struct TiledAffine : AffineSquares {
  static constexpr int kStride = kSide + 4, kFloats = kSide * kStride;

  DDPM_BOTH static void copy(const AffineMatrix& from, int row, int column, float* to, int thread) {
    DDPM_UNROLL_ON_GPU
    for (int e = thread; e < kSide * kSide; e += kThreads) {
      // Neighbouring threads read neighbouring values.
      const int i = from.transposed ? e % kSide : e / kSide,
                j = from.transposed ? e / kSide : e % kSide;
      to[i * kStride + j] = from.at(row + i, column + j);
    }
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const Square square = square_of(block);
    const AffineProduct& product = square.product;
    float *left = reinterpret_cast<float*>(block.shared), *right = left + kFloats,
          *sums = right + kFloats;
    const int depth = product.left.used_columns();
    for (int first = 0; first < depth; first += kSide) {
      block.phase([&](int thread) {
        copy(product.left, square.row, first, left, thread);
        copy(product.right, first, square.column, right, thread);
      });
      block.phase([&](int thread) {
        const int i = thread / 8, j = thread % 8 * 4;
        Pack<4> own = first == 0 ? Pack<4>{} : load<4>(sums + 4 * thread);
        DDPM_LOADS_AHEAD
        for (int k = 0; k < kSide; k += 4) {
          const Pack<4> a = load<4>(left + i * kStride + k);
          DDPM_UNROLL_ON_GPU
          for (int d = 0; d < 4; ++d) {
            const Pack<4> b = load<4>(right + (k + d) * kStride + j);
            own = pack_of<4>([&](int e) { return own[e] + a[d] * b[e]; });
          }
        }
        if (first + kSide < depth) return store(sums + 4 * thread, own);
        DDPM_UNROLL_ON_GPU
        for (int e = 0; e < 4; ++e)
          write_affine(product, square.row + i, square.column + j + e, own[e]);
      });
    }
  }
};

void run_tiled_affine(Device& device, const AffineProducts& args) {
  const TiledAffine body = {args};
  for_each_block(device, body.grid(3 * TiledAffine::kFloats * sizeof(float)), body);
}

void run_plain_affine(Device& device, const AffineProducts& args) {
  const PlainAffine body = {args};
  for_each_block(device, body.grid(0), body);
}

}  // namespace

constinit const Kernel<AffineProducts> affine_products =
    with_rows(Kernel<AffineProducts>{"affine_products",
                                     {{{"tiled", run_tiled_affine}, {"plain", run_plain_affine}}}},
              by_rows);

}  // namespace ddpm::kernels
