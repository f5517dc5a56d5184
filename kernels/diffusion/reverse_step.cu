#include "kernels/diffusion/reverse_step.h"

#include "kernels/core/math.h"
#include "kernels/core/packed.h"

namespace ddpm::kernels {
namespace {

DDPM_BOTH int64_t in_output(const Denoised& in, int64_t at) {
  if (in.output_channels == in.channels) return at;
  return at / in.channels * in.output_channels + at % in.channels;
}

template <int V>
DDPM_BOTH int64_t in_x(const Denoised& in, int64_t at) {
  return V > 1 || in.condition_channels == 0 ? at : at + at / in.channels * in.condition_channels;
}

template <int V>
DDPM_BOTH Pack<V> guided_output(const Denoised& in, int64_t at) {
  const Pack<V> labelled = load<V>(in.output, in_output(in, at));
  if (!in.guided) return labelled;
  const Pack<V> bare = load<V>(in.output, in_output(in, at + int64_t{in.batch} * in.values));
  return pack_of<V>([&](int i) { return bare[i] + in.guidance * (labelled[i] - bare[i]); });
}

template <int V>
struct ReverseStepBody : ReverseStep {
  bool packable() const {
    return values % V == 0 && output_channels == channels && condition_channels == 0;
  }
  void run(Device& device) const { for_each(device, int64_t{batch} * values / V, *this); }

  DDPM_BOTH void operator()(int64_t pack) const {
    const auto at = static_cast<uint32_t>(pack * V);
    const uint32_t image = at / values, element = at % values;
    const ReverseRow row = table[key.clock->step];
    const Pack<V> now = load<V>(x + in_x<V>(*this, at)), m = guided_output<V>(*this, at);

    Pack<V> x0 =
        pack_of<V>([&](int i) { return row.x0_per_x * now[i] + row.x0_per_output * m[i]; });
    if (thresholds) {
      x0 =
          pack_of<V>([&](int i) { return clamp_to(x0[i], thresholds[image]) / thresholds[image]; });
    } else if (clip > 0) {
      x0 = pack_of<V>([&](int i) { return clamp_to(x0[i], clip); });
    }

    Pack<V> next = pack_of<V>(
        [&](int i) { return row.from_x0 * x0[i] + row.from_x * now[i] + row.from_output * m[i]; });
    if (row.from_previous != 0) {
      const Pack<V> previous = load<V>(previous_x0 + at);
      next = pack_of<V>([&](int i) { return next[i] + row.from_previous * previous[i]; });
    }
    if (previous_x0) store(previous_x0 + at, x0);
    if (row.sigma != 0) {
      const Pack<V> z = key.of_image(image, kStepStream).template normal<V>(element);
      const float sigma = variance == VarianceOutput::none ? row.sigma : learned_sigma(row, at);
      next = pack_of<V>([&](int i) { return next[i] + sigma * z[i]; });
    }
    if (mask) next = keep_known(row, next, image, element);
    if (row.rise_noise != 0) {
      const Pack<V> z = key.of_image(image, kRiseStream).template normal<V>(element);
      next = pack_of<V>([&](int i) { return row.rise_signal * next[i] + row.rise_noise * z[i]; });
    }

    store(x + in_x<V>(*this, at), next);
    if (guided) store(x + in_x<V>(*this, at + int64_t{batch} * values), next);
  }

  // Only with V = 1. Guidance takes the labelled half's variance.
  DDPM_BOTH float learned_sigma(const ReverseRow& row, int64_t at) const {
    const float w = load<1>(output, in_output(*this, at) + channels)[0];
    return expf(0.5F * log_variance_of(variance, w, row.log_low, row.log_high));
  }

  // Where the image is known, x is a fresh draw of the forward process instead.
  DDPM_BOTH Pack<V> keep_known(const ReverseRow& row, const Pack<V>& next, int image,
                               uint32_t element) const {
    const uint32_t at = image * known_stride + element;
    const Pack<V> free = load<V>(mask + at), given = load<V>(known + at);
    const Pack<V> z = key.of_image(image, kKnownStream).template normal<V>(element);
    return pack_of<V>([&](int i) {
      const float noised = row.known_signal * given[i] + row.known_noise * z[i];
      return free[i] * next[i] + (1 - free[i]) * noised;
    });
  }
};

struct FindThresholdsBody : FindThresholds {
  static void run(Device& device, const FindThresholds& args) {
    for_each_block(device, {args.batch}, FindThresholdsBody{args});
  }

  DDPM_BOTH void operator()(const Block& block) const {
    const double place = double{ratio} * (values - 1);
    const int rank = static_cast<int>(place);
    const float below = ranked(block, rank), above = ranked(block, lesser(rank + 1, values - 1));
    const float quantile = below + static_cast<float>(place - rank) * (above - below);
    block.phase([&](int thread) {
      if (thread == 0) thresholds[block.index] = lesser(greater(quantile, 1.0F), most);
    });
  }

  // The rank-th smallest |x̂0|, found bit by bit: positive floats are ordered as their bits are.
  DDPM_BOTH float ranked(const Block& block, int rank) const {
    const ReverseRow row = table[key.clock->step];
    uint32_t found = 0;
    for (uint32_t bit = 1U << 30; bit != 0; bit >>= 1) {
      const float smaller = block.sum([&](int thread) {
        int count = 0;
        for (int e = thread; e < values; e += block.threads) {
          const int64_t at = block.index * values + e;
          const float x0 = row.x0_per_x * x[in_x<1>(*this, at)] +
                           row.x0_per_output * guided_output<1>(*this, at)[0];
          count += same_bits<uint32_t>(fabsf(x0)) < (found | bit) ? 1 : 0;
        }
        return static_cast<float>(count);
      });
      if (smaller <= static_cast<float>(rank)) found |= bit;
    }
    return same_bits<float>(found);
  }
};

struct NextRowBody : NextRow {
  static void run(Device& device, const NextRow& args) {
    for_each_block(device, {1}, NextRowBody{args});
  }

  DDPM_BOTH void operator()(const Block& block) const {
    block.phase([&](int thread) {
      if (thread == 0) ++clock->step;
    });
    block.phase([&](int thread) {
      for (int n = thread; n < batch; n += block.threads) {
        t[n] = table[clock->step].t;
        if (row) row[n] = static_cast<int32_t>(clock->step);
      }
    });
  }
};

}  // namespace

constinit const Kernel<ReverseStep> reverse_step =
    packed_kernel<ReverseStep, ReverseStepBody>("reverse_step")
        .followed_by(simple_variant<ReverseStep>(run_simple));
constinit const Kernel<ReverseStep> reverse_step_joined =
    packed_kernel<ReverseStep, ReverseStepBody>("reverse_step_joined");
constinit const Kernel<FindThresholds> find_thresholds = {"find_thresholds",
                                                          {{{"plain", FindThresholdsBody::run}}}};
constinit const Kernel<NextRow> next_row = {"next_row", {{{"plain", NextRowBody::run}}}};

}  // namespace ddpm::kernels
