#include "kernels/products/patches.h"

#include "kernels/core/libraries.h"

namespace ddpm {
namespace {

ThinConv thin_view(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  ThinConv conv = {
      s.batch,       s.kernel,       s.pad_before,  s.height,       s.width,
      s.in_channels, s.out_height(), s.out_width(), s.out_channels, s.in_channels < s.out_channels,
      problem.type};
  if (!conv.has_thin_input) {
    std::swap(conv.thin_height, conv.wide_height);
    std::swap(conv.thin_width, conv.wide_width);
    std::swap(conv.thin_channels, conv.wide_channels);
  }
  return conv;
}

// The workspace holds a matrix with a row for each pixel, then one with a row for each wide
// channel, then what the product itself needs.
class PatchesPlan final : public ConvPlan {
 public:
  PatchesPlan(Device& device, const ConvProblem& problem)
      : device_(device),
        problem_(problem),
        conv_(thin_view(problem)),
        direction_(problem.pass == ConvPass::weight_gradient                     ? kToFilter
                   : (problem.pass == ConvPass::forward) == conv_.has_thin_input ? kToWide
                                                                                 : kToThin),
        pixel_bytes_(
            aligned(conv_.wide_pixels(), direction_ == kToThin ? DType::f32 : problem.type)),
        filter_bytes_(aligned(conv_.wide_channels, DType::f32)),
        product_(device.libraries().plan(product())) {}

  size_t workspace_bytes() const override {
    return pixel_bytes_ + filter_bytes_ + product_->workspace_bytes();
  }
  int launches() const override { return product_->launches() + (direction_ == kToFilter ? 2 : 1); }
  double extra_bytes() const override { return 2.0 * pixel_bytes_ + product_->extra_bytes(); }

  void run(const ConvOperands& o) const override {
    auto* by_pixel = static_cast<std::byte*>(o.workspace);
    std::byte *by_channel = by_pixel + pixel_bytes_, *rest = by_channel + filter_bytes_;
    if (direction_ == kToWide) {
      make_patches(device_, conv_, o.first, by_pixel, o.second, by_channel);
      product_->run({by_pixel, by_channel, o.result, o.bias, o.residual, rest});
    } else if (direction_ == kToThin) {
      product_->run({.a = o.first, .b = o.second, .c = by_pixel, .workspace = rest});
      collect_terms(device_, conv_, reinterpret_cast<float*>(by_pixel),
                    problem_.bias ? o.bias : nullptr, problem_.residual ? o.residual : nullptr,
                    o.result);
    } else {
      make_patches(device_, conv_, conv_.has_thin_input ? o.second : o.first, by_pixel, nullptr,
                   nullptr);
      product_->run({.a = conv_.has_thin_input ? o.first : o.second,
                     .b = by_pixel,
                     .c = by_channel,
                     .workspace = rest});
      unpad_filter(device_, conv_, reinterpret_cast<float*>(by_channel), o.result);
    }
  }

 private:
  enum Direction { kToWide, kToThin, kToFilter };

  size_t aligned(size_t rows, DType type) const {
    return round_up(rows * conv_.padded_columns() * size_of(type), 256);
  }

  MatmulProblem product() const {
    const int64_t pixels = conv_.wide_pixels(), wide = conv_.wide_channels,
                  padded = conv_.padded_columns();
    const DType type = problem_.type;
    if (direction_ == kToWide) {
      return {pixels, wide, padded, 1, {padded},      {padded, 0, true},
              {wide}, type, type,   1, problem_.bias, problem_.residual};
    }
    if (direction_ == kToFilter)
      return {wide, padded, pixels, 1, {wide, 0, true}, {padded}, {padded}, type, DType::f32};
    const MatrixLayout w =
        conv_.has_thin_input ? MatrixLayout{conv_.columns()} : MatrixLayout{wide, 0, true};
    return {pixels, conv_.columns(), wide, 1, {wide}, w, {padded}, type, DType::f32};
  }

  Device& device_;
  ConvProblem problem_;
  ThinConv conv_;
  Direction direction_;
  size_t pixel_bytes_, filter_bytes_;
  PlanPointer<MatmulOperands> product_;
};

}  // namespace

bool patches_serve(const Device& device, const ConvCall& call) {
  const ConvShape& shape = call.problem.shape;
  const ThinConv conv = thin_view(call.problem);
  return device.tuning.for_gpu && shape.stride == 1 && shape.pad_before < 64 &&
         conv.thin_channels < 8 && conv.wide_channels >= 8 && shape.kernel <= 8 &&
         conv.columns() <= 64 &&
         (int64_t{conv.wide_pixels()} + conv.wide_channels) * conv.padded_columns() <= INT32_MAX;
}

PlanPointer<ConvOperands> plan_with_patches(Device& device, const ConvProblem& problem) {
  return std::make_shared<PatchesPlan>(device, problem);
}

}  // namespace ddpm
