// Attention's forward pass in one kernel, after FlashAttention (Dao et al. 2022).
//
// A softmax needs its row's largest score and its sum, and neither is known before the last key. So
// each row keeps both as they stand so far (Milakov and Gimelshein 2018). When the largest grows,
// the sum and the mixture of values shrink to match.
#include "kernels/core/parallel.h"
#include "kernels/mma/mma.h"

#ifdef __CUDACC__
#include "kernels/mma/attention_tiles.h"

namespace ddpm::mma {
namespace {

// Of a lane's two rows. Scores are in units of log 2, which a GPU's exponential takes.
struct RunningSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};  // of this lane's columns only

  DDPM_DEVICE static int which(int i) { return i / 2 % 2; }

  // Four neighbouring lanes share a row.
  template <class Combine>
  DDPM_DEVICE static float over_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, 1));
    return combine(value, __shfl_xor_sync(0xffffffffU, value, 2));
  }

  template <int kBlocks>
  DDPM_DEVICE static void scale_rows(Sums (&blocks)[kBlocks], const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; ++i) blocks[i / 8].values[i % 8] *= factors[which(i)];
  }

  // Turns the scores of `keys` keys into weights, and rescales what was mixed before.
  template <class Mixture>
  DDPM_DEVICE void take(Scores& scores, float scale, int keys, Mixture& mixture) {
    float top[2] = {largest[0], largest[1]}, shrink[2];
#pragma unroll
    for (int i = 0; i < kStepTokens / 2; ++i) {
      float& score = scores[i / 8].values[i % 8];
      score = i / 8 * 16 + Sums::column(i % 8) < keys ? scale * score : -INFINITY;
      top[which(i)] = fmaxf(top[which(i)], score);
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      top[row] = over_row(top[row], [](float a, float b) { return fmaxf(a, b); });
      shrink[row] = power_of_two(largest[row] - top[row]);
      largest[row] = top[row];
      sum[row] *= shrink[row];
    }
    scale_rows(mixture, shrink);
#pragma unroll
    for (int i = 0; i < kStepTokens / 2; ++i) {
      float& score = scores[i / 8].values[i % 8];
      score = power_of_two(score - largest[which(i)]);
      sum[which(i)] += score;
    }
  }
};

template <int kWidth>
__global__ void __launch_bounds__(4 * kWarp, 2)
    attend(const __grid_constant__ kernels::Attention args) {
  using Block = HeadBlock<kWidth, 4>;
  extern __shared__ __align__(128) Half head_memory[];
  const kernels::AttentionShape& shape = args.shape;
  const Block block(shape, blockIdx.x);
  const typename Block::Own queries = {head_memory};
  const typename Block::Other keys = {queries.values + queries.kSize};
  const typename Block::Other values = {keys.values + keys.kSize};
  const Dense k = block.head_of(args.k, shape.stride), v = block.head_of(args.v, shape.stride);

  typename Block::Mixture y = {};
  RunningSoftmax softmax;
  const float scale = shape.scale() * kLog2E;
  block.fetch(queries, block.head_of(args.q, shape.stride), block.first_token);
  block.fetch(keys, k, 0);
  // The values arrive while the keys are used, and the next keys while the values are.
#pragma unroll 1
  for (int token = 0; token < shape.tokens; token += kStepTokens) {
    Scores scores;
    await_copies<0>();
    block.fetch(values, v, token);
    block.compare(scores, queries, keys);
    await_copies<0>();
    if (token + kStepTokens < shape.tokens) block.fetch(keys, k, token + kStepTokens);
    softmax.take(scores, scale, shape.tokens - token, y);
    block.mix(y, scores, values);
  }

  float inverse[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float sum = softmax.over_row(softmax.sum[row], [](float a, float b) { return a + b; });
    inverse[row] = __fdividef(1, sum);
    const int token = block.own_token(Sums::row(2 * row));
    if (args.log_sums != nullptr && lane() % 4 == 0 && token < shape.tokens) {
      args.log_sums[block.statistic_at(token)] = (softmax.largest[row] + __log2f(sum)) / kLog2E;
    }
  }
  softmax.scale_rows(y, inverse);
  block.write(y, 1, args.y, shape.channels(), head_memory);
}

}  // namespace

void attention(Device& device, const kernels::Attention& args) {
  with_padded_width(args.shape.width, [&](auto width) {
    using Block = HeadBlock<width(), 4>;
    launch_heads(device, attend<width()>, Block::blocks(args.shape), Block::kBlockThreads,
                 Block::shared_bytes(1), args);
  });
}

}  // namespace ddpm::mma
#else
void ddpm::mma::attention(Device& /*device*/, const kernels::Attention& /*args*/) {
  detail::not_built_for_gpu();
}
#endif
