// GroupNorm as its formula reads: one block for each image and group, one value at a time, and a
// fresh pass over x for every sum. It serves any shape.
#include <cmath>

#include "kernels/core/math.h"
#include "kernels/core/parallel.h"
#include "kernels/nn/group_norm.h"

namespace ddpm::kernels {
namespace {

// The image and the channels that a block takes.
struct PlainGroup {
  const GroupNormInputs& in;
  const Block& block;
  int image, begin, end;

  DDPM_BOTH PlainGroup(const GroupNormInputs& inputs, const Block& own)
      : in(inputs),
        block(own),
        image(static_cast<int>(own.index / inputs.shape.groups)),
        begin(static_cast<int>(own.index % inputs.shape.groups) * inputs.shape.group_width()),
        end(begin + inputs.shape.group_width()) {}

  static Grid grid(const GroupNormShape& shape) {
    return {int64_t{shape.batch} * shape.groups, 64};
  }

  DDPM_BOTH float size() const { return static_cast<float>(in.shape.pixels) * (end - begin); }
  DDPM_BOTH int64_t row(int pixel) const { return int64_t{image} * in.shape.pixels + pixel; }
  DDPM_BOTH int64_t joined(int pixel, int c) const { return row(pixel) * in.shape.channels + c; }
  DDPM_BOTH int64_t statistics_at(int c) const { return int64_t{image} * in.shape.channels + c; }

  DDPM_BOTH float read(const void* source, int pixel, int c) const {
    return load<1>(Input{source, in.shape.type}, in.shape.in_source(row(pixel), c))[0];
  }
  DDPM_BOTH float x(int pixel, int c) const { return read(in.x[in.shape.source_of(c)], pixel, c); }

  DDPM_BOTH float dropout(int pixel, int c) const {
    if (in.dropout.threshold == 0) return 1;
    return in.dropout.factors<1>(in.dropout.key.of_image(image), pixel * in.shape.channels + c)[0];
  }

  template <class Term>
  DDPM_BOTH float sum_over_pixels(Term&& term, int chunk = 0, int chunks = 1) const {
    const int length = ceil_div(in.shape.pixels, chunks);
    const int first = chunk * length, last = lesser(first + length, in.shape.pixels);
    return block.sum([&](int thread) {
      float sum = 0;
      for (int pixel = first + thread; pixel < last; pixel += block.threads) sum += term(pixel);
      return sum;
    });
  }
};

struct PlainForward : GroupNorm {
  DDPM_BOTH void operator()(const Block& block) const {
    const PlainGroup group(*this, block);
    const int image = group.image;

    // Everything is measured from the group's first value, so that a flat group is exactly flat.
    const float first = group.x(0, group.begin);
    const auto shift_of = [&](int c) { return shift.at(image, c) - shift.at(image, group.begin); };
    float mean = 0, variance = 0;
    for (int c = group.begin; c < group.end; ++c) {
      mean += group.sum_over_pixels([&](int p) { return group.x(p, c) - first + shift_of(c); });
    }
    mean /= group.size();
    for (int c = group.begin; c < group.end; ++c) {
      variance += group.sum_over_pixels([&](int p) {
        const float deviation = group.x(p, c) - first + shift_of(c) - mean;
        return deviation * deviation;
      });
    }
    const float inverse_sigma = 1 / sqrtf(variance / group.size() + epsilon);

    for (int c = group.begin; c < group.end; ++c) {
      const float center = first + (mean - shift_of(c));
      const float sum_x_hat = group.sum_over_pixels([&](int p) {
        const float x_hat = (group.x(p, c) - center) * inverse_sigma;
        const float z = gain(image, c) * x_hat + bias(image, c);
        const float out = (silu ? silu_of(z) : z) * group.dropout(p, c);
        store(Output{y, shape.type}, group.joined(p, c), Pack<1>{out});
        if (mask && c % kPack == 0) {
          mask[shape.mask_at(image, c) + p] = Dropout::kept_bits(
              dropout.factors<kPack>(dropout.key.of_image(image), p * shape.channels + c));
        }
        return x_hat;
      });
      block.phase([&](int thread) {
        if (thread != 0) return;
        statistics[group.statistics_at(c)] = {center, inverse_sigma, sum_x_hat / shape.pixels};
      });
    }
  }
};

struct PlainBackward : GroupNormBackward {
  int chunks;

  DDPM_BOTH void operator()(const Block& block) const {
    const PlainGroup group(*this, block);
    const int image = group.image;
    const auto x_hat = [&](int p, int c) {
      const ChannelStatistics& own = statistics[group.statistics_at(c)];
      return (group.x(p, c) - own.center) * own.inverse_sigma;
    };
    const auto dz = [&](int p, int c) {
      const float slope = silu ? silu_slope(gain(image, c) * x_hat(p, c) + bias(image, c)) : 1;
      return load<1>(Input{dy, shape.type}, group.joined(p, c))[0] * group.dropout(p, c) * slope;
    };
    const auto sum_dz = [&](int c) {
      return group.sum_over_pixels([&](int p) { return dz(p, c); });
    };
    const auto sum_dz_x_hat = [&](int c) {
      return group.sum_over_pixels([&](int p) { return dz(p, c) * x_hat(p, c); });
    };

    float mean_g = 0, mean_g_x_hat = 0;
    for (int c = group.begin; c < group.end; ++c) {
      mean_g += gain(image, c) * sum_dz(c) / group.size();
      mean_g_x_hat += gain(image, c) * sum_dz_x_hat(c) / group.size();
    }

    for (int c = group.begin; c < group.end; ++c) {
      const int source = shape.source_of(c);
      const auto write_dx = [&](int p) {
        float out = (gain(image, c) * dz(p, c) - mean_g - x_hat(p, c) * mean_g_x_hat) *
                    statistics[group.statistics_at(c)].inverse_sigma;
        if (shape.has_groups_of_one_value()) out = 0;
        for (const void* addend : addends[source]) out += addend ? group.read(addend, p, c) : 0;
        store(Output{dx[source], shape.type}, shape.in_source(group.row(p), c), Pack<1>{out});
        return out;
      };
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const float sum_dx = group.sum_over_pixels(write_dx, chunk, chunks);
        block.phase([&](int thread) {
          if (thread == 0) dx_sums[source][shape.in_source(image * chunks + chunk, c)] = sum_dx;
        });
      }
      const float plain = sum_dz(c), weighted = sum_dz_x_hat(c);
      block.phase([&](int thread) {
        if (thread == 0) write_channel_gradients(image, c, plain, weighted, mean_g, mean_g_x_hat);
      });
    }
  }
};

}  // namespace

void group_norm_plain(Device& device, const GroupNorm& args) {
  for_each_block(device, PlainGroup::grid(args.shape), PlainForward{args});
}

void group_norm_backward_plain(Device& device, const GroupNormBackward& args) {
  const int chunks = group_norm_chunks(device, args.shape, true);
  for_each_block(device, PlainGroup::grid(args.shape), PlainBackward{args, chunks});
}

}  // namespace ddpm::kernels
