#include "engine/ops/merged_attention.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/attention.h"

namespace ddpm {
namespace {

// The four layers, inside the tensors that hold them or their gradients.
struct Projections {
  AffineRows q, k, v, out;

  Projections(const AttentionWeights& in, int64_t width, int64_t channels)
      : q{in.qkv_weight, in.qkv_bias, 0, width, channels},
        k{in.qkv_weight, in.qkv_bias, width, width, channels},
        v{in.qkv_weight, in.qkv_bias, 2 * width, width, channels},
        out{in.out_weight, in.out_bias, 0, channels, width} {}
  explicit Projections(const AttentionWeights& in)
      : Projections(in, in.out_weight.dim(1), in.out_weight.dim(0)) {}

  // The merged head is as wide as x, and attention scales its scores by that.
  float rescale() const { return static_cast<float>(std::sqrt(1.0 * q.columns / q.rows)); }
};

AffineRows square_layer(const Tensor& weight, const Tensor& bias) {
  return {weight, bias, 0, weight.dim(0), weight.dim(1)};
}

// x·weight + bias + addend
Tensor project(const Tensor& x, const Tensor& weight, bool transposed, const Tensor& bias,
               const Tensor& addend) {
  const int64_t channels = x.dim(-1);
  Tensor y = Tensor::empty(x.shape(), x.type());
  launch_product({x.count() / channels, channels, channels, Matrix{x, {channels}},
                  Matrix{weight, {channels, 0, transposed}}, Matrix{y, {channels}}, 1, 1, bias,
                  addend});
  return y;
}

// Of a merged layer, in fp32.
AffineRows layer_gradient(const Tensor& x, const Gradient& dy) {
  const int64_t channels = x.dim(-1);
  const Tensor weight = Tensor::empty({channels, channels}), bias = Tensor::empty({channels});
  launch_product({.m = channels,
                  .n = channels,
                  .k = x.count() / channels,
                  .a = Matrix{dy.values, {channels, 0, true}},
                  .b = Matrix{x, {channels}},
                  .c = Matrix{weight, {channels}},
                  .stream = StreamId::side});
  launch_column_sums(dy.partial_sums ? dy.partial_sums : dy.values, channels, 1, {bias}, {},
                     StreamId::side);
  return square_layer(weight, bias);
}

// The product rule, for query = Wkᵀ·[Wq | bq] and out = Wo·[Wv | bv] + [0 | bo].
void unmerge_gradients(const AttentionWeights& weights, const AffineRows& d_query,
                       const AffineRows& d_out) {
  const Projections w(weights);
  const GradientTarget qkv = gradient_target(weights.qkv_weight),
                       qkv_bias = gradient_target(weights.qkv_bias);
  const GradientTarget out = gradient_target(weights.out_weight),
                       out_bias = gradient_target(weights.out_bias);
  const Projections d({qkv.values, qkv_bias.values, out.values, out_bias.values}, w.q.rows,
                      w.q.columns);
  launch_after_sums(
      {{d.q, w.k.without_bias(), d_query, w.rescale(), Tensor(), qkv.accumulate,
        qkv_bias.accumulate},
       {d.k, w.q, d_query.transpose(), w.rescale(), Tensor(), qkv.accumulate, qkv_bias.accumulate},
       {d.v, w.out.without_bias().transpose(), d_out, 1, Tensor(), qkv.accumulate,
        qkv_bias.accumulate},
       {d.out, d_out, w.v.transpose(), 1, d_out.bias, out.accumulate, out_bias.accumulate}});
}

}  // namespace

std::vector<MergedProjections> merge_projections(const std::vector<AttentionWeights>& layers,
                                                 DType type) {
  std::vector<MergedProjections> all;
  std::vector<AffineTerm> terms;
  for (const AttentionWeights& layer : layers) {
    const Projections w(layer);
    const auto weight = [&] { return Tensor::empty({w.q.columns, w.q.columns}, type); };
    const auto bias = [&] { return Tensor::empty({w.q.columns}, type); };
    const MergedProjections& merged =
        all.emplace_back(MergedProjections{layer, weight(), bias(), weight(), bias()});
    terms.push_back({square_layer(merged.query_weight, merged.query_bias),
                     w.k.without_bias().transpose(), w.q, w.rescale()});
    terms.push_back({square_layer(merged.out_weight, merged.out_bias), w.out.without_bias(), w.v, 1,
                     layer.out_bias});
  }
  for (Launch& launch : affine_launches(terms, StreamId::main)) submit(std::move(launch));
  return all;
}

Tensor merged_attention(const Tensor& x, const MergedProjections& merged, const Tensor& residual) {
  const AttentionWeights& from = merged.from;
  const std::vector<Tensor> weights = {from.qkv_weight, from.qkv_bias, from.out_weight,
                                       from.out_bias};
  const bool trains = std::ranges::any_of(weights, tracks_gradient);
  const Tensor q = project(x, merged.query_weight, true, merged.query_bias, {});
  const Attended attended = attend_as_chosen({q, 1, x}, trains || tracks_gradient(x));
  const Tensor y = project(attended.y, merged.out_weight, true, merged.out_bias, residual);

  std::vector<Tensor> inputs = weights;
  inputs.insert(inputs.end(), {x, residual});
  return with_gradient(y, inputs, [=](const Gradient& dy) {
    add_gradient(residual, dy);
    if (!trains && !x.needs_grad()) return;
    const Tensor d_attended = project(dy.values, merged.out_weight, false, {}, {});
    const std::optional<AffineRows> d_out =
        trains ? std::optional(layer_gradient(attended.y, dy)) : std::nullopt;
    const AttentionTensors d = attended.gradient(d_attended);
    if (x.needs_grad())
      add_gradient(x, {project(d.qkv, merged.query_weight, false, {}, d.keys_and_values)});
    if (trains) unmerge_gradients(merged.from, layer_gradient(x, {d.qkv}), *d_out);
  });
}

}  // namespace ddpm
