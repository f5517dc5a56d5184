// Convolutions.
#include "engine/ops/launches.h"
#include "kernels/core/check.h"
#include "kernels/nn/resample.h"

namespace ddpm {
namespace {

// Below this many input pixels, folding the filter is reckoned to cost more than it saves.
constexpr int64_t kLeastPixelsToFold = 2048;

struct ConvTensors {
  Tensor first, second, result;  // as in ConvOperands
  Tensor bias = {}, residual = {};
  bool x_is_upsampled = false;
};

void launch_conv(const ConvShape& shape, ConvPass pass, const ConvTensors& t,
                 StreamId stream = StreamId::main) {
  const ConvProblem problem = {shape,
                               pass,
                               t.result.type(),
                               static_cast<bool>(t.bias),
                               static_cast<bool>(t.residual),
                               t.x_is_upsampled};
  const bool second_is_a_weight = pass != ConvPass::weight_gradient;
  launch_planned(
      problem, stream, t.second, second_is_a_weight, [=](Operands& use, const Tensor& second) {
        return ConvOperands{use.read(t.first).data, use.read(second).data, use.write(t.result).data,
                            use.read(t.bias).data, use.read(t.residual).data};
      });
}

ConvShape checked_conv_shape(const Tensor& x, const Tensor& weight, const Tensor& bias,
                             const ConvOptions& options) {
  require_real("conv2d", x);
  DDPM_REQUIRE(x.rank() == 4 && weight.rank() == 4, "conv2d: cannot convolve {} with {}",
               describe(x), describe(weight));
  require_weight("conv2d", weight, {weight.dim(0), weight.dim(1), weight.dim(1), x.dim(3)});
  require_weight("conv2d", bias, {weight.dim(0)});
  const auto size = [](const Tensor& tensor, int axis) {
    return static_cast<int>(tensor.dim(axis));
  };
  const ConvShape shape = {size(x, 0),     size(x, 1),         size(x, 2),
                           size(x, 3),     size(weight, 0),    size(weight, 1),
                           options.stride, options.pad_before, options.pad_after};
  DDPM_REQUIRE(
      shape.stride >= 1 && lesser(shape.pad_before, shape.pad_after) >= 0 &&
          lesser(shape.height, shape.width) + shape.pad_before + shape.pad_after >= shape.kernel,
      "conv2d: stride {} and padding {}, {} do not suit {} and {}", shape.stride, shape.pad_before,
      shape.pad_after, describe(x), describe(weight));
  return shape;
}

void add_filter_gradient(const ConvShape& shape, const Tensor& x, const Tensor& weight,
                         const Tensor& dy, bool x_is_upsampled) {
  const GradientTarget dw = gradient_target(weight);
  // cuDNN cannot write an fp32 gradient from 16-bit inputs.
  const bool direct = dy.type() == DType::f32 && !dw.accumulate;
  const Tensor result = direct ? dw.values : Tensor::empty(weight.shape(), dy.type());
  launch_conv(shape, ConvPass::weight_gradient,
              {.first = dy, .second = x, .result = result, .x_is_upsampled = x_is_upsampled},
              StreamId::side);
  if (!direct) launch_gradient_cast(result, dw);
}

Tensor convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvOptions& options, bool x_is_upsampled) {
  const ConvShape shape = checked_conv_shape(x, weight, bias, options);
  const Tensor y = Tensor::empty(
      {shape.batch, shape.out_height(), shape.out_width(), shape.out_channels}, x.type());
  const Tensor residual = options.residual;
  require_alike("conv2d", residual, y);
  const Tensor w = weight_as(weight, x.type());
  const Tensor b = weight_as(bias, x.type());
  launch_conv(shape, ConvPass::forward, {x, w, y, b, residual, x_is_upsampled});

  return with_gradient(y, {x, weight, bias, residual}, [=](const Gradient& dy) {
    add_gradient(residual, dy);
    if (x.needs_grad()) {
      const Tensor dx = Tensor::empty(x.shape(), x.type());
      launch_conv(shape, ConvPass::data_gradient, {dy.values, w, dx});
      add_gradient(x, {dx});
    }
    // After dx, so that this arithmetic runs beside the memory-bound kernel that follows.
    if (weight.needs_grad()) add_filter_gradient(shape, x, weight, dy.values, x_is_upsampled);
    add_bias_gradient(bias, dy);
  });
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  return convolve(x, weight, bias, options, /*x_is_upsampled=*/false);
}

// A transposed convolution is the data gradient of a convolution that goes the other way, from
// the large map to the small one. So here forward and backward trade passes.
Tensor upsample_conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const ConvShape small = checked_conv_shape(x, weight, bias, {});
  DDPM_REQUIRE(small.kernel == 3, "upsample_conv2d: the weight {} is not 3×3", describe(weight));
  // On the CPU, Winograd's algorithm saves more on the 3×3 form.
  if (!current_device()->tuning.for_gpu)
    return convolve(upsample(x), weight, bias, {}, /*x_is_upsampled=*/true);
  if (x.count() / x.dim(3) < kLeastPixelsToFold) return conv2d(upsample(x), weight, bias);
  const int outs = small.out_channels, ins = small.in_channels;
  const ConvShape reverse = {small.batch, 2 * small.height, 2 * small.width, outs, ins, 4, 2, 1, 1};
  const Tensor folded = Tensor::empty({ins, 4, 4, outs}, x.type());
  launch(kernels::fold_filter, [=](Operands& use) {
    return kernels::FoldFilter{outs, ins, use.read(weight), use.write(folded)};
  });
  const Tensor y = Tensor::empty({reverse.batch, reverse.height, reverse.width, outs}, x.type());
  launch_conv(reverse, ConvPass::data_gradient, {x, folded, y, weight_as(bias, x.type())});

  return with_gradient(y, {x, weight, bias}, [=](const Gradient& dy) {
    if (x.needs_grad()) {
      const Tensor dx = Tensor::empty(x.shape(), x.type());
      launch_conv(reverse, ConvPass::forward, {dy.values, folded, dx});
      add_gradient(x, {dx});
    }
    if (weight.needs_grad()) {
      const Tensor d_folded = Tensor::empty(folded.shape(), folded.type());
      launch_conv(reverse, ConvPass::weight_gradient, {x, dy.values, d_folded}, StreamId::side);
      const auto arguments = [=, dw = gradient_target(weight)](Operands& use) {
        return kernels::FoldFilter{outs, ins, use.read(d_folded), use.write(dw.values),
                                   dw.accumulate};
      };
      launch(kernels::unfold_filter, arguments, StreamId::side);
    }
    add_bias_gradient(bias, dy);
  });
}

}  // namespace ddpm
