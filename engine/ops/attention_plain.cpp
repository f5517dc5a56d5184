// Attention as batched matrix products around a softmax, which serves any head width.
#include "engine/ops/attention.h"
#include "kernels/nn/heads.h"
#include "kernels/nn/softmax.h"

namespace ddpm {
namespace {

// From [batch, tokens, parts·heads·width] to [batch·heads, tokens, parts·width], or back.
Tensor regrouped(const Tensor& x, Shape shape, const kernels::AttentionShape& of, int parts,
                 bool split) {
  Tensor y = Tensor::empty(std::move(shape), x.type());
  launch(kernels::regroup_heads, [=](Operands& use) {
    return kernels::RegroupHeads{of.batch, of.tokens, parts,       of.heads,
                                 of.width, split,     use.read(x), use.write(y)};
  });
  return y;
}

Attended attend_with_one_head(const AttentionTensors& in) {
  const kernels::AttentionShape shape = in.shape();
  const int64_t batch = shape.batch, tokens = shape.tokens, width = shape.width;
  const float scale = shape.scale();
  enum { kQueries, kKeys, kValues };
  const auto whole = [=](const Tensor& t) { return Matrix{t, {t.dim(-1), t.dim(-1) * tokens}}; };
  const auto square = [=](DType type) { return Tensor::empty({batch, tokens, tokens}, type); };
  // [tokens × width]·[width × tokens], and [tokens × tokens]·[tokens × width]
  const auto compare = [=](const Matrix& a, const Matrix& b, const Tensor& c, float alpha) {
    launch_product({tokens, tokens, width, a, b.transposed(), whole(c), batch, alpha});
  };
  const auto mix = [=](const Matrix& a, const Matrix& b, const Matrix& c, float alpha,
                       const Tensor& addend = {}) {
    launch_product({tokens, width, tokens, a, b, c, batch, alpha, Tensor(), addend});
  };

  const Tensor scores = square(DType::f32);
  const Tensor p = square(shape.type);
  const Tensor y = Tensor::empty(with_last_axis(in.qkv.shape(), width), shape.type);
  compare(in.part(kQueries), in.part(kKeys), scores, scale);
  launch(kernels::softmax, [=](Operands& use) {
    return kernels::Softmax{batch * tokens, shape.tokens, use.read(scores).as<float>(),
                            use.write(p)};
  });
  mix(whole(p), in.part(kValues), whole(y), 1);

  const auto gradient = [=](const Tensor& dy) {
    AttentionTensors d = {Tensor::empty(in.qkv.shape(), shape.type)};
    if (in.keys_and_values) d.keys_and_values = Tensor::empty(in.qkv.shape(), shape.type);
    const Tensor dp = square(DType::f32);
    const Tensor d_scores = square(shape.type);
    mix(whole(p).transposed(), whole(dy), d.part(kValues), 1);
    compare(whole(dy), in.part(kValues), dp, 1);
    launch(kernels::softmax_backward, [=](Operands& use) {
      return kernels::SoftmaxBackward{batch * tokens, shape.tokens, use.read(p),
                                      use.read(dp).as<float>(), use.write(d_scores)};
    });
    mix(whole(d_scores), in.part(kKeys), d.part(kQueries), scale);
    mix(whole(d_scores).transposed(), in.part(kQueries), d.part(kKeys), scale, d.keys_and_values);
    return d;
  };
  return {y, gradient};
}

}  // namespace

Attended attend_plainly(const AttentionTensors& in) {
  if (in.heads == 1) return attend_with_one_head(in);
  const kernels::AttentionShape of = in.shape();
  const Shape apart = {of.batch * of.heads, of.tokens, of.width}, merged = in.qkv.shape();
  const Attended each =
      attend_with_one_head({regrouped(in.qkv, with_last_axis(apart, 3 * of.width), of, 3, true)});
  return {regrouped(each.y, with_last_axis(merged, of.channels()), of, 1, false),
          [=](const Tensor& dy) {
            const Tensor d_apart = each.gradient(regrouped(dy, apart, of, 1, true)).qkv;
            return AttentionTensors{regrouped(d_apart, merged, of, 3, false), of.heads};
          }};
}

}  // namespace ddpm
