// The attention op, and the launches of its fused variants.
#include "engine/ops/attention.h"

#include "engine/program/recording.h"
#include "kernels/core/check.h"
#include "kernels/mma/attention_geometry.h"

namespace ddpm {
namespace {

kernels::AttentionInputs bind_inputs(Operands& use, const AttentionTensors& in) {
  const void* q = use.read(in.qkv).data;
  const kernels::AttentionShape shape = in.shape();
  if (in.keys_and_values) {
    const void* both = use.read(in.keys_and_values).data;
    return {shape, q, both, both};
  }
  const size_t third = shape.channels() * size_of(shape.type);
  return {shape, q, advanced(q, third), advanced(q, 2 * third)};
}

// The two passes were chosen together, so neither asks the tuning again.
template <class Args, class Arguments>
void launch_pass(const Kernel<Args>& kernel, const std::string& name,
                 const kernels::AttentionShape& shape, int products, Arguments arguments,
                 int launches = 1, double extra_bytes = 0) {
  const auto serving = kernel.serving(*current_device(), Args{{shape}});
  const Variant<Args>* variant =
      *std::ranges::find_if(serving, [&](const auto* each) { return name == each->name; });
  submit({LaunchInfo{.name = kernel.name,
                     .variant = name,
                     .shapes = shape.key(),
                     .flops = products * shape.product_flops(),
                     .bytes = extra_bytes,
                     .count = launches},
          [variant, arguments](Operands& use) -> Launch::Work {
            return [variant, args = arguments(use)](Device& device) { variant->run(device, args); };
          }});
}

Tensor attend_as_chosen(const AttentionTensors& in) {
  const bool with_backward = tracks_gradient(in.qkv);
  const AttentionChoice choice = choose_attention(in.shape(), with_backward);
  const AutotuneCaseScope forward(choice.forward);
  const Attended attended = attend(choice.variant, in, with_backward);
  return with_gradient(attended.y, {in.qkv}, [=](const Gradient& dy) {
    const AutotuneCaseScope backward(choice.backward);
    add_gradient(in.qkv, {attended.gradient(dy.values)});
  });
}

}  // namespace

kernels::AttentionShape AttentionTensors::shape() const {
  const auto batch = static_cast<int>(qkv.dim(0)), stride = static_cast<int>(qkv.dim(-1));
  return {batch,  static_cast<int>(qkv.count() / batch / stride),
          heads,  stride / heads / (keys_and_values ? 1 : 3),
          stride, qkv.type()};
}

Matrix AttentionTensors::part(int which) const {
  const kernels::AttentionShape of = shape();
  const MatrixLayout layout = {of.stride, int64_t{of.stride} * of.tokens};
  if (keys_and_values) return {which == 0 ? qkv : keys_and_values, layout};
  return {qkv, layout, which * of.channels()};
}

Attended attend(const std::string& variant, const AttentionTensors& in, bool with_backward) {
  if (variant == "plain") return attend_plainly(in);
  const kernels::AttentionShape shape = in.shape();
  const Tensor y = Tensor::empty(with_last_axis(in.qkv.shape(), shape.channels()), shape.type);
  const Shape statistics = {shape.batch, shape.tokens, shape.heads};
  const Tensor log_sums = with_backward ? Tensor::empty(statistics) : Tensor{};
  launch_pass(kernels::attention, variant, shape, 2, [=](Operands& use) {
    return kernels::Attention{bind_inputs(use, in), use.write(y).data,
                              use.write(log_sums).as<float>()};
  });

  const auto gradient = [=](const Tensor& dy) {
    const Tensor row_dots = Tensor::empty(statistics);
    launch(kernels::row_dots, [=](Operands& use) {
      return kernels::RowDots{row_dots.count(), shape.width, use.read(dy), use.read(y),
                              use.write(row_dots).as<float>()};
    });
    Tensor d_qkv = Tensor::empty(in.qkv.shape(), shape.type);
    const auto geometry = variant == "mma" ? mma::backward_geometry(*current_device(), shape)
                                           : mma::AttentionGeometry();
    const Tensor workspace = workspace_of(geometry.workspace_bytes);
    const auto arguments = [=](Operands& use) {
      const size_t third = shape.channels() * size_of(shape.type);
      void* dq = use.write(d_qkv).data;
      return kernels::AttentionBackward{bind_inputs(use, in),
                                        use.read(dy).data,
                                        use.read(log_sums).as<float>(),
                                        use.read(row_dots).as<float>(),
                                        dq,
                                        advanced(dq, third),
                                        advanced(dq, 2 * third),
                                        static_cast<float*>(use.scratch(workspace))};
    };
    launch_pass(kernels::attention_backward, variant, shape, 4, arguments, geometry.launches(),
                geometry.extra_bytes);
    return d_qkv;
  };
  return {y, gradient};
}

Tensor attention(const Tensor& qkv, int heads) {
  require_real("attention", qkv);
  DDPM_REQUIRE(qkv.rank() >= 3 && heads >= 1 && qkv.dim(-1) % (3 * heads) == 0,
               "attention: {} does not hold q, k and v for {} heads", describe(qkv), heads);
  return attend_as_chosen({qkv, heads});
}

Tensor merged_attention(const Tensor& x, const Tensor& qkv_weight, const Tensor& qkv_bias,
                        const Tensor& out_weight, const Tensor& out_bias, const Tensor& residual) {
  const NoGrad no_grad;
  const int64_t channels = x.dim(-1), width = qkv_weight.dim(0) / 3;
  const auto weight = [&](int which) {
    return Matrix{qkv_weight, {channels}, which * width * channels};
  };
  const auto bias = [&](int which) { return Matrix{qkv_bias, {width}, which * width}; };
  const auto product = [&](const Matrix& a, const Matrix& b, int64_t rows, float alpha,
                           const Tensor& added) {
    Tensor c = Tensor::empty({rows, channels});
    launch_product({rows, channels, width, a, b, Matrix{c, {channels}}, 1, alpha, added});
    return c;
  };
  const auto vector = [&](const Tensor& row) { return row.view(0, {channels}); };
  // The keys' bias adds the same to all of a row's scores, and p's rows add up to 1.
  const auto rescale = static_cast<float>(std::sqrt(1.0 * channels / width));
  const Matrix out = {out_weight, {width}};
  const Tensor q = linear(x, product(weight(1).transposed(), weight(0), channels, rescale, {}),
                          vector(product(bias(0), weight(1), 1, rescale, {})));
  return linear(attend_as_chosen({q, 1, x}), product(out, weight(2), channels, 1, {}),
                vector(product(bias(2), out.transposed(), 1, 1, out_bias)), residual);
}

}  // namespace ddpm
