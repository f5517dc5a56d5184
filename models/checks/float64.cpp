#include "models/checks/float64.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/program/launch_case.h"
#include "kernels/diffusion/eps_mse.h"
#include "kernels/diffusion/noise_add.h"
#include "kernels/diffusion/reverse_step.h"
#include "kernels/nn/elementwise.h"
#include "kernels/nn/group_norm.h"
#include "kernels/nn/layer_norm.h"
#include "kernels/nn/softmax.h"

namespace ddpm::kernels::float64 {
namespace {

double get(Input from, int64_t at) { return load_one(from, at); }
void set(Output to, int64_t at, double value) { store_one(to, at, static_cast<float>(value)); }
void set(float* to, int64_t at, double value) { to[at] = static_cast<float>(value); }

template <class Term>
double sum_of(int64_t count, const Term& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

// Box and Muller's, from the same bits.
double normal_at(const Random& random, int64_t element) {
  const RandomBits bits = random.bits(element / 4);
  const uint32_t* pair = bits.word + element % 4 / 2 * 2;
  const double angle = 2 * std::numbers::pi * (Random::unit(pair[1]) - 0.5);
  return std::sqrt(-2 * std::log(double{Random::unit(pair[0])})) *
         (element % 2 == 0 ? std::cos(angle) : std::sin(angle));
}

void add_noise(Device& /*device*/, const NoiseAdd& a) {
  const int64_t values = int64_t{a.height} * a.width * a.channels;
  for (int image = 0; image < a.batch; ++image) {
    const ImageChoice choice = a.choose(image);
    a.publish(image, choice);
    const ForwardRow row = a.table[choice.t];
    for (int64_t e = 0; e < values; ++e) {
      const int64_t column = e / a.channels % a.width, at = image * values + e;
      const int64_t from = choice.stored * values + e +
                           (choice.mirrored ? (a.width - 1 - 2 * column) * a.channels : 0);
      const double x0 = a.pixels.type == DType::u8    ? a.pixels.as<uint8_t>()[from] / 127.5 - 1
                        : a.pixels.type == DType::u16 ? a.pixels.as<uint16_t>()[from] / 32767.5 - 1
                                                      : get(a.pixels, from);
      const double noise = normal_at(a.key.of_image(image, kNoiseStream), e);
      set(a.x_t, at, row.sqrt_alpha_bar * x0 + row.sqrt_one_minus_alpha_bar * noise);
      set(a.target, at, row.target_per_x0 * x0 + row.target_per_noise * noise);
      if (a.x0) set(a.x0, at, x0);
    }
  }
}

void squared_error(Device& /*device*/, const EpsMse& a) {
  int64_t chunk = 0;
  for (int64_t image = 0; image < a.batch; ++image) {
    const double weight = a.weights ? a.weights[a.t[image]] : 1;
    for (int first = 0; first < a.values; first += kLossChunk) {
      const auto square = [&](int64_t i) {
        const int64_t at = image * a.values + first + i;
        const double error = get(a.prediction, at) - a.target[at];
        if (a.gradient.data) set(a.gradient, at, 2 * a.scale * weight * error);
        return error * error;
      };
      set(a.sums, chunk++, weight * sum_of(std::min(kLossChunk, a.values - first), square));
    }
  }
}

void step_back(Device& /*device*/, const ReverseStep& a) {
  const ReverseRow row = a.table[a.key.clock->step];
  const int64_t count = int64_t{a.batch} * a.values;
  for (int64_t at = 0; at < count; ++at) {
    const int64_t image = at / a.values, e = at % a.values;
    const auto output = [&](int64_t place, int more) {
      return get(a.output, place / a.channels * a.output_channels + place % a.channels + more);
    };
    const auto z = [&](uint32_t stream) {
      return normal_at(a.key.of_image(static_cast<int>(image), stream), e);
    };
    const double m = a.guided ? std::lerp(output(at + count, 0), output(at, 0), double{a.guidance})
                              : output(at, 0);
    const double x = a.x[at], limit = a.thresholds ? a.thresholds[image] : a.clip;
    double x0 = row.x0_per_x * x + row.x0_per_output * m, sigma = row.sigma;
    if (limit > 0) x0 = std::clamp(x0, -limit, limit) / (a.thresholds ? limit : 1);
    if (sigma != 0 && a.variance != VarianceOutput::none) {
      const double w = output(at, a.channels);
      sigma = std::sqrt(
          a.variance == VarianceOutput::direct
              ? std::max(w, 1e-20)
              : std::exp(std::lerp(double{row.log_low}, double{row.log_high}, (w + 1) / 2)));
    }
    double next = row.from_x0 * x0 + row.from_x * x + row.from_output * m + sigma * z(kStepStream);
    if (row.from_previous != 0) next += double{row.from_previous} * a.previous_x0[at];
    if (a.previous_x0) set(a.previous_x0, at, x0);
    if (const int64_t given = image * a.known_stride + e; a.mask) {
      next =
          std::lerp(double{row.known_signal} * a.known[given] + row.known_noise * z(kKnownStream),
                    next, double{a.mask[given]});
    }
    if (row.rise_noise != 0) next = row.rise_signal * next + row.rise_noise * z(kRiseStream);
    for (int copy = 0; copy < (a.guided ? 2 : 1); ++copy) set(a.x, at + copy * count, next);
  }
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double silu_at(double x) { return x * sigmoid(x); }
double gelu_at(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double gelu_tanh_at(double x) {
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

double slope_of(double (*function)(double), double x) {
  constexpr double kStep = 1e-5;
  return (function(x + kStep) - function(x - kStep)) / (2 * kStep);
}

template <double (*kFunction)(double)>
void activate(Device& /*device*/, const Activation& a) {
  for (int64_t i = 0; i < a.count; ++i)
    set(a.out, i,
        a.dy.data ? get(a.dy, i) * slope_of(kFunction, get(a.x, i)) : kFunction(get(a.x, i)));
}

// One group of one image. Its values are numbered pixel by pixel.
struct NormGroup {
  const GroupNormInputs& in;
  int image, first;

  int width() const { return in.shape.group_width(); }
  int64_t size() const { return int64_t{in.shape.pixels} * width(); }
  int channel(int64_t i) const { return first + static_cast<int>(i % width()); }
  int64_t row(int64_t i) const { return int64_t{image} * in.shape.pixels + i / width(); }
  int64_t joined(int64_t i) const { return row(i) * in.shape.channels + channel(i); }
  int64_t in_source(int64_t i) const { return in.shape.in_source(row(i), channel(i)); }
  int64_t of_channel(int64_t i) const { return int64_t{image} * in.shape.channels + channel(i); }
  double x(int64_t i) const {
    return get({in.x[in.shape.source_of(channel(i))], in.shape.type}, in_source(i));
  }
  double shift(int64_t i) const { return in.shift.at(image, channel(i)); }
  double gain(int64_t i) const {
    return in.gamma[channel(i)] * (1.0 + in.scale.at(image, channel(i)));
  }
  double z(int64_t i, double x_hat) const {
    const int c = channel(i);
    return gain(i) * x_hat + in.beta[c] * (1.0 + in.scale.at(image, c)) + in.offset.at(image, c);
  }
  template <int V>
  Pack<V> dropout(int64_t i) const {
    if (in.dropout.threshold == 0) return pack_of<V>([](int) { return 1.0F; });
    return in.dropout.factors<V>(in.dropout.key.of_image(image),
                                 i / width() * in.shape.channels + channel(i));
  }

  template <class Term>
  double mean(const Term& term) const {
    return sum_of(size(), term) / static_cast<double>(size());
  }
  // Over the pixels of the group's channel `c`.
  template <class Term>
  double channel_sum(int c, const Term& term) const {
    return sum_of(in.shape.pixels, [&](int64_t pixel) { return term(pixel * width() + c); });
  }
};

std::vector<NormGroup> groups_of(const GroupNormInputs& in) {
  std::vector<NormGroup> all;
  for (int image = 0; image < in.shape.batch; ++image) {
    for (int first = 0; first < in.shape.channels; first += in.shape.group_width())
      all.push_back({in, image, first});
  }
  return all;
}

void normalise_groups(Device& /*device*/, const GroupNorm& a) {
  for (const NormGroup& g : groups_of(a)) {
    const double mean = g.mean([&](int64_t i) { return g.x(i) + g.shift(i); });
    const auto centred = [&](int64_t i) { return g.x(i) + g.shift(i) - mean; };
    const double sigma =
        std::sqrt(g.mean([&](int64_t i) { return std::pow(centred(i), 2); }) + a.epsilon);
    for (int64_t i = 0; i < g.size(); ++i) {
      const double z = g.z(i, centred(i) / sigma);
      set({a.y, a.shape.type}, g.joined(i), (a.silu ? silu_at(z) : z) * g.dropout<1>(i)[0]);
      if (a.mask && g.channel(i) % kPack == 0)
        a.mask[a.shape.mask_at(g.image, g.channel(i)) + i / g.width()] =
            Dropout::kept_bits(g.dropout<kPack>(i));
    }
    for (int c = 0; c < g.width(); ++c) {
      a.statistics[g.of_channel(c)] = {
          static_cast<float>(mean - g.shift(c)), static_cast<float>(1 / sigma),
          static_cast<float>(g.channel_sum(c, centred) / sigma / a.shape.pixels)};
    }
  }
}

void normalise_groups_backward(Device& device, const GroupNormBackward& a) {
  const int chunks = group_norm_chunks(device, a.shape, /*backward=*/true);
  const int64_t length = ceil_div(a.shape.pixels, chunks);
  for (const NormGroup& g : groups_of(a)) {
    const auto x_hat = [&](int64_t i) {
      const ChannelStatistics& own = a.statistics[g.of_channel(i)];
      return (g.x(i) - own.center) * own.inverse_sigma;
    };
    const auto dz = [&](int64_t i) {
      return get({a.dy, a.shape.type}, g.joined(i)) * g.dropout<1>(i)[0] *
             (a.silu ? slope_of(silu_at, g.z(i, x_hat(i))) : 1);
    };
    const double mean_g = g.mean([&](int64_t i) { return g.gain(i) * dz(i); });
    const double mean_g_x_hat = g.mean([&](int64_t i) { return g.gain(i) * dz(i) * x_hat(i); });
    const auto dx = [&](int64_t i) {
      return (g.gain(i) * dz(i) - mean_g - x_hat(i) * mean_g_x_hat) *
             a.statistics[g.of_channel(i)].inverse_sigma;
    };
    for (int c = 0; c < g.width(); ++c) {
      const int channel = g.channel(c), source = a.shape.source_of(channel);
      std::vector<double> sums(chunks);
      for (int64_t i = c; i < g.size(); i += g.width()) {
        double total = dx(i);
        for (const void* addend : a.addends[source])
          total += addend ? get({addend, a.shape.type}, g.in_source(i)) : 0;
        set({a.dx[source], a.shape.type}, g.in_source(i), total);
        sums[i / g.width() / length] += total;
      }
      for (int chunk = 0; chunk < chunks; ++chunk)
        set(a.dx_sums[source], a.shape.in_source(g.image * chunks + chunk, channel), sums[chunk]);
      const double plain = g.channel_sum(c, dz),
                   weighted = g.channel_sum(c, [&](int64_t i) { return dz(i) * x_hat(i); });
      const double stretch = 1.0 + a.scale.at(g.image, channel);
      const int64_t row = int64_t{2} * g.image * a.shape.channels;
      set(a.d_gamma_beta, row + channel, stretch * weighted);
      set(a.d_gamma_beta, row + a.shape.channels + channel, stretch * plain);
      a.d_scale.add(g.image, channel,
                    static_cast<float>(a.gamma[channel] * weighted + a.beta[channel] * plain));
      a.d_offset.add(g.image, channel, static_cast<float>(plain));
      if (g.width() > 1) a.d_shift.add(g.image, channel, static_cast<float>(g.channel_sum(c, dx)));
    }
  }
}

void normalise_tokens(Device& /*device*/, const LayerNorm& a) {
  const Modulation& m = a.modulation;
  for (int64_t row = 0; row < a.rows(); ++row) {
    const auto image = static_cast<int>(row / a.tokens);
    const auto x = [&](int64_t c) { return get(a.x, row * a.channels + c); };
    const double mean = sum_of(a.channels, x) / a.channels;
    const double sigma = std::sqrt(
        sum_of(a.channels, [&](int64_t c) { return std::pow(x(c) - mean, 2); }) / a.channels +
        a.epsilon);
    a.statistics[row] = {static_cast<float>(mean), static_cast<float>(1 / sigma)};
    for (int c = 0; c < a.channels; ++c) {
      set(a.y, row * a.channels + c,
          (m.gamma_at(c) * (x(c) - mean) / sigma + m.beta_at(c)) * (1 + m.scale.at(image, c)) +
              m.offset.at(image, c));
    }
  }
}

void normalise_tokens_backward(Device& /*device*/, const LayerNormBackward& a) {
  for (int64_t row = 0; row < a.rows(); ++row) {
    const TokenStatistics own = a.statistics[row];
    const int64_t first = row * a.channels;
    const auto x_hat = [&](int64_t c) {
      return (get(a.x, first + c) - own.mean) * own.inverse_sigma;
    };
    const auto g = [&](int64_t i) {
      const auto image = static_cast<int>(row / a.tokens), c = static_cast<int>(i);
      return get(a.dy, first + c) * a.modulation.gamma_at(c) *
             (1 + a.modulation.scale.at(image, c));
    };
    const double mean_g = sum_of(a.channels, g) / a.channels;
    const double mean_g_x_hat =
        sum_of(a.channels, [&](int64_t c) { return g(c) * x_hat(c); }) / a.channels;
    for (int c = 0; c < a.channels; ++c) {
      set(a.dx, first + c,
          (g(c) - mean_g - x_hat(c) * mean_g_x_hat) * own.inverse_sigma +
              (a.addend.data ? get(a.addend, first + c) : 0));
    }
  }
}

void soften(Device& /*device*/, const Softmax& a) {
  for (int64_t first = 0; first < a.rows * a.columns; first += a.columns) {
    const double largest = *std::max_element(a.scores + first, a.scores + first + a.columns);
    const auto power = [&](int64_t c) { return std::exp(a.scores[first + c] - largest); };
    const double total = sum_of(a.columns, power);
    for (int c = 0; c < a.columns; ++c) set(a.probabilities, first + c, power(c) / total);
  }
}

void soften_backward(Device& /*device*/, const SoftmaxBackward& a) {
  for (int64_t first = 0; first < a.rows * a.columns; first += a.columns) {
    const auto p = [&](int64_t c) { return get(a.probabilities, first + c); };
    const float* dp = a.d_probabilities + first;
    const double mean = sum_of(a.columns, [&](int64_t c) { return p(c) * dp[c]; });
    for (int c = 0; c < a.columns; ++c) set(a.d_scores, first + c, p(c) * (dp[c] - mean));
  }
}

std::vector<std::string> register_all() {
  std::vector<std::string> names;
  const auto add = [&]<class Args>(const Kernel<Args>& kernel, void (*run)(Device&, const Args&)) {
    register_variant(kernel, {kFloat64Variant, run,
                              [](const Device& device, const Args&) { return !device.is_cuda(); }});
    names.emplace_back(kernel.name);
  };
  add(noise_add, add_noise);
  add(eps_mse, squared_error);
  add(reverse_step, step_back);
  add(kernels::silu, activate<silu_at>);
  add(kernels::gelu, activate<gelu_at>);
  add(kernels::gelu_tanh, activate<gelu_tanh_at>);
  add(group_norm, normalise_groups);
  add(group_norm_backward, normalise_groups_backward);
  add(layer_norm, normalise_tokens);
  add(layer_norm_backward, normalise_tokens_backward);
  add(softmax, soften);
  add(softmax_backward, soften_backward);
  return names;
}

}  // namespace
}  // namespace ddpm::kernels::float64

std::vector<std::string> ddpm::register_float64_variants() {
  return kernels::float64::register_all();
}
