#include "kernels/optim/adam_rows.h"

#include "kernels/core/math.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::kernels {

void by_rows(Device& device, const GradSquares& args) {
  cpu::for_each_task(device.threads, kNormParts, [&](int64_t part, int /*worker*/) {
    const int64_t length = args.part_length(), begin = lesser(part * length, args.count);
    args.parts[part] =
        cpu::sum_over_vectors(lesser(length, args.count - begin), [&](int64_t i, auto count) {
          const cpu::Floats g = cpu::load_vector(args.gradients + begin + i, count);
          return g * g;
        });
  });
}

// A task takes a run of values that have one role, and rounds them while they are in the cache.
void by_rows(Device& device, const AdamEma& all) {
  if (!is_finite(all.state->norm)) return;
  cpu::for_each_task(device.threads, ceil_div(all.count, kRoleSpan), [&](int64_t span, int) {
    const AdamEma args = all;
    const AdamState now = *args.state;
    const Role role = args.roles ? args.roles[span] : Role::vector;
    const int64_t begin = span * kRoleSpan, end = lesser(begin + kRoleSpan, args.count);
    const float rate = role == Role::muon ? args.muon_ratio * now.learning_rate : now.learning_rate;
    const float decay = role == Role::vector ? 0 : rate * args.weight_decay;
    float* w = args.weights;
    if (role == Role::muon) {
#pragma omp simd simdlen(cpu::kVectorWidth)
      for (int64_t i = begin; i < end; ++i) w[i] = w[i] - decay * w[i] - rate * args.gradients[i];
    } else {
#pragma omp simd simdlen(cpu::kVectorWidth)
      for (int64_t i = begin; i < end; ++i) {
        w[i] =
            w[i] - decay * w[i] -
            args.adam_move(now, args.gradients[i], args.first_moments[i], args.second_moments[i]);
      }
    }
    cpu::for_each_vector(end - begin, [&](int64_t i, auto count) {
      const cpu::Floats weights = cpu::load_vector(w + begin + i, count),
                        average = cpu::load_vector(args.ema + begin + i, count);
      cpu::store_vector(args.ema + begin + i, average + now.ema_weight * (weights - average),
                        count);
      if (args.rounded_weights.data)
        cpu::store_vector(args.rounded_weights, begin + i, weights, count);
    });
  });
}

}  // namespace ddpm::kernels
