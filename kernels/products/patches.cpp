#include "kernels/products/patches.h"

#include <numeric>

#include "kernels/core/problems.h"
#include "kernels/cpu/plans/plans.h"
#include "kernels/products/libraries.h"

namespace ddpm {
namespace {

bool is_thin(const ConvShape& shape, int few, int many) {
  return few < 8 && many >= 8 && shape.stride == 1 &&
         int64_t{shape.kernel} * shape.kernel * few <= 64;
}

ThinConv thin_view(const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  ThinConv conv = {s.batch,
                   s.kernel,
                   s.stride,
                   s.pad_before,
                   s.height,
                   s.width,
                   s.in_channels,
                   s.out_height(),
                   s.out_width(),
                   s.out_channels,
                   !is_thin(s, s.out_channels, s.in_channels),
                   problem.type};
  if (!conv.has_thin_input) {
    std::swap(conv.thin_height, conv.wide_height);
    std::swap(conv.thin_width, conv.wide_width);
    std::swap(conv.thin_channels, conv.wide_channels);
  }
  return conv;
}

// The most wide pixels that fit, such that all slices are alike: whole images, or else whole rows.
int slice_pixels(const ThinConv& conv, size_t room) {
  const auto most_parts = [&](int count, size_t pixels) {
    int parts = count;
    while (parts > 0 &&
           (count % parts != 0 || parts * pixels * conv.padded_columns() * sizeof(float) > room))
      --parts;
    return parts;
  };
  const int in_an_image = conv.wide_height * conv.wide_width,
            images = most_parts(conv.batch, in_an_image);
  return images > 0 ? images * in_an_image
                    : greater(most_parts(conv.wide_height, conv.wide_width), 1) * conv.wide_width;
}

// A CPU's patches should stay in its last cache.
size_t room_for_patches(const Device& device, const ConvProblem& problem) {
  return lesser<size_t>(workspace_budget(device, problem) / 2, (device.tuning.for_gpu ? 256 : 8)
                                                                   << 20);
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
        pixels_(slice_pixels(conv_, room_for_patches(device, problem))),
        slices_(conv_.batch * conv_.wide_height * conv_.wide_width / pixels_),
        pixel_bytes_(aligned(pixels_, direction_ == kToThin ? DType::f32 : problem.type)),
        filter_bytes_(aligned(conv_.wide_channels, DType::f32)),
        product_(device.libraries().plan(product())) {}

  size_t workspace_bytes() const override {
    return pixel_bytes_ + filter_bytes_ + product_->workspace_bytes();
  }
  int launches() const override {
    return slices_ * (product_->launches() + 1) + (direction_ != kToFilter ? 0
                                                   : slices_ > 1           ? 2
                                                                           : 1);
  }
  double extra_bytes() const override {
    return slices_ * (2.0 * pixel_bytes_ + product_->extra_bytes());
  }

  size_t packed_bytes() const override {
    return multiplies_the_filter_itself() ? product_->packed_bytes() : 0;
  }
  void pack(const void* weights, void* packed) const override { product_->pack(weights, packed); }

  void run(const ConvOperands& o) const override {
    auto* by_pixel = static_cast<std::byte*>(o.workspace);
    std::byte *by_channel = by_pixel + pixel_bytes_, *rest = by_channel + filter_bytes_;
    const void *bias = problem_.bias ? o.bias : nullptr,
               *residual = problem_.residual ? o.residual : nullptr;
    if (direction_ == kToFilter && slices_ > 1) device_.zero(by_channel, filter_bytes_);
    for (int slice = 0; slice < slices_; ++slice) {
      const PixelRange range = {slice * pixels_, pixels_};
      const auto in_wide = [&](const void* map) {
        return map ? static_cast<std::byte*>(const_cast<void*>(map)) + slice * wide_slice_bytes()
                   : nullptr;
      };
      if (direction_ == kToWide) {
        const bool pads = !multiplies_the_filter_itself();
        make_patches(device_, conv_, range, o.first, by_pixel,
                     pads && slice == 0 ? o.second : nullptr, by_channel);
        product_->run({by_pixel, pads ? by_channel : o.second, in_wide(o.result), bias,
                       in_wide(residual), rest, nullptr, o.packed});
      } else if (direction_ == kToThin) {
        product_->run({.a = in_wide(o.first), .b = o.second, .c = by_pixel, .workspace = rest});
        collect_terms(device_, conv_, range, reinterpret_cast<float*>(by_pixel), bias, residual,
                      o.result);
      } else {
        make_patches(device_, conv_, range, conv_.has_thin_input ? o.second : o.first, by_pixel,
                     nullptr, nullptr);
        product_->run({in_wide(conv_.has_thin_input ? o.first : o.second), by_pixel, by_channel,
                       nullptr, slices_ > 1 ? by_channel : nullptr, rest});
      }
    }
    if (direction_ == kToFilter)
      unpad_filter(device_, conv_, reinterpret_cast<float*>(by_channel), o.result);
  }

 private:
  enum Direction { kToWide, kToThin, kToFilter };

  bool multiplies_the_filter_itself() const {
    return direction_ == kToWide && conv_.has_thin_input &&
           conv_.columns() == conv_.padded_columns();
  }
  size_t aligned(size_t rows, DType type) const {
    return round_up(rows * conv_.padded_columns() * size_of(type), 256);
  }
  size_t wide_slice_bytes() const { return size_of(problem_.type) * pixels_ * conv_.wide_channels; }

  MatmulProblem product() const {
    const int64_t wide = conv_.wide_channels, padded = conv_.padded_columns();
    const DType type = problem_.type;
    const MatrixLayout w =
        conv_.has_thin_input ? MatrixLayout{conv_.columns()} : MatrixLayout{wide, 0, true};
    MatmulProblem made = {pixels_, conv_.columns(), wide, 1, {wide}, w, {padded}, type, DType::f32};
    if (direction_ == kToWide) {
      made = {pixels_, wide, padded, 1, {padded},      {padded, 0, true},
              {wide},  type, type,   1, problem_.bias, problem_.residual};
    } else if (direction_ == kToFilter) {
      made = {wide,     padded, pixels_,    1, {wide, 0, true}, {padded},
              {padded}, type,   DType::f32, 1, false,           slices_ > 1};
    }
    if (slices_ > 1) made.alignment = static_cast<int>(std::gcd(wide_slice_bytes(), size_t{16}));
    return made;
  }

  Device& device_;
  ConvProblem problem_;
  ThinConv conv_;
  Direction direction_;
  int pixels_, slices_;  // in each slice, and how many there are
  size_t pixel_bytes_, filter_bytes_;
  PlanPointer<MatmulOperands> product_;
};

}  // namespace

bool patches_serve(const Device& device, const ConvCall& call) {
  const ConvShape& s = call.problem.shape;
  if (device.tuning.for_gpu)
    return is_thin(s, s.in_channels, s.out_channels) || is_thin(s, s.out_channels, s.in_channels);
  return s.in_channels % 8 == 0 && !cpu::winograd_serves(s);
}

PlanPointer<ConvOperands> plan_with_patches(Device& device, const ConvProblem& problem) {
  return std::make_shared<PatchesPlan>(device, problem);
}

}  // namespace ddpm
