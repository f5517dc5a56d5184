// Doubling and halving maps.
#include "kernels/nn/resample.h"

#include "engine/ops/launches.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

Tensor resampled(const Tensor& x, bool up, float scale) {
  const char* op = up ? "upsample" : "average_pool";
  require_real(op, x);
  DDPM_REQUIRE(x.rank() == 4 && (up || (x.dim(1) % 2 == 0 && x.dim(2) % 2 == 0)),
               "{}: cannot take {}", op, describe(x));
  const auto side = [&](int axis) { return up ? 2 * x.dim(axis) : x.dim(axis) / 2; };
  const Tensor y = Tensor::empty({x.dim(0), side(1), side(2), x.dim(3)}, x.type());
  launch(up ? kernels::upsample : kernels::downsample, [=](Operands& use) {
    const Tensor& smaller = up ? x : y;
    return kernels::Resample{.rows = smaller.dim(0) * smaller.dim(1),
                             .width = static_cast<int>(smaller.dim(2)),
                             .channels = static_cast<int>(smaller.dim(3)),
                             .scale = scale,
                             .x = use.read(x),
                             .out = use.write(y)};
  });
  return with_gradient(
      y, {x}, [=](const Gradient& dy) { add_gradient(x, {resampled(dy.values, !up, scale)}); });
}

}  // namespace

Tensor upsample(const Tensor& x) { return resampled(x, true, 1); }

Tensor average_pool(const Tensor& x) { return resampled(x, false, 0.25F); }

}  // namespace ddpm
