// A transformer's kernels on a CPU's vectors: a task takes a token, or a row of scores.
#include <cfloat>
#include <cmath>
#include <vector>

#include "kernels/cpu/simd_math.h"
#include "kernels/cpu/tasks.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

using cpu::Floats;
using cpu::for_each_vector;
using cpu::load_vector;
using cpu::store_vector;
using cpu::sum_over_vectors;

template <class Count>
DDPM_INLINE Floats vector_or(const float* row, int64_t c, Count count, float absent) {
  return row ? load_vector(row + c, count) : cpu::broadcast(absent);
}

// Each task has a copy of the arguments, which no store can then be feared to change.
template <class Args, class Work>
void for_each_row(Device& device, int64_t rows, const Args& args, const Work& work) {
  constexpr int64_t kTaskRows = 16;
  cpu::for_each_task(device.threads, ceil_div(rows, kTaskRows), [&](int64_t task, int) {
    const Args own = args;
    const cpu::Range some = cpu::Range::clipped(task * kTaskRows, kTaskRows, rows);
    for (int64_t row = some.begin; row < some.end; ++row) work(own, row);
  });
}

}  // namespace

void by_rows(Device& device, const LayerNorm& all) {
  for_each_row(device, all.rows(), all, [](const LayerNorm& args, int64_t token) {
    const int channels = args.channels, image = static_cast<int>(token) / args.tokens;
    const int64_t row = token * channels;
    const auto x = [&](int64_t c, auto count) { return load_vector(args.x, row + c, count); };
    const float mean = sum_over_vectors(channels, x) / channels;
    const float squares = sum_over_vectors(channels, [&](int64_t c, auto count) {
      const Floats centred = x(c, count) - mean;
      return centred * centred;
    });
    const float inverse_sigma = 1 / sqrtf(squares / channels + args.epsilon);
    args.statistics[token] = {mean, inverse_sigma};
    const Modulation& m = args.modulation;
    for_each_vector(channels, [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      const Floats affine =
          vector_or(m.gamma, c, count, 1) * ((x(c, count) - mean) * inverse_sigma) +
          vector_or(m.beta, c, count, 0);
      store_vector(args.y, row + c,
                   affine * (1 + vector_or(m.scale.row(image), c, count, 0)) +
                       vector_or(m.offset.row(image), c, count, 0),
                   count);
    });
  });
}

void by_rows(Device& device, const LayerNormBackward& all) {
  for_each_row(device, all.rows(), all, [](const LayerNormBackward& args, int64_t token) {
    const int channels = args.channels, image = static_cast<int>(token) / args.tokens;
    const int64_t row = token * channels;
    const TokenStatistics own = args.statistics[token];
    const auto x_hat = [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      return (load_vector(args.x, row + c, count) - own.mean) * own.inverse_sigma;
    };
    const auto g = [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      return load_vector(args.dy, row + c, count) * vector_or(args.modulation.gamma, c, count, 1) *
             (1 + vector_or(args.modulation.scale.row(image), c, count, 0));
    };
    const auto g_x_hat = [&](int64_t c, auto count) { return g(c, count) * x_hat(c, count); };
    const float mean_g = sum_over_vectors(channels, g) / channels;
    const float mean_g_x_hat = sum_over_vectors(channels, g_x_hat) / channels;
    for_each_vector(channels, [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      Floats dx = (g(c, count) - mean_g - x_hat(c, count) * mean_g_x_hat) * own.inverse_sigma;
      if (args.addend.data) dx += load_vector(args.addend, row + c, count);
      store_vector(args.dx, row + c, dx, count);
    });
  });
}

void by_rows(Device& device, const GatedResidual& all) {
  for_each_row(device, all.rows(), all, [](const GatedResidual& args, int64_t token) {
    const float* gate = args.gate.row(static_cast<int>(token) / args.tokens);
    for_each_vector(args.channels, [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      const int64_t at = token * args.channels + c;
      const Floats x = args.x.data ? load_vector(args.x, at, count) : Floats{};
      store_vector(args.y, at,
                   x + vector_or(gate, c, count, 0) * load_vector(args.branch, at, count), count);
    });
  });
}

// A task takes a strip of one image's channels.
void by_rows(Device& device, const ModulationBackward& all) {
  constexpr int kStripChannels = 512;
  const int strips = ceil_div(all.channels, kStripChannels);
  cpu::for_each_task(device.threads, int64_t{all.batch} * strips, [&](int64_t task, int) {
    const ModulationBackward args = all;
    const int image = static_cast<int>(task) / strips;
    const auto strip =
        cpu::Range::clipped(task % strips * kStripChannels, kStripChannels, args.channels);
    alignas(Floats) float plain[kStripChannels] = {}, weighted[kStripChannels] = {};
    for (int64_t token = int64_t{image} * args.tokens, end = token + args.tokens; token < end;
         ++token) {
      const TokenStatistics own = args.statistics ? args.statistics[token] : TokenStatistics{0, 1};
      for_each_vector(strip.size(), [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
        const int64_t at = token * args.channels + strip.begin + c;
        const Floats dy = load_vector(args.dy, at, count);
        const Floats x_hat = (load_vector(args.x, at, count) - own.mean) * own.inverse_sigma;
        store_vector(plain + c, load_vector(plain + c) + dy);
        store_vector(weighted + c, load_vector(weighted + c) + dy * x_hat);
      });
    }
    for (int c = 0; c < strip.size(); ++c)
      args.write(image, strip.begin + c, plain[c], weighted[c]);
  });
}

void by_rows(Device& device, const Softmax& all) {
  for_each_row(device, all.rows, all, [](const Softmax& args, int64_t row) {
    const float* scores = args.scores + row * args.columns;
    const auto larger = [](Floats a, Floats b) { return a < b ? b : a; };
    Floats most = cpu::broadcast(-FLT_MAX);
    for_each_vector(args.columns, [&](int64_t c, auto count) {
      most = larger(most, cpu::first_of(load_vector(scores + c, count), count, -FLT_MAX));
    });
    const float largest = cpu::reduce(most, larger);
    thread_local std::vector<float> room;
    room.resize(args.columns);
    float* powers = room.data();
    const float total =
        sum_over_vectors(args.columns, [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
          const Floats power =
              cpu::power_of_two(cpu::kLog2E * (load_vector(scores + c, count) - largest));
          store_vector(powers + c, power, count);
          return power;
        });
    for_each_vector(args.columns, [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      store_vector(args.probabilities, row * args.columns + c,
                   1 / total * load_vector(powers + c, count), count);
    });
  });
}

void by_rows(Device& device, const SoftmaxBackward& all) {
  for_each_row(device, all.rows, all, [](const SoftmaxBackward& args, int64_t row) {
    const int64_t first = row * args.columns;
    const auto p = [&](int64_t c, auto count) {
      return load_vector(args.probabilities, first + c, count);
    };
    const auto dp = [&](int64_t c, auto count) {
      return load_vector(args.d_probabilities + first + c, count);
    };
    const float expected = sum_over_vectors(
        args.columns, [&](int64_t c, auto count) { return p(c, count) * dp(c, count); });
    for_each_vector(args.columns, [&](int64_t c, auto count) {
      store_vector(args.d_scores, first + c, p(c, count) * (dp(c, count) - expected), count);
    });
  });
}

}  // namespace ddpm::kernels
