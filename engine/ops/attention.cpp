// Attention as batched matrix products around a softmax, which serves any head width.
#include <cmath>

#include "engine/ops/launches.h"
#include "kernels/core/check.h"
#include "kernels/nn/heads.h"
#include "kernels/nn/softmax.h"

namespace ddpm {
namespace {

Tensor regrouped(const Tensor& x, Shape shape, kernels::RegroupHeads how) {
  const Tensor y = Tensor::empty(std::move(shape), x.type());
  launch(kernels::regroup_heads, [=](Operands& use) {
    kernels::RegroupHeads args = how;
    args.x = use.read(x);
    args.out = use.write(y);
    return args;
  });
  how.split = !how.split;
  return with_gradient(
      y, {x}, [=](const Gradient& dy) { add_gradient(x, {regrouped(dy.values, x.shape(), how)}); });
}

Tensor one_head_attention(const Tensor& qkv) {
  const int64_t batch = qkv.dim(0), width = qkv.dim(-1) / 3;
  const int64_t tokens = qkv.count() / batch / qkv.dim(-1);
  const float scale = 1 / std::sqrt(static_cast<float>(width));
  enum { kQ, kK, kV };
  const auto third = [=](const Tensor& t, int which) {
    return Matrix{t, {3 * width, 3 * width * tokens}, which * width};
  };
  const auto whole = [=](const Tensor& t) { return Matrix{t, {t.dim(-1), t.dim(-1) * tokens}}; };
  const auto square = [=](DType type) { return Tensor::empty({batch, tokens, tokens}, type); };
  // [tokens × width]·[width × tokens], and [tokens × tokens]·[tokens × width]
  const auto compare = [=](const Matrix& a, const Matrix& b, const Tensor& c, float alpha) {
    launch_product({tokens, tokens, width, a, b.transposed(), whole(c), batch, alpha});
  };
  const auto mix = [=](const Matrix& a, const Matrix& b, const Matrix& c, float alpha) {
    launch_product({tokens, width, tokens, a, b, c, batch, alpha});
  };

  const Tensor scores = square(DType::f32);
  const Tensor p = square(qkv.type());
  const Tensor y = Tensor::empty(with_last_axis(qkv.shape(), width), qkv.type());
  compare(third(qkv, kQ), third(qkv, kK), scores, scale);
  launch(kernels::softmax, [=](Operands& use) {
    return kernels::Softmax{batch * tokens, static_cast<int>(tokens), use.read(scores).as<float>(),
                            use.write(p)};
  });
  mix(whole(p), third(qkv, kV), whole(y), 1);

  return with_gradient(y, {qkv}, [=](const Gradient& dy) {
    const Tensor d_qkv = Tensor::empty(qkv.shape(), qkv.type());
    const Tensor dp = square(DType::f32);
    const Tensor d_scores = square(qkv.type());
    mix(whole(p).transposed(), whole(dy.values), third(d_qkv, kV), 1);
    compare(whole(dy.values), third(qkv, kV), dp, 1);
    launch(kernels::softmax_backward, [=](Operands& use) {
      return kernels::SoftmaxBackward{batch * tokens, static_cast<int>(tokens), use.read(p),
                                      use.read(dp).as<float>(), use.write(d_scores)};
    });
    mix(whole(d_scores), third(qkv, kK), third(d_qkv, kQ), scale);
    mix(whole(d_scores).transposed(), third(qkv, kQ), third(d_qkv, kK), scale);
    add_gradient(qkv, {d_qkv});
  });
}

}  // namespace

Tensor attention(const Tensor& qkv, int heads) {
  require_real("attention", qkv);
  DDPM_REQUIRE(qkv.rank() >= 3 && heads >= 1 && qkv.dim(-1) % (3 * heads) == 0,
               "attention: {} does not hold q, k and v for {} heads", describe(qkv), heads);
  if (heads == 1) return one_head_attention(qkv);
  const auto batch = static_cast<int>(qkv.dim(0)),
             width = static_cast<int>(qkv.dim(-1) / 3 / heads);
  const auto tokens = static_cast<int>(qkv.count() / batch / qkv.dim(-1));
  const Tensor apart =
      regrouped(qkv, {batch * heads, tokens, 3 * width}, {batch, tokens, 3, heads, width, true});
  return regrouped(one_head_attention(apart), with_last_axis(qkv.shape(), heads * width),
                   {batch, tokens, 1, heads, width, false});
}

}  // namespace ddpm
