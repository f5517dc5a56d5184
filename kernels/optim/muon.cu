#include "kernels/optim/muon.h"

#include <cmath>

#include "kernels/core/math.h"
#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

constexpr int kMuonPack = 4;  // 16 bytes

Grid block_for_each_chunk(const Device& device, const MuonChunks& args) {
  return {args.count, device.tuning.for_gpu ? 256 : kWarp};
}

template <int V>
struct MuonMomentumBody : MuonMomentum {
  bool packable() const { return in_fours; }
  void run(Device& device) const {
    for_each_block(device, block_for_each_chunk(device, *this), *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const MuonChunk chunk = chunks[block.index];
    const bool is_skipped = !is_finite(state->norm);
    const float clip = state->clip;
    const float total = block.sum([&](int thread) {
      float sum = 0;
      for (uint32_t e = thread * V; e < chunk.count; e += block.threads * V) {
        const uint32_t at = chunk.first + e;
        Pack<V> u{};
        if (!is_skipped) {
          const Pack<V> g = load<V>(gradients + at);
          Pack<V> m = load<V>(moments + at);
          for (int i = 0; i < V; ++i) {
            m[i] += (1 - momentum) * (clip * g[i] - m[i]);
            u[i] = (1 - momentum) * clip * g[i] + momentum * m[i];
            sum += u[i] * u[i];
          }
          store(moments + at, m);
        }
        store(gradients + at, u);
      }
      return sum;
    });
    block.phase([&](int thread) {
      if (thread == 0) squares[block.index] = total;
    });
  }
};

template <int V>
struct MuonStackBody : MuonStack {
  bool packable() const { return in_fours; }
  void run(Device& device) const {
    for_each_block(device, block_for_each_chunk(device, *this), *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const MuonChunk chunk = chunks[block.index];
    const float norm = sqrtf(block.sum([&](int thread) {
      float sum = 0;
      for (uint32_t i = thread; i < chunk.of_matrix; i += block.threads) {
        sum += squares[chunk.first_of_matrix + i];
      }
      return sum;
    }));
    const float factor = scale / greater(norm, 1e-7F);
    block.phase([&](int thread) {
      for (uint32_t e = thread * V; e < chunk.count; e += block.threads * V) {
        const Pack<V> u = load<V>(updates + chunk.first + e);
        store(stack, chunk.in_stack(e), pack_of<V>([&](int i) { return factor * u[i]; }));
      }
    });
  }
};

template <int V>
struct MuonUnstackBody : MuonUnstack {
  bool packable() const { return in_fours; }
  void run(Device& device) const {
    for_each_block(device, block_for_each_chunk(device, *this), *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const MuonChunk chunk = chunks[block.index];
    block.phase([&](int thread) {
      for (uint32_t e = thread * V; e < chunk.count; e += block.threads * V) {
        const Pack<V> x = load<V>(stack, chunk.in_stack(e));
        store(updates + chunk.first + e, pack_of<V>([&](int i) { return chunk.gain * x[i]; }));
      }
    });
  }
};

}  // namespace

constinit const Kernel<MuonMomentum> muon_momentum =
    packed_kernel<MuonMomentum, MuonMomentumBody, kMuonPack>("muon_momentum");
constinit const Kernel<MuonStack> muon_stack =
    packed_kernel<MuonStack, MuonStackBody, kMuonPack>("muon_stack");
constinit const Kernel<MuonUnstack> muon_unstack =
    packed_kernel<MuonUnstack, MuonUnstackBody, kMuonPack>("muon_unstack");

}  // namespace ddpm::kernels
