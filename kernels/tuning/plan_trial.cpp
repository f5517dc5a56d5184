#include "kernels/tuning/plan_trial.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/check.h"
#include "kernels/core/column_major.h"
#include "kernels/products/problems.h"

namespace ddpm {
namespace {

enum NoiseSeed : uint32_t {
  kFirstSeed,
  kSecondSeed,
  kBiasSeed,
  kAddendSeed,
  kResultSeed,
  kRightSeed
};

constexpr int64_t kFewestSamples = 64, kMostSamples = 1024, kTermsInAllSamples = 1 << 20;
constexpr int64_t kMostSummaryParts = 16384;
constexpr double kGrossError = 0.03, kGrossErrorOfOne = 0.15;

double stored_noise(DType type, uint32_t seed, int64_t index) {
  const float value = noise_at(seed, index);
  if (type == DType::f16) return static_cast<float>(f16(value));
  return type == DType::bf16 ? static_cast<float>(bf16(value)) : value;
}

// The root mean square error that a sound plan stays under, beyond one rounding of its result.
double trial_tolerance(DType input_type, DType result_type, Precision precision) {
  if (result_type == DType::bf16) return 2e-3;  // a second rounding passes, a sum in bf16 does not
  if (is_half(input_type)) return 1e-3;         // tensor cores truncate their sums
  return precision == Precision::fp32 ? 1e-4 : 1.5e-3;
}

// In every pass, element `place` of the result sums the products x · w, w · dy or x · dy over the
// (pixel of y, filter, tap, channel) that it takes part in.
ExactSum exact_convolution(const ConvProblem& problem, int64_t place) {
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

ExactSum exact_product(const MatmulProblem& problem, int64_t number) {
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

}  // namespace

Verdict Verdict::of(double error, double tolerance) {
  const Kind kind = error <= tolerance ? kSound : error <= kGrossError ? kLessAccurate : kWrong;
  return {kind, fmt::format("its error is {:.2g}%", 100 * error), error, tolerance};
}

void* PlanTrial::noise(DType type, int64_t count, uint32_t seed) {
  void* values = memory_.emplace_back(device_.allocate(count * size_of(type))).get();
  arrays_.push_back({{values, type}, count});
  fill_with_noise(device_, {values, type}, count, seed);
  return values;
}

ConvOperands PlanTrial::prepare(const ConvProblem& problem) {
  const auto [first, second, result, bias] = count_elements(problem);
  const DType type = problem.type;
  const ConvOperands operands = {noise(type, first, kFirstSeed), noise(type, second, kSecondSeed),
                                 noise(type, result, kResultSeed),
                                 problem.bias ? noise(type, bias, kBiasSeed) : nullptr,
                                 problem.residual ? noise(type, result, kAddendSeed) : nullptr};
  expect(type, {operands.result, type}, result, result,
         static_cast<int64_t>(problem.shape.flops() / 2) / result,
         [&](int64_t place) { return exact_convolution(problem, place); });
  return operands;
}

MatmulOperands PlanTrial::prepare(const MatmulProblem& problem) {
  const auto span = [&](const ColumnMajorMatrix& layout) {
    return layout.offset(problem.batch - 1, layout.used_rows() - 1, layout.used_columns() - 1) + 1;
  };
  const auto [left, right, result] = ColumnMajorProduct(problem);
  const DType type = problem.output_type;
  const MatmulOperands operands = {
      .a = noise(problem.input_type, span(right), kFirstSeed),
      .b = noise(problem.input_type, span(left), kSecondSeed),
      .c = noise(type, span(result), kResultSeed),
      .bias = problem.bias ? noise(type, problem.n, kBiasSeed) : nullptr,
      .addend = problem.addend ? noise(type, span(result), kAddendSeed) : nullptr,
      .a_right = problem.join > 0
                     ? noise(problem.input_type, problem.m * (problem.k - problem.join), kRightSeed)
                     : nullptr};
  expect(problem.input_type, {operands.c, type}, span(result),
         problem.batch * problem.m * problem.n, problem.k,
         [&](int64_t number) { return exact_product(problem, number); });
  return operands;
}

void PlanTrial::expect(DType input_type, Output result, int64_t span, int64_t written,
                       int64_t terms, const std::function<ExactSum(int64_t)>& sum_at) {
  result_ = result;
  span_ = span;
  written_ = written;
  tolerance_ = trial_tolerance(input_type, result.type, device_.precision);

  // One element from each of `count` equal stretches, and both ends, where tiles are cut short.
  const int64_t count =
      lesser(written, std::clamp(kTermsInAllSamples / (terms + 1), kFewestSamples, kMostSamples));
  samples_.resize(count);
#pragma omp parallel for num_threads(device_.threads)
  for (int64_t i = 0; i < count; ++i) {
    const double within = (noise_at(kResultSeed, i) + 1.0) / 2;
    const auto number = static_cast<int64_t>((i + within) * written / count);
    samples_[i] = sum_at(i == 0 ? 0 : i + 1 == count ? written - 1 : lesser(number, written - 1));
  }
  parts_.resize(std::clamp(span / 64, count, kMostSummaryParts));
  for (int64_t i = 0; i < count; ++i) parts_[i].sample_at = samples_[i].place;
  const size_t bytes = parts_.size() * sizeof(PartSummary);
  device_parts_ = static_cast<PartSummary*>(memory_.emplace_back(device_.allocate(bytes)).get());
  device_.upload(device_parts_, parts_.data(), bytes);
}

std::vector<PartSummary> PlanTrial::summary_of(const std::function<void()>& run) const {
  fill_with_nan(device_, result_, span_);
  run();
  std::vector<PartSummary> parts(parts_.size());
  summarize(device_, {result_.data, result_.type}, span_, device_parts_, std::ssize(parts));
  device_.download(parts.data(), device_parts_, parts.size() * sizeof(PartSummary));
  return parts;
}

Verdict PlanTrial::judge(const std::function<void()>& run) const {
  const std::vector<PartSummary> parts = summary_of(run);
  int64_t finite = 0;
  for (const PartSummary& part : parts) finite += part.finite;
  if (finite != written_) {
    return {Verdict::kWrong, fmt::format("it writes {} numbers, not {}", finite, written_)};
  }
  double squares = 0;
  double worst = 0;
  for (size_t i = 0; i < samples_.size(); ++i) {
    const ExactSum& exact = samples_[i];
    const int bits = result_.type == DType::bf16 ? 8 : 11;
    const double rounding = is_half(result_.type) ? std::exp2(std::logb(exact.value) - bits) : 0;
    const double excess = std::abs(parts[i].sample - exact.value) - rounding;
    // A gap in place of an element shows here, as NaN.
    const double error = excess <= 0 ? 0 : excess / std::sqrt(exact.squares + 1e-6);
    squares += error * error;
    worst = greater(worst, error);
  }
  // Few samples say little, so they are given the benefit of the doubt.
  const double error = std::sqrt(squares / greater<double>(samples_.size(), kFewestSamples));
  Verdict verdict = Verdict::of(error, tolerance_);
  if (verdict.kind == Verdict::kWrong) return verdict;
  if (worst > kGrossErrorOfOne) {
    return {Verdict::kWrong, fmt::format("one element's error is {:.0f}%", 100 * worst)};
  }
  if (!std::ranges::equal(parts, summary_of(run), {}, &PartSummary::digest, &PartSummary::digest)) {
    return {Verdict::kWrong, "two runs give different bits"};
  }
  return verdict;
}

}  // namespace ddpm
