// Attention's forward pass in one kernel, after FlashAttention (Dao et al. 2022).
//
// A block takes 64 queries, 16 for each of its warps, and walks over the keys. A step's scores live
// only in registers.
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

constexpr int kWarps = 4, kQueries = 16 * kWarps;

// The widest heads' mixture leaves registers for fewer scores.
constexpr int keys_in_a_step(int width) { return width <= 128 ? 64 : 32; }

// Of a lane's two rows. `largest` is in units of log 2, which a GPU's exponential takes.
struct RunningSoftmax {
  float largest[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};  // of this lane's columns only

  // Four neighbouring lanes share a row.
  template <class Combine>
  DDPM_DEVICE static float over_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(0xffffffffU, value, 1));
    return combine(value, __shfl_xor_sync(0xffffffffU, value, 2));
  }

  // Calls `use(value, row)` for each of the lane's values, where `row` is 0 or 1.
  template <int kBlocks, class Use>
  DDPM_DEVICE static void each(Sums (&blocks)[kBlocks], Use&& use) {
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; ++i) use(blocks[i / 8].values[i % 8], i / 2 % 2);
  }

  // Turns scores into weights, and rescales what was mixed before.
  template <class Scores, class Mixture>
  DDPM_DEVICE void take(Scores& scores, float scale, Mixture& mixture) {
    float top[2] = {-INFINITY, -INFINITY}, shrink[2];
    each(scores, [&](float score, int row) { top[row] = fmaxf(top[row], score); });
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      top[row] = over_row(top[row], [](float a, float b) { return fmaxf(a, b); });
      top[row] = fmaxf(scale * top[row], largest[row]);
      shrink[row] = power_of_two(largest[row] - top[row]);
      largest[row] = top[row];
      sum[row] *= shrink[row];
    }
    each(mixture, [&](float& value, int row) { value *= shrink[row]; });
    each(scores, [&](float& score, int row) {
      score = power_of_two(scale * score - largest[row]);
      sum[row] += score;
    });
  }
};

template <int kWidth, bool kPacked = true>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    attend(const __grid_constant__ kernels::Attention args, const Axes blocks) {
  constexpr int kKeys = keys_in_a_step(kWidth);
  extern __shared__ __align__(128) Half head_memory[];
  await_earlier_kernels();
  const kernels::AttentionShape& shape = args.shape;
  const Axes::Index block = blocks(blockIdx.x);
  const Head head = {shape, block.outer, block.middle};
  const int first_query = block.inner * kQueries;
  const Tile<kQueries, kWidth> queries = {shared_address(head_memory)};
  const Tile<kKeys, kWidth> keys = {queries.end()}, values = {keys.end()};
  const Dense k = head.of(args.k, shape.stride), v = head.of(args.v, shape.stride);

  // The last keys come first. Scores start at −∞ where there is no key, so the loop has no mask.
  const int last_step = (shape.tokens - 1) / kKeys * kKeys;
  WarpProduct<kQueries, kKeys, kWarps, false, false, /*kWarpsAcross=*/1> scores;
#pragma unroll
  for (int i = 0; i < kKeys / 2; ++i) {
    const bool has_key = last_step + i / 8 * 16 + Sums::column(i % 8) < shape.tokens;
    scores.blocks[0][i / 8].values[i % 8] = has_key ? 0 : -INFINITY;
  }
  WarpProduct<kQueries, kWidth, kWarps, false, true, /*kWarpsAcross=*/1> y = {};
  RunningSoftmax softmax;
  const float scale = shape.scale() * kLog2E;
  fetch_tokens<kWarps, kPacked>(queries, head.of(args.q, shape.stride), first_query);
  fetch_tokens<kWarps, kPacked>(keys, k, last_step);

  with_half_type(shape.type, [&](auto half) {
    using T = decltype(half);
    // The values arrive while the keys are used, and the next keys while the values are.
#pragma unroll 1
    for (int token = last_step; token >= 0; token -= kKeys) {
      await_copies<0>();
      fetch_tokens<kWarps, kPacked>(values, v, token);
      scores.template add<T>(queries, keys);
      await_copies<0>();
      if (token > 0) fetch_tokens<kWarps, kPacked>(keys, k, token - kKeys);
      softmax.take(scores.blocks[0], scale, y.blocks[0]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const Fragment weights = scores.blocks[0][key / 16].template as_left_operand<T>();
#pragma unroll
        for (int j = 0; j < kWidth / 16; ++j) {
          multiply_add<T>(y.blocks[0][j], weights,
                          values.template fragment<Side::right, true>(0, 16 * j, key));
        }
      }
      scores = {};
    }
  });

  float inverse[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float sum = softmax.over_row(softmax.sum[row], [](float a, float b) { return a + b; });
    inverse[row] = __fdividef(1, sum);
    const int token = first_query + y.first_row() + Sums::row(2 * row);
    if (args.log_sums != nullptr && lane() % 4 == 0 && token < shape.tokens) {
      args.log_sums[head.statistic_at(token)] = (softmax.largest[row] + __log2f(sum)) / kLog2E;
    }
  }
  softmax.each(y.blocks[0], [&](float& value, int row) { value *= inverse[row]; });
  __syncthreads();  // the tiles' memory is free
  head.write(y, args.y, shape.channels(), first_query, head_memory);
}

template <int kWidth, bool kPacked = true>
void launch_forward(Device& device, const kernels::Attention& args) {
  const kernels::AttentionShape& shape = args.shape;
  const int in_a_head = ceil_div(shape.tokens, kQueries),
            blocks = shape.batch * shape.heads * in_a_head;
  const size_t shared_bytes = (kQueries + 2 * keys_in_a_step(kWidth)) * kWidth * sizeof(Half);
  launch_kernel(device, attend<kWidth, kPacked>, {blocks, kWarps * kWarp, shared_bytes}, args,
                Axes(shape.heads, in_a_head));
}

}  // namespace

void attention(Device& device, const kernels::Attention& args) {
  const int width = args.shape.width;
  if (width % kChunk != 0) return launch_forward<256, false>(device, args);
  if (width <= 32) return launch_forward<32>(device, args);
  if (width <= 64) return launch_forward<64>(device, args);
  if (width <= 128) return launch_forward<128>(device, args);
  launch_forward<256>(device, args);
}

}  // namespace ddpm::mma
#else
void ddpm::mma::attention(Device& /*device*/, const kernels::Attention& /*args*/) {
  detail::not_built_for_gpu();
}
#endif
