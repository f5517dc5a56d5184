#include "kernels/diffusion/bound_term.h"

#include "kernels/core/math.h"
#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"

namespace ddpm::kernels {
namespace {

struct BoundTermBody : BoundTerm {
  DDPM_BOTH int chunks() const { return ceil_div(values, kLossChunk); }
  static void run(Device& device, const BoundTerm& args) {
    const BoundTermBody body{args};
    for_each_block(device, {int64_t{args.batch} * body.chunks()}, body);
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const int64_t image = block.index / chunks();
    const int begin = static_cast<int>(block.index % chunks()) * kLossChunk;
    const int end = lesser(begin + kLossChunk, values);
    const float total = block.sum([&](int thread) {
      float sum = 0;
      for (int e = begin + thread; e < end; e += block.threads) {
        sum += loss_at(image * values + e, t[image]);
      }
      return sum;
    });
    block.phase([&](int thread) {
      if (thread == 0) sums[block.index] = total;
    });
  }

  DDPM_BOTH float loss_at(int64_t at, int timestep) const {
    const BoundRow row = table[timestep];
    const int64_t in_output = at / channels * output_channels + at % channels;
    const float error = load<1>(output, in_output)[0] - target[at];
    if (bound_weight == 0 && !gradient.data) return row.square_weight * error * error;
    float x0_error = row.x0_per_output * error;
    if (clamp_x0) x0_error = clamp_to(x0[at] + x0_error, 1) - x0[at];
    const float mean_error = row.mean_per_x0 * x0_error;

    float log_variance = row.log_low;
    if (variance != VarianceOutput::none) {
      const float w = load<1>(output, in_output + channels)[0];
      log_variance = log_variance_of(variance, w, row.log_low, row.log_high);
    }
    const BoundTermValue term =
        timestep == 0 ? discretised_gaussian(x0[at], mean_error, log_variance)
                      : gaussian_kl(mean_error, row.log_posterior_variance, log_variance);

    if (gradient.data) {
      const float through_mean = train_mean ? term.d_mean * row.mean_per_x0 * row.x0_per_output : 0;
      const float d_prediction = 2 * row.square_weight * error + bound_weight * through_mean;
      const float d_w = bound_weight * term.d_log_variance * (row.log_high - row.log_low) / 2;
      store(gradient, in_output, Pack<1>{scale * d_prediction});
      store(gradient, in_output + channels, Pack<1>{scale * d_w});
    }
    return row.square_weight * error * error + bound_weight * term.nats;
  }
};

}  // namespace

constinit const Kernel<BoundTerm> bound_term = {"bound_term", {{{"plain", BoundTermBody::run}}}};

}  // namespace ddpm::kernels
