#include "engine/ops/attention_trial.h"

#include <algorithm>
#include <cstring>

#include "engine/program/observer.h"
#include "engine/program/recording.h"
#include "kernels/core/math.h"

namespace ddpm {
namespace {

constexpr int kCheckedQueries = 48;

// Rounded to the type. Scores of about ±1.3 keep the softmax well away from a plain mean.
std::vector<float> attention_noise(int64_t count, uint32_t seed, DType type) {
  std::vector<float> values(count);
  with_float_type(type, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<float>(static_cast<T>(2 * noise_at(seed, i)));
    }
  });
  return values;
}

// Every temporary gets memory of its own, so that a pass can be run again by itself.
std::function<LaunchCounters()> repeatable(const std::function<void()>& record) {
  std::vector<RecordedLaunch> launches = record_launches(record);
  std::vector<BoundLaunch> bound;
  for (const RecordedLaunch& recorded : launches) {
    for (const Touch& touch : recorded.touches) touch.storage->temporary_of = 0;
    bound.emplace_back(recorded.launch, [](const Tensor& tensor) {
      return std::pair{TensorInternals::address(tensor), false};
    });
  }
  return [launches, bound] {
    LaunchCounters total;
    for (size_t i = 0; i < bound.size(); ++i) {
      LaunchInfo info = launches[i].launch.info;
      bound[i].start(*current_device(), info);
      for (const auto& [name, count] : info.counters) total[name] += count;
    }
    return total;
  };
}

}  // namespace

AttentionTrial::AttentionTrial(const kernels::AttentionShape& shape, bool with_backward)
    : shape_(shape) {
  const Shape rows = {shape.batch, shape.tokens, shape.stride};
  const Shape output = with_last_axis(rows, shape.channels());
  const bool shares_keys = shape.stride == shape.channels();
  const std::vector<float> qkv = attention_noise(element_count(rows), 0, shape.type);
  const std::vector<float> keys = attention_noise(shares_keys ? qkv.size() : 0, 1, shape.type);
  std::vector<float> dy = attention_noise(with_backward ? element_count(output) : 0, 2, shape.type);
  expect_head(0, 0, qkv, keys, dy);
  if (shape.batch * shape.heads > 1) expect_head(shape.batch - 1, shape.heads - 1, qkv, keys, dy);
  inputs_ = {Tensor::from(qkv, rows, shape.type), shape.heads,
             shares_keys ? Tensor::from(keys, rows, shape.type) : Tensor{}};
  if (with_backward) dy_ = Tensor::from(dy, output, shape.type);
}

void AttentionTrial::expect_head(int image, int head, const std::vector<float>& qkv,
                                 const std::vector<float>& keys, std::vector<float>& dy) {
  enum { kQ, kK, kV };
  const int tokens = shape_.tokens, width = shape_.width;
  const auto in_y = [&](int token) {
    return (int64_t{image} * tokens + token) * shape_.channels() + head * width;
  };
  const auto in_qkv = [&](int which, int token) {
    return (int64_t{image} * tokens + token) * shape_.stride + head * width +
           (keys.empty() ? which * shape_.channels() : 0);
  };
  const auto row = [&](int which, int token) {
    return (which == kQ || keys.empty() ? qkv : keys).data() + in_qkv(which, token);
  };
  const auto dot = [&](const float* a, const auto* b) {
    double sum = 0;
    for (int c = 0; c < width; ++c) sum += double{a[c]} * b[c];
    return sum;
  };
  std::vector<double> gradient(dy.empty() ? 0 : int64_t{3} * tokens * width);
  const auto add = [&](double* to, double factor, const float* from) {
    for (int c = 0; c < width; ++c) to[c] += factor * from[c];
  };
  const auto d = [&](int which, int token) { return &gradient[(which * tokens + token) * width]; };

  const int spacing = ceil_div(tokens, kCheckedQueries);
  for (int i = 0; i < tokens; ++i) {
    if (i % spacing != i / spacing % spacing && i + 1 != tokens) {
      if (!dy.empty()) std::fill_n(&dy[in_y(i)], width, 0.0F);
      continue;
    }
    std::vector<double> p(tokens), y(width);
    double sum = 0;
    for (int j = 0; j < tokens; ++j)
      sum += p[j] = std::exp(shape_.scale() * dot(row(kQ, i), row(kK, j)));
    for (int j = 0; j < tokens; ++j) add(y.data(), p[j] /= sum, row(kV, j));
    for (int c = 0; c < width; ++c) expected_[0].emplace_back(in_y(i) + c, y[c]);
    if (dy.empty()) continue;
    const float* own_dy = &dy[in_y(i)];
    const double row_dot = dot(own_dy, y.data());
    for (int j = 0; j < tokens; ++j) {
      const double ds = shape_.scale() * p[j] * (dot(own_dy, row(kV, j)) - row_dot);
      add(d(kQ, i), ds, row(kK, j));
      add(d(kK, j), ds, row(kQ, i));
      add(d(kV, j), p[j], own_dy);
    }
  }
  for (int64_t i = 0; i < std::ssize(gradient); ++i) {
    expected_[1].emplace_back(in_qkv(i / width / tokens, i / width % tokens) + i % width,
                              gradient[i]);
  }
}

AttentionTrial::Passes AttentionTrial::prepare(const std::string& variant) {
  Attended attended;
  Passes passes;
  passes.forward = repeatable([&] { attended = attend(variant, inputs_, static_cast<bool>(dy_)); });
  results_[0] = attended.y;
  passes.backward = repeatable([&] { results_[1] = dy_ ? attended.gradient(dy_) : Tensor{}; });
  return passes;
}

Verdict AttentionTrial::judge(const std::function<void()>& run) const {
  const auto results_of_a_run = [&] {
    for (const Tensor& result : results_) {
      if (result) launch_combine(result, {.c = NAN});
    }
    run();
    return std::array{results_[0].to_vector(),
                      dy_ ? results_[1].to_vector() : std::vector<float>()};
  };
  const auto results = results_of_a_run();
  double error = 0;
  for (int i = 0; i < 2; ++i) {
    if (!std::ranges::all_of(results[i], is_finite)) {
      return {Verdict::kWrong, "it leaves values that are not finite"};
    }
    double squares = 0, size = 1e-30;
    for (const auto& [place, value] : expected_[i]) {
      squares += std::pow(results[i][place] - value, 2);
      size += value * value;
    }
    error = std::max(error, std::sqrt(squares / size));
  }
  if (results_of_a_run() != results) return {Verdict::kWrong, "two runs give different bits"};
  // The probabilities and the results are each rounded, and fp32 products may take tf32.
  const bool is_exact = shape_.type == DType::f32 && current_device()->precision == Precision::fp32;
  return Verdict::of(error, shape_.type == DType::bf16 ? 1e-2 : is_exact ? 1e-4 : 3e-3);
}

}  // namespace ddpm
