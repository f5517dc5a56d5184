// The attention op, and the launches of its fused variants.
#include "engine/ops/attention.h"

#include <algorithm>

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
Launch make_pass(const Kernel<Args>& kernel, const Choice<Workspace>& choice,
                 const kernels::AttentionShape& shape, int products, Arguments arguments) {
  const auto serving = kernel.serving(*current_device(), Args{{shape}});
  const Variant<Args>* variant = *std::ranges::find_if(
      serving, [&](const auto* each) { return choice.variant == each->name; });
  return {LaunchInfo{.name = kernel.name,
                     .variant = choice.variant,
                     .shapes = shape.key(),
                     .flops = products * shape.product_flops(),
                     .uses_dependent_launch = choice.uses_dependent_launch},
          [variant, arguments](Operands& use) -> Launch::Work {
            return [variant, args = arguments(use)](Device& device) { variant->run(device, args); };
          }};
}

AttentionTensors attend_backward(const Choice<Workspace>& choice, const AttentionTensors& in,
                                 const Tensor& y, const Tensor& log_sums, const Tensor& dy) {
  const kernels::AttentionShape shape = in.shape();
  const Tensor row_dots = Tensor::empty(log_sums.shape());
  launch(kernels::row_dots, [=](Operands& use) {
    return kernels::RowDots{row_dots.count(), shape.width, use.read(dy), use.read(y),
                            use.write(row_dots).as<float>()};
  });

  const auto like_q = [&](bool is_needed) {
    return is_needed ? Tensor::empty(in.qkv.shape(), shape.type) : Tensor{};
  };
  AttentionTensors d = {like_q(true), in.heads, like_q(shape.shares_keys())};
  const Tensor dv_apart =
      like_q(shape.shares_keys() && kernels::attention_backward.is_registered(choice.variant));
  const auto geometry = choice.variant == "mma" ? mma::backward_geometry(*current_device(), shape)
                                                : mma::AttentionGeometry();
  const Tensor workspace = workspace_of(geometry.workspace_bytes);
  Launch pass = make_pass(kernels::attention_backward, choice, shape, 4, [=](Operands& use) {
    kernels::AttentionBackward args = {bind_inputs(use, in), use.read(dy).data,
                                       use.read(log_sums).as<float>(),
                                       use.read(row_dots).as<float>(), use.write(d.qkv).data};
    const size_t third = shape.channels() * size_of(shape.type);
    args.dk = shape.shares_keys() ? use.write(d.keys_and_values).data : advanced(args.dq, third);
    args.dv =
        dv_apart ? use.write(dv_apart).data : advanced(args.dk, shape.shares_keys() ? 0 : third);
    args.workspace = static_cast<float*>(use.scratch(workspace));
    return args;
  });
  pass.info.count = geometry.launches();
  pass.info.bytes = geometry.extra_bytes;
  submit(std::move(pass));
  if (dv_apart) launch_combine(d.keys_and_values, {.x = d.keys_and_values, .y = dv_apart});
  return d;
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

Attended attend(const Choice<Workspace>& choice, const AttentionTensors& in, bool with_backward) {
  if (choice.variant == "plain") return attend_plainly(in);
  const kernels::AttentionShape shape = in.shape();
  const Tensor y = Tensor::empty(with_last_axis(in.qkv.shape(), shape.channels()), shape.type);
  const Tensor log_sums =
      with_backward ? Tensor::empty({shape.batch, shape.tokens, shape.heads}) : Tensor{};
  submit(make_pass(kernels::attention, choice, shape, 2, [=](Operands& use) {
    return kernels::Attention{bind_inputs(use, in), use.write(y).data,
                              use.write(log_sums).as<float>()};
  }));
  return {y, [=](const Tensor& dy) { return attend_backward(choice, in, y, log_sums, dy); }};
}

Tensor attention(const Tensor& qkv, int heads) {
  require_real("attention", qkv);
  DDPM_REQUIRE(qkv.rank() >= 3 && heads >= 1 && qkv.dim(-1) % (3 * heads) == 0,
               "attention: {} does not hold q, k and v for {} heads", describe(qkv), heads);
  const Attended attended = attend_as_chosen({qkv, heads}, tracks_gradient(qkv));
  return with_gradient(attended.y, {qkv}, [=](const Gradient& dy) {
    add_gradient(qkv, {attended.gradient(dy.values).qkv});
  });
}

}  // namespace ddpm
