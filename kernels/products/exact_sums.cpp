#include "kernels/products/exact_sums.h"

#include "kernels/core/column_major.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {

// In every pass, element `place` of the result sums the products x · w, w · dy or x · dy over the
// (pixel of y, filter, tap, channel) that it takes part in.
ExactSum exact_sum(const ConvProblem& problem, int64_t place) {
  const ConvShape& shape = problem.shape;
  const int64_t channels = shape.in_channels, filters = shape.out_channels;
  const int64_t taps = int64_t{shape.kernel} * shape.kernel;
  const int64_t out_height = shape.out_height(), out_width = shape.out_width();
  ExactSum sum = {place};
  const auto add = [&](int64_t first, int64_t second) {
    sum.add(stored_noise(problem.type, kFirstSeed, first) *
            stored_noise(problem.type, kSecondSeed, second));
  };
  // The pixel of x under a tap, or −1 in the padding.
  const auto pixel_under = [&](int64_t pixel, int64_t tap) -> int64_t {
    const int64_t line = pixel / out_width;
    const int64_t i = line % out_height * shape.stride + tap / shape.kernel - shape.pad_before;
    const int64_t j = pixel % out_width * shape.stride + tap % shape.kernel - shape.pad_before;
    if (i < 0 || i >= shape.height || j < 0 || j >= shape.width) return -1;
    return (line / out_height * shape.height + i) * shape.width + j;
  };

  if (problem.pass == ConvPass::forward) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t pixel = pixel_under(place / filters, tap);
      for (int64_t c = 0; pixel >= 0 && c < channels; ++c) {
        add(pixel * channels + c, (place % filters * taps + tap) * channels + c);
      }
    }
    if (problem.bias) sum.add(stored_noise(problem.type, kBiasSeed, place % filters));
    if (problem.residual) sum.add(stored_noise(problem.type, kAddendSeed, place));
  } else if (problem.pass == ConvPass::data_gradient) {
    const int64_t pixel = place / channels, line = pixel / shape.width;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t i =
          (line % shape.height + shape.pad_before - tap / shape.kernel) / shape.stride;
      const int64_t j =
          (pixel % shape.width + shape.pad_before - tap % shape.kernel) / shape.stride;
      if (i < 0 || i >= out_height || j < 0 || j >= out_width) continue;
      const int64_t out = (line / shape.height * out_height + i) * out_width + j;
      if (pixel_under(out, tap) != pixel) continue;  // the stride steps over it
      for (int64_t k = 0; k < filters; ++k) {
        add(out * filters + k, (k * taps + tap) * channels + place % channels);
      }
    }
    if (problem.bias) sum.add(stored_noise(problem.type, kBiasSeed, place % channels));
  } else {
    const int64_t filter = place / channels / taps, tap = place / channels % taps;
    const int64_t channel = place % channels;
    for (int64_t out = 0; out < shape.batch * out_height * out_width; ++out) {
      const int64_t pixel = pixel_under(out, tap);
      if (pixel >= 0) add(out * filters + filter, pixel * channels + channel);
    }
  }
  return sum;
}

ExactSum exact_sum(const MatmulProblem& problem, int64_t number) {
  const auto [left, right, result] = ColumnMajorProduct(problem);
  const int64_t column = number % problem.n, row = number / problem.n % problem.m;
  const int64_t batch = number / problem.n / problem.m;
  ExactSum sum = {result.offset(batch, column, row)};
  const DType type = problem.input_type;
  const int64_t join = problem.join > 0 ? problem.join : problem.k;
  for (int64_t k = 0; k < problem.k; ++k) {
    const double a = k < join ? stored_noise(type, kFirstSeed, right.offset(batch, k, row))
                              : stored_noise(type, kRightSeed, row * (problem.k - join) + k - join);
    sum.add(problem.alpha * a * stored_noise(type, kSecondSeed, left.offset(batch, column, k)));
  }
  if (problem.bias) sum.add(stored_noise(problem.output_type, kBiasSeed, column));
  if (problem.addend) sum.add(stored_noise(problem.output_type, kAddendSeed, sum.place));
  return sum;
}

}  // namespace ddpm
