// Attention's backward pass in one kernel. It makes the scores again, from q, k and each row's
// log of its sum, instead of reading them. kernels/nn/attention.h has the formulas.
//
// A third of the blocks make dq, a third dk and a third dv. Each owns its rows of one result, so
// nothing is added atomically and the bits repeat. That costs eight products where five would do.
//
//          owns       first         then          mixes
//   dq     queries    dp = dy·vᵀ    s = q·kᵀ      ds·k
//   dk     keys       dpᵀ = v·dyᵀ   sᵀ = k·qᵀ     dsᵀ·q
//   dv     keys       sᵀ = k·qᵀ                   pᵀ·dy
#include "kernels/core/parallel.h"
#include "kernels/mma/mma.h"

#ifdef __CUDACC__
#include "kernels/mma/attention_tiles.h"

namespace ddpm::mma {
namespace {

enum Role { kQueries, kKeys, kValues, kRoles };

// Replaces scores by p, or by ds where there is a dp. The step starts at token `other`.
template <bool kOwnsQueries, class Block>
DDPM_DEVICE void weigh(Scores& scores, const Scores& dp, const Block& block, Role role, int other,
                       const kernels::AttentionBackward& args) {
  const int tokens = args.shape.tokens;
  const float scale = args.shape.scale();
#pragma unroll
  for (int i = 0; i < kStepTokens / 2; ++i) {
    const int across = other + i / 8 * 16 + Sums::column(i % 8);
    const int query = kOwnsQueries ? block.own_token(Sums::row(i % 8)) : across;
    const int at = block.statistic_at(lesser(query, tokens - 1));
    float& score = scores[i / 8].values[i % 8];
    float weight = power_of_two((scale * score - __ldg(args.log_sums + at)) * kLog2E);
    if (role != kValues) weight *= dp[i / 8].values[i % 8] - __ldg(args.row_dots + at);
    score = across < tokens ? weight : 0;
  }
}

template <int kWidth, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    attend_backward(const __grid_constant__ kernels::AttentionBackward args) {
  using Block = HeadBlock<kWidth, kWarps>;
  extern __shared__ __align__(128) Half head_memory[];
  const kernels::AttentionShape& shape = args.shape;
  const Block block(shape, blockIdx.x / kRoles);
  const auto role = static_cast<Role>(blockIdx.x % kRoles);
  const auto by_role = [&](auto of_queries, auto of_keys, auto of_values) {
    return role == kQueries ? of_queries : role == kKeys ? of_keys : of_values;
  };
  const auto source = [&](const void* tensor, Role reads_dy) {
    return block.head_of(tensor, role == reads_dy ? shape.channels() : shape.stride);
  };
  const Dense early_source = source(by_role(args.v, args.dy, args.q), kKeys);
  const Dense late_source = source(by_role(args.k, args.q, args.dy), kValues);

  const typename Block::Own own_early = {head_memory};
  const typename Block::Own own_late = {own_early.values + own_early.kSize};
  const typename Block::Other early = {own_late.values + own_late.kSize};
  const typename Block::Other late = {early.values + early.kSize};
  block.fetch(own_early, source(by_role(args.dy, args.v, args.k), kQueries), block.first_token);
  if (role != kValues) {
    block.fetch(own_late, block.head_of(role == kQueries ? args.q : args.k, shape.stride),
                block.first_token);
  }
  block.fetch(early, early_source, 0);

  typename Block::Mixture gradient = {};
#pragma unroll 1
  for (int token = 0; token < shape.tokens; token += kStepTokens) {
    Scores first;
    await_copies<0>();
    block.fetch(late, late_source, token);
    block.compare(first, own_early, early);
    await_copies<0>();
    if (token + kStepTokens < shape.tokens) block.fetch(early, early_source, token + kStepTokens);
    Scores scores = {first[0], first[1]};
    if (role != kValues) block.compare(scores, own_late, late);
    if (role == kQueries) {
      weigh<true>(scores, first, block, role, token, args);
    } else {
      weigh<false>(scores, first, block, role, token, args);
    }
    block.mix(gradient, scores, late);
  }
  block.write(gradient, role == kValues ? 1 : shape.scale(), by_role(args.dq, args.dk, args.dv),
              shape.stride, head_memory);
}

template <int kWidth, int kWarps>
void launch_backward(Device& device, const kernels::AttentionBackward& args) {
  using Block = HeadBlock<kWidth, kWarps>;
  launch_heads(device, attend_backward<kWidth, kWarps>, kRoles * Block::blocks(args.shape),
               Block::kBlockThreads, Block::shared_bytes(2), args);
}

}  // namespace

void attention_backward(Device& device, const kernels::AttentionBackward& args) {
  // Turing's shared memory holds the widest heads for only two warps.
  if (args.shape.width > 128 && device.shared_memory_bytes < HeadBlock<256, 4>::shared_bytes(2)) {
    return launch_backward<256, 2>(device, args);
  }
  with_padded_width(args.shape.width,
                    [&](auto width) { launch_backward<width(), 4>(device, args); });
}

}  // namespace ddpm::mma
#else
void ddpm::mma::attention_backward(Device& /*device*/, const kernels::AttentionBackward& /*args*/) {
  detail::not_built_for_gpu();
}
#endif
