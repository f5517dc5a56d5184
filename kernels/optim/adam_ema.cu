#include "kernels/optim/adam_ema.h"

#include <cmath>

#include "kernels/core/math.h"
#include "kernels/core/packed.h"
#include "kernels/optim/adam_rows.h"

namespace ddpm::kernels {
namespace {

constexpr int kFloatPack = 4;  // 16 bytes

template <int V>
struct GradSquaresBody : GradSquares {
  bool packable() const { return count % V == 0; }
  void run(Device& device) const {
    for_each_block(device, {kNormParts, device.tuning.for_gpu ? 256 : kWarp}, *this);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int64_t length = part_length();
    const int64_t begin = block.index * length, end = lesser(begin + length, count);
    const float total = block.sum([&](int thread) {
      float sum = 0;
      DDPM_LOADS_AHEAD
      for (int64_t at = begin + thread * V; at < end; at += block.threads * V) {
        const Pack<V> g = load<V>(gradients + at);
        for (int i = 0; i < V; ++i) sum += g[i] * g[i];
      }
      return sum;
    });
    block.phase([&](int thread) {
      if (thread == 0) parts[block.index] = total;
    });
  }
};

struct AdamPrepareBody : AdamPrepare {
  static void run(Device& device, const AdamPrepare& args) {
    for_each_block(device, {1}, AdamPrepareBody{args});
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const float scaled_norm = sqrtf(block.sum([&](int thread) {
      float sum = 0;
      for (int i = thread; i < kNormParts; i += block.threads) sum += parts[i];
      return sum;
    }));
    block.phase([&](int thread) {
      if (thread != 0) return;
      const float scale = loss_scale ? loss_scale->scale : 1, norm = scaled_norm / scale;
      state->norm = norm;
      state->loss_scale = scale;
      if (loss_scale) adapt(*loss_scale, is_finite(norm));
      if (!is_finite(norm)) return;
      const double n = ++state->updates;
      const bool is_changed = changed_rate != nullptr && *changed_rate >= 0;
      const double full_rate = is_changed ? *changed_rate : recipe.learning_rate;
      const double rate =
          full_rate * (n < recipe.warmup ? n / recipe.warmup : 1) * decay_after(n - 1);
      state->learning_rate = rate;
      state->clip = recipe.max_norm > 0 ? lesser(1.0, recipe.max_norm / (norm + 1e-6)) : 1;
      state->clip /= scale;
      state->step_size = rate / (1 - pow(recipe.beta1, n));
      state->inverse_root_correction = 1 / sqrt(1 - pow(recipe.beta2, n));
      state->ema_weight = 1 - lesser(recipe.ema_decay, (1 + n) / (10 + n));
    });
  }

  DDPM_BOTH double decay_after(double updates) const {
    if (recipe.decay_end == 0 || updates <= recipe.decay_start) return 1;
    const double p =
        lesser((updates - recipe.decay_start) / (recipe.decay_end - recipe.decay_start), 1.0);
    return recipe.is_cosine ? (1 + cosf(static_cast<float>(3.141592653589793 * p))) / 2.0 : 1 - p;
  }

  DDPM_BOTH static void adapt(LossScale& now, bool was_finite) {
    if (!was_finite) {
      now = {greater(now.scale / 2, LossScale::kLeast), 0};
    } else if (++now.clean_steps == LossScale::kStepsToDouble) {
      now = {lesser(now.scale * 2, LossScale::kMost), 0};
    }
  }
};

template <int V>
struct AdamEmaBody : AdamEma {
  bool packable() const { return count % V == 0; }
  void run(Device& device) const { for_each(device, count / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const AdamState now = *state;
    if (!is_finite(now.norm)) return;
    const int64_t at = pack * V;
    const Pack<V> raw = load<V>(gradients + at);
    Pack<V> w = load<V>(weights + at), average = load<V>(ema + at);
    Role role = Role::vector;
    if (roles) role = roles[at / kRoleSpan];  // nvcc 12.4 refuses this as a conditional expression
    const float rate = role == Role::muon ? muon_ratio * now.learning_rate : now.learning_rate;
    if (role != Role::vector)
      w = pack_of<V>([&](int i) { return w[i] - rate * weight_decay * w[i]; });
    if (role == Role::muon) {
      w = pack_of<V>([&](int i) { return w[i] - rate * raw[i]; });
    } else {
      Pack<V> m = load<V>(first_moments + at), v = load<V>(second_moments + at);
      DDPM_UNROLL
      for (int i = 0; i < V; ++i) w[i] -= adam_move(now, raw[i], m[i], v[i]);
      store(first_moments + at, m);
      store(second_moments + at, v);
    }
    for (int i = 0; i < V; ++i) average[i] += now.ema_weight * (w[i] - average[i]);
    store(weights + at, w);
    store(ema + at, average);
    if (rounded_weights.data) store(rounded_weights, at, w);
  }
};

}  // namespace

constinit const Kernel<GradSquares> grad_squares =
    with_rows(packed_kernel<GradSquares, GradSquaresBody, kFloatPack>("grad_squares"), by_rows);
constinit const Kernel<AdamPrepare> adam_prepare = {"adam_prepare",
                                                    {{{"plain", AdamPrepareBody::run}}}};
constinit const Kernel<AdamEma> adam_ema =
    with_rows(packed_kernel<AdamEma, AdamEmaBody, kFloatPack>("adam_ema"), by_rows);

}  // namespace ddpm::kernels
