// Attention's backward pass. It makes the scores again, from q, k and each row's log of its sum,
// instead of reading them. kernels/core/attention.h has the formulas.
//
// A block holds a tile of keys and walks over the queries. Each step takes five products:
//
//   s = q·kᵀ      dp = dy·vᵀ                     these become p and ds, in shared memory
//   dv += pᵀ·dy   dk += dsᵀ·q   dq += ds·k
//
// dk and dv stay in registers. dq needs every key, and atomic adds would make its rounding depend
// on timing. So one block takes a head's tiles of keys one after another, and each thread hands its
// own sums of dq on to itself through a workspace.
#include "kernels/core/parallel.h"
#include "kernels/mma/attention_geometry.h"
#include "kernels/mma/mma.h"

#ifdef __CUDACC__
#include "kernels/mma/attention_tiles.h"

namespace ddpm::mma {
namespace {

using kernels::AttentionBackward;

template <int kIndex>
struct Backward {
  static constexpr AttentionTile kTile = kAttentionTiles[kIndex];
  static constexpr int kWidth = kTile.width, kKeys = kTile.keys, kQueries = kTile.queries;
  static constexpr int kWarps = kTile.warps, kThreads = kWarps * kWarp;
  static constexpr bool kPacked = kIndex + 1 < kAttentionTileCount;
  static constexpr bool kFitsTuring = kTile.shared_bytes() <= 64 << 10;
  static constexpr int kScoreWarps = lesser(kWarps, kQueries* kKeys / (16 * 16));

  using Scores = WarpProduct<kQueries, kKeys, kScoreWarps, false, false>;
  using KeyGradient = WarpProduct<kKeys, kWidth, kWarps, true, true>;
  using QueryGradient = WarpProduct<kQueries, kWidth, kWarps, false, true>;
  static_assert(KeyGradient::kStagingBytes <= kTile.shared_bytes());

  const AttentionBackward& args;
  const float scale;
  const Head head;
  const Tile<kKeys, kWidth> k, v = {kTile.shares_keys ? k.address : k.end()};
  const Tile<kQueries, kWidth> q = {v.end()}, dy = {q.end()};
  const Tile<kQueries, kKeys> p = {dy.end()}, ds = {p.end()};

  template <class Tile>
  DDPM_DEVICE void fetch(Tile tile, const void* tensor, int stride, int first) const {
    fetch_tokens<kWarps, kPacked>(tile, head.of(tensor, stride), first);
  }
  DDPM_DEVICE void fetch_queries(int first) const {
    fetch(q, args.q, args.shape.stride, first);
    fetch(dy, args.dy, args.shape.channels(), first);
  }

  // Makes p, and ds times the scale. Tokens past the last are zeros and add nothing, as long as
  // their p is finite. No true p exceeds 1, so that is its limit.
  template <class T>
  DDPM_DEVICE void weigh(int first_query) const {
    float log_sums[Scores::kRows][2], row_dots[Scores::kRows][2];
#pragma unroll
    for (int i = 0; i < 2 * Scores::kRows; ++i) {
      const int query = first_query + Scores::first_row() + 8 * i + lane() / 4;
      const int at = head.statistic_at(lesser(query, args.shape.tokens - 1));
      log_sums[i / 2][i % 2] = args.log_sums[at] * kLog2E;
      row_dots[i / 2][i % 2] = args.row_dots[at] * scale;
    }
    Scores s = {}, dp = {};
#pragma unroll
    for (int c = 0; c < kWidth; c += 16) {
      auto fragments = Scores::load(q, k, c);
      s.template multiply<T>(fragments);
      if constexpr (kTile.shares_keys) {
        Scores::load_left(fragments, dy, c);
      } else {
        fragments = Scores::load(dy, v, c);
      }
      dp.template multiply<T>(fragments);
    }
    Scores::each_block([&](int i, int j) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        float &score = s.blocks[i][j].values[e], &slope = dp.blocks[i][j].values[e];
        score = power_of_two(fminf(scale * kLog2E * score - log_sums[i][e / 2 % 2], 0));
        slope = score * (scale * slope - row_dots[i][e / 2 % 2]);
      }
    });
    s.template store<T>(p);
    dp.template store<T>(ds);
  }

  // A thread's sums of dq lie in the workspace as they do in its registers.
  DDPM_DEVICE static float* sums_of(const AttentionBackward& args, int block, int first_query) {
    const size_t tokens = size_t{1} * block * round_up(args.shape.tokens, kQueries) + first_query;
    return args.workspace + tokens * kWidth + 4 * threadIdx.x;
  }
  // Calls `use(values, offset)` for each four of them.
  template <class Use>
  DDPM_DEVICE static void each_four(QueryGradient& dq, Use&& use) {
    QueryGradient::each_block([&](int i, int j) {
      const int offset = (i * QueryGradient::kColumns + j) * 8 * kThreads;
      use(reinterpret_cast<Pack<4>&>(dq.blocks[i][j].values[0]), offset);
      use(reinterpret_cast<Pack<4>&>(dq.blocks[i][j].values[4]), offset + 4 * kThreads);
    });
  }

  // Straight from the registers, since shared memory is in use.
  template <class T>
  DDPM_DEVICE static void write_dq(const QueryGradient& dq, const AttentionBackward& args,
                                   const Head& head, int first_query) {
    const unsigned thread = thread_now();
    const int own_row = dq.first_row(thread / kWarp) + Sums::row(0, thread % kWarp);
    const int own_column = dq.first_column(thread / kWarp) + Sums::column(0, thread % kWarp);
    const int width = args.shape.width - own_column;
#pragma unroll
    for (int i = 0; i < 2 * dq.kRows; ++i) {
      const int row = head.offset_of(first_query + own_row + 8 * i, args.shape.stride);
      T* to = static_cast<T*>(args.dq) + row + own_column;
#pragma unroll
      for (int j = 0; j < 2 * dq.kColumns; ++j) {
        const float* pair = dq.blocks[i / 2][j / 2].values + i % 2 * 2 + j % 2 * 4;
        if (row < 0 || 8 * j >= width) continue;
        if constexpr (kPacked) {
          *reinterpret_cast<uint32_t*>(to + 8 * j) = pair_of<T>(pair[0], pair[1]);
        } else {
          to[8 * j] = T(pair[0]);
          if (8 * j + 1 < width) to[8 * j + 1] = T(pair[1]);
        }
      }
    }
  }

  // One tile of keys against all queries. Where k and v are one, so are their gradients.
  template <class T>
  DDPM_DEVICE void walk(KeyGradient& dk, KeyGradient& dv, bool starts_dq, bool ends_dq) const {
#pragma unroll 1
    for (int query = 0; query < args.shape.tokens; query += kQueries) {
      await_copies<0>();
      if (kScoreWarps == kWarps || warp() < kScoreWarps) weigh<T>(query);
      __syncthreads();
      dv.template add<T>(p, dy);
      dk.template add<T>(ds, q);
      __syncthreads();
      fetch_queries(query + kQueries);  // they arrive during the last product

      QueryGradient dq = {};
      float* sums = sums_of(args, blockIdx.x, query);
      if (!starts_dq) each_four(dq, [&](Pack<4>& four, int at) { four = load<4>(sums + at); });
      dq.template add<T>(ds, k);
      if (ends_dq) {
        write_dq<T>(dq, args, head, query);
      } else {
        each_four(dq, [&](const Pack<4>& four, int at) { store(sums + at, four); });
      }
    }
  }
};

template <int kIndex>
__global__ void __launch_bounds__(Backward<kIndex>::kThreads, 256 / Backward<kIndex>::kThreads)
    attend_backward(const __grid_constant__ AttentionBackward args, const AttentionGeometry g,
                    const Axes blocks, const float scale) {
  using Pass = Backward<kIndex>;
  if constexpr (!kIsTuring || Pass::kFitsTuring) {
    extern __shared__ __align__(128) Half head_memory[];
    await_earlier_kernels();
    const kernels::AttentionShape& shape = args.shape;
    const Axes::Index block = blocks(blockIdx.x);
    const Pass pass = {
        args, scale, {shape, block.outer, block.middle}, {shared_address(head_memory)}};
    const int first = block.inner * g.tiles_in_a_part * Pass::kKeys;
    const int last = lesser(first + g.tiles_in_a_part * Pass::kKeys, shape.tokens);
#pragma unroll 1
    for (int key = first; key < last; key += Pass::kKeys) {
      __syncthreads();  // the last tile's gradients have left shared memory
      pass.fetch(pass.k, args.k, shape.stride, key);
      if (!Pass::kTile.shares_keys) pass.fetch(pass.v, args.v, shape.stride, key);
      pass.fetch_queries(0);
      typename Pass::KeyGradient dk = {}, dv = {};
      with_half_type(shape.type, [&](auto half) {
        pass.template walk<decltype(half)>(dk, Pass::kTile.shares_keys ? dk : dv, key == first,
                                           g.parts == 1 && key + Pass::kKeys >= last);
      });

      await_copies<0>();  // the tiles' memory is free
      if constexpr (!Pass::kTile.shares_keys) {
        if (args.dk == args.dv) {
          dk.each_block([&](int i, int j) {
#pragma unroll
            for (int e = 0; e < 8; ++e) dk.blocks[i][j].values[e] += dv.blocks[i][j].values[e];
          });
        } else {
          pass.head.write(dv, args.dv, shape.stride, key, head_memory);
        }
      }
      pass.head.write(dk, args.dk, shape.stride, key, head_memory);
    }
  }
}

// Where blocks shared a head's keys, this adds their sums of dq in a fixed order.
template <int kIndex>
__global__ void __launch_bounds__(Backward<kIndex>::kThreads)
    add_query_parts(const __grid_constant__ AttentionBackward args, const int parts) {
  using Pass = Backward<kIndex>;
  await_earlier_kernels();
  const unsigned steps = ceil_div(args.shape.tokens, Pass::kQueries);
  const int head = blockIdx.x / steps, query = blockIdx.x % steps * Pass::kQueries;
  typename Pass::QueryGradient dq = {};
#pragma unroll 1
  for (int part = 0; part < parts; ++part) {
    const float* sums = Pass::sums_of(args, head * parts + part, query);
    Pass::each_four(dq, [&](Pack<4>& four, int at) {
      const Pack<4> more = load<4>(sums + at);
      four = pack_of<4>([&](int i) { return four[i] + more[i]; });
    });
  }
  with_half_type(args.shape.type, [&](auto half) {
    Pass::template write_dq<decltype(half)>(
        dq, args, {args.shape, head / args.shape.heads, head % args.shape.heads}, query);
  });
}

template <int kIndex = 0>
void launch_backward(Device& device, const AttentionBackward& args, const AttentionGeometry& g) {
  if constexpr (kIndex + 1 < kAttentionTileCount) {
    if (g.tile != kIndex) return launch_backward<kIndex + 1>(device, args, g);
  }
  using Pass = Backward<kIndex>;
  const int heads = args.shape.batch * args.shape.heads;
  launch_kernel(device, attend_backward<kIndex>,
                {heads * g.parts, Pass::kThreads, kAttentionTiles[kIndex].shared_bytes()}, args, g,
                Axes(args.shape.heads, g.parts), args.shape.scale());
  if (g.parts == 1) return;
  launch_kernel(device, add_query_parts<kIndex>,
                {heads * ceil_div(args.shape.tokens, Pass::kQueries), Pass::kThreads}, args,
                g.parts);
}

}  // namespace

void attention_backward(Device& device, const AttentionBackward& args) {
  launch_backward(device, args, backward_geometry(device, args.shape));
}

}  // namespace ddpm::mma
#else
void ddpm::mma::attention_backward(Device& /*device*/, const kernels::AttentionBackward& /*args*/) {
  detail::not_built_for_gpu();
}
#endif
