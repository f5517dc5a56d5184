// Attention as a case: operands of noise, and float64 for some queries of the first and last head.
#include <algorithm>
#include <numeric>

#include "engine/ops/attention.h"
#include "engine/program/bound_launch.h"
#include "engine/program/recording.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

using kernels::AttentionShape;

// Scores of about ±1.3 keep the softmax well away from a plain mean.
constexpr float kSpread = 2;
constexpr int kCheckedQueries = 48;
constexpr double kMostScoreBytes = 128 << 20;  // for the plain variant to compete with a fused one

enum Part { kQ, kK, kV, kDy };

// Records the launches, and returns a function that queues them. Every temporary gets memory of its
// own, so that a pass can be run again by itself.
std::function<void()> repeatable(const std::function<void()>& record) {
  std::vector<RecordedLaunch> launches = record_launches(record);
  std::vector<BoundLaunch> bound;
  for (const RecordedLaunch& recorded : launches) {
    for (const Touch& touch : recorded.touches) touch.storage->temporary_of = 0;
    bound.emplace_back(recorded.launch);
  }
  return [launches, bound]() mutable {
    for (size_t i = 0; i < bound.size(); ++i)
      bound[i].start(*current_device(), launches[i].launch.info);
  };
}

class AttentionTrial final : public Trial {
 public:
  AttentionTrial(Device& on, const AttentionShape& shape, Passes passes, bool checks_every_query)
      : Trial(on),
        shape_(shape),
        passes_(passes),
        spacing_(checks_every_query ? 1 : ceil_div(shape.tokens, kCheckedQueries)) {
    inputs_ = {noise(shape.stride, kQ), shape.heads,
               shape.shares_keys() ? noise(shape.stride, kK) : Tensor{}};
    if (passes != Passes::backward) y_ = result(shape.channels());
    if (passes == Passes::forward) return;
    dy_ = noise(shape.channels(), kDy);
    gradient_ = {result(shape.stride), shape.heads,
                 shape.shares_keys() ? result(shape.stride) : Tensor{}};
    // Only the checked queries keep their dy, so only they add to their head's dk and dv.
    const size_t element = size_of(shape.type);
    for (const int head : checked_heads()) {
      for (int i = 0; i < shape.tokens; ++i) {
        if (is_checked(i)) continue;
        device.zero(TensorInternals::address(dy_) + place(kDy, head, i) * element,
                    shape.width * element);
      }
    }
  }

  Candidates<Workspace> candidates(const std::string& variant) override {
    return only(variant, [=, this]() -> std::function<void()> {
      Attended attended;
      auto forward = repeatable([&] {
        attended = attend({variant}, inputs_, static_cast<bool>(dy_));
        redirect(attended.y, y_);
      });
      if (!dy_) return forward;
      auto backward = repeatable([&] {
        const AttentionTensors d = attended.gradient(dy_);
        redirect(d.qkv, gradient_.qkv);
        redirect(d.keys_and_values, gradient_.keys_and_values);
      });
      if (passes_ == Passes::both) return [=] { forward(), backward(); };
      forward();
      return backward;
    });
  }

  std::vector<Reference> references() override {
    // Of y, of the gradient of qkv, and of that of the keys and values where they are apart.
    std::array<Reference, 3> all = {};
    for (const int head : checked_heads()) expect_head(head, all);
    std::vector<Reference> kept;
    const Tensor results[] = {y_, gradient_.qkv, gradient_.keys_and_values};
    for (int i = 0; i < 3; ++i) {
      if (!results[i]) continue;
      all[i].result = operand_of(results[i], true);
      all[i].written = results[i].count();
      all[i].limit = error_limit(Compared::rounded_sums, arithmetic_of(device, shape_.type, true));
      kept.push_back(std::move(all[i]));
    }
    return kept;
  }

 private:
  static LaunchOperand operand_of(const Tensor& tensor, bool is_written) {
    return {TensorInternals::address(tensor), tensor.bytes(), tensor.type(), is_written};
  }
  Tensor result(int stride) {
    Tensor made = Tensor::zeros({shape_.batch, shape_.tokens, stride}, shape_.type);
    operands.push_back(operand_of(made, true));
    return made;
  }
  Tensor noise(int stride, Part seed) {
    Tensor made = result(stride);
    operands.back().is_written = false;
    fill_with_noise(device, {operands.back().address, shape_.type}, made.count(), seed, kSpread);
    return made;
  }
  // Every variant leaves its results in the same memory.
  static void redirect(const Tensor& temporary, const Tensor& to) {
    if (to) TensorInternals::storage(temporary)->memory = TensorInternals::storage(to)->memory;
  }

  // Counted through the batch.
  std::vector<int> checked_heads() const {
    const int count = shape_.batch * shape_.heads;
    std::vector<int> heads;
    for (int head = 0; head < count; ++head) {
      if (head == 0 || head + 1 == count || (spacing_ == 1 && count <= 8)) heads.push_back(head);
    }
    return heads;
  }
  bool is_checked(int query) const {
    return query % spacing_ == query / spacing_ % spacing_ || query + 1 == shape_.tokens;
  }

  // Of a token's first value, in the part's own tensor.
  int64_t place(Part part, int head, int token) const {
    const int64_t row = int64_t{head / shape_.heads} * shape_.tokens + token;
    const int column = head % shape_.heads * shape_.width;
    if (part == kDy) return row * shape_.channels() + column;
    return row * shape_.stride + column + (shape_.shares_keys() ? 0 : part * shape_.channels());
  }

  std::vector<double> values_of(Part part, int head) const {
    const Part seed = part == kDy ? kDy : part != kQ && shape_.shares_keys() ? kK : kQ;
    std::vector<double> values(int64_t{shape_.tokens} * shape_.width);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = stored_noise(shape_.type, seed,
                               place(part, head, i / shape_.width) + i % shape_.width, kSpread);
    }
    return values;
  }

  void expect_head(int head, std::array<Reference, 3>& references) const {
    const int tokens = shape_.tokens, width = shape_.width;
    const std::vector<double> q = values_of(kQ, head), k = values_of(kK, head),
                              v = values_of(kV, head), dy = values_of(kDy, head);
    const auto dot = [&](const double* a, const double* b) {
      return std::inner_product(a, a + width, b, 0.0);
    };
    const auto add = [&](double* to, double factor, const double* from) {
      for (int c = 0; c < width; ++c) to[c] += factor * from[c];
    };
    const auto expect = [&](Reference& reference, Part part, int token, const double* values) {
      for (int c = 0; c < width; ++c) reference.places.push_back(place(part, head, token) + c);
      reference.values.insert(reference.values.end(), values, values + width);
    };

    std::vector<double> dq(q.size()), dk = dq, own_dv = dq;
    std::vector<double>& dv = shape_.shares_keys() ? dk : own_dv;
    for (int i = 0; i < tokens; ++i) {
      if (!is_checked(i)) continue;
      std::vector<double> p(tokens), y(width);
      double sum = 0;
      for (int j = 0; j < tokens; ++j)
        sum += p[j] = std::exp(shape_.scale() * dot(&q[i * width], &k[j * width]));
      for (int j = 0; j < tokens; ++j) add(y.data(), p[j] /= sum, &v[j * width]);
      expect(references[0], kDy, i, y.data());
      const double row_dot = dot(&dy[i * width], y.data());
      for (int j = 0; dy_ && j < tokens; ++j) {
        const double ds = shape_.scale() * p[j] * (dot(&dy[i * width], &v[j * width]) - row_dot);
        add(&dq[i * width], ds, &k[j * width]);
        add(&dk[j * width], ds, &q[i * width]);
        add(&dv[j * width], p[j], &dy[i * width]);
      }
    }
    for (int i = 0; dy_ && i < tokens; ++i) {
      expect(references[1], kQ, i, &dq[i * width]);
      expect(references[shape_.shares_keys() ? 2 : 1], kK, i, &dk[i * width]);
      if (!shape_.shares_keys()) expect(references[1], kV, i, &dv[i * width]);
    }
    // With one token, dq is zero but for rounding.
    references[1].least_size = tokens == 1 ? kSpread : 0;
  }

  AttentionShape shape_;
  Passes passes_;
  int spacing_;  // of the checked queries
  AttentionTensors inputs_, gradient_;
  Tensor y_, dy_;
};

Case make_case(const AttentionShape& shape, Passes passes, bool is_edge) {
  Device& device = *current_device();
  const bool is_backward = passes == Passes::backward;
  const double tensor_bytes =
      1.0 * shape.batch * shape.tokens * shape.channels() * size_of(shape.type);
  const int inputs = shape.shares_keys() ? 2 : 3;
  Case work = {
      .kernel = is_backward ? kernels::attention_backward.name : kernels::attention.name,
      .shapes = shape.key(),
      .prepare =
          [=, &device] { return std::make_unique<AttentionTrial>(device, shape, passes, is_edge); },
      .flops = (is_backward ? 4 : 2) * shape.product_flops(),
      .bytes = (is_backward ? 2 * inputs + 2 : inputs + 1) * tensor_bytes};

  const auto backward = kernels::attention_backward.serving(device, {{shape}});
  for (const auto* variant : kernels::attention.serving(device, {{shape}})) {
    const std::string name = variant->name;
    const auto is_its_pair = [&](const auto* other) { return name == other->name; };
    if (passes != Passes::forward && std::ranges::none_of(backward, is_its_pair)) continue;
    work.variants.push_back(
        {.name = name, .is_registered = kernels::attention.is_registered(name)});
  }
  // The plain variant's products have trials of their own.
  const bool has_mma = work.find("mma") != nullptr;
  const bool is_small =
      4.0 * shape.batch * shape.heads * shape.tokens * shape.tokens <= kMostScoreBytes;
  work.variants.insert(
      work.variants.begin() + (has_mma ? 1 : 0),
      {.name = "plain", .is_library = true, .is_trusted = true, .competes = !has_mma || is_small});

  work.edge_cases = [shape, passes] {
    const auto like = [&](int batch, int tokens, int heads, int width, bool shares_keys) {
      return make_case(
          {batch, tokens, heads, width, heads * width * (shares_keys ? 1 : 3), shape.type}, passes,
          true);
    };
    return std::vector{like(2, 70, 1, shape.width, true),
                       like(1, lesser(shape.tokens, 256), 2, shape.width, false),
                       like(2, 37, 3, shape.width, false), like(1, 135, 1, 20, false)};
  };
  return work;
}

}  // namespace

Case attention_case(const AttentionShape& shape, Passes passes) {
  return make_case(shape, passes, false);
}

}  // namespace ddpm
