// A convolution's three passes as matrix products, by gemm.h. One operand is the matrix of patches,
// with a row for each pixel and a column for each tap and channel. It is never stored: each chunk's
// address is worked out when it is copied. That is what "implicit GEMM" means.
//
//   forward            y[pixel, filter]  = patches of x  · wᵀ
//   data gradient      dx[pixel, c]      = patches of dy · w, with the taps mirrored
//   weight gradient    dw[filter, tap·c] = dyᵀ · patches of x
#include "kernels/core/parallel.h"
#include "kernels/mma/geometry.h"

#ifdef __CUDACC__
#include "kernels/mma/axes.h"
#include "kernels/mma/gemm.h"

namespace ddpm::mma {
namespace {

// Row (image, i, j) and column (r, s, c) contain
//   map[image, i·stride + top + r·direction, j·stride + left + s·direction, c].
struct Patches {
  // An offset into the map, in values and in pixels. An element's is its row's plus its column's.
  struct Reach {
    unsigned offset, down, across;
  };
  static constexpr unsigned kBelowAnyMap = 1U << 30;

  const Half* map;
  int images, height, width, channels;
  Axes pixels, taps;
  int side, stride, direction, top, left;
  bool is_packed = channels % kChunk == 0;

  DDPM_DEVICE Reach row(int n) const {
    const auto [image, i, j] = pixels(n);
    const unsigned down = i * stride + top, across = j * stride + left;
    return {settled(((image * height + down) * width + across) * channels),
            settled(image < images ? down : kBelowAnyMap), settled(across)};
  }
  DDPM_DEVICE Reach column(int n) const {
    const auto [r, s, c] = taps(n);
    const unsigned down = r * direction, across = s * direction;
    return {settled((down * width + across) * channels + c),
            settled(r < side ? down : kBelowAnyMap), settled(across)};
  }
  // A negative coordinate wraps round, and so fails the same test as one that is too large.
  DDPM_DEVICE Place at(const Reach& a, const Reach& b) const {
    return {map + (a.offset + b.offset), a.down + b.down < static_cast<unsigned>(height) &&
                                             a.across + b.across < static_cast<unsigned>(width)};
  }
};

Patches patches_of_x(const ConvShape& s, const void* x) {
  return {static_cast<const Half*>(x),
          s.batch,
          s.height,
          s.width,
          s.in_channels,
          Axes(s.out_height(), s.out_width()),
          Axes(s.kernel, s.in_channels),
          s.kernel,
          s.stride,
          1,
          -s.pad_before,
          -s.pad_before};
}

Dense matrix_of(const void* values, int rows, int columns) {
  return {static_cast<const Half*>(values), rows, columns, columns, columns % kChunk == 0};
}

template <class Left, class Right, bool kByDepth>
struct ConvProduct {
  static constexpr bool kLeftByDepth = kByDepth, kRightByDepth = kByDepth;

  DType type;
  int k;
  Left a;
  Right b;
  Result result;

  DDPM_DEVICE Left left(int) const { return a; }
  DDPM_DEVICE Right right(int) const { return b; }
  DDPM_DEVICE int depth(int) const { return k; }
  DDPM_DEVICE int row_at(int, int i) const { return i * result.columns; }
};
using Forward = ConvProduct<Patches, Dense, false>;
using WeightGradient = ConvProduct<Dense, Patches, true>;

// Row (t, u, filter) and column c contain w[filter, first_r + t·stride, first_s + u·stride, c].
struct StridedTaps {
  struct Row {
    unsigned offset;
    bool is_inside;
  };

  const Half* w;
  int kernel, channels, stride;
  Axes taps;
  int first_r = 0, first_s = 0;
  bool is_packed = channels % kChunk == 0;

  DDPM_DEVICE Row row(int n) const {
    const auto [t, u, filter] = taps(n);
    const int r = first_r + t * stride, s = first_s + u * stride;
    return {settled(((filter * kernel + r) * kernel + s) * channels), r < kernel && s < kernel};
  }
  DDPM_DEVICE int column(int c) const { return c; }
  DDPM_DEVICE Place at(const Row& from, int c) const {
    return {w + (from.offset + c), from.is_inside && c < channels};
  }
};

// With a stride of 2, a pixel of x lies under only every other tap, and which ones depends on
// whether its row and column are even. So each of those stride² classes of pixels is a product of
// its own, over only its taps: for a 3×3 filter, 4, 2, 2 and 1 of them.
struct DataGradient {
  static constexpr bool kLeftByDepth = false, kRightByDepth = true;

  DType type;
  ConvShape shape;
  Patches dy;
  StridedTaps w;
  Axes narrower_taps;  // of the classes that have one tap less in a row
  Result result;

  // Class z starts at pixel (z / stride, z % stride). These count from the padding's corner.
  DDPM_DEVICE int top(int z) const { return z / shape.stride + shape.pad_before; }
  DDPM_DEVICE int leftmost(int z) const { return z % shape.stride + shape.pad_before; }
  // Along one axis, for the class that starts there.
  DDPM_DEVICE int tap_count(int start) const {
    return ceil_div(shape.kernel - start % shape.stride, shape.stride);
  }
  DDPM_DEVICE Axes taps(int z) const {
    return tap_count(leftmost(z)) == dy.side ? dy.taps : narrower_taps;
  }

  DDPM_DEVICE int depth(int z) const {
    return tap_count(top(z)) * tap_count(leftmost(z)) * shape.out_channels;
  }
  DDPM_DEVICE Patches left(int z) const {
    Patches own = dy;
    own.taps = taps(z);
    own.side = tap_count(top(z));
    own.top = top(z) / shape.stride;
    own.left = leftmost(z) / shape.stride;
    return own;
  }
  DDPM_DEVICE StridedTaps right(int z) const {
    StridedTaps own = w;
    own.taps = taps(z);
    own.first_r = top(z) % shape.stride;
    own.first_s = leftmost(z) % shape.stride;
    return own;
  }
  DDPM_DEVICE int row_at(int z, int n) const {
    const auto [image, down, across] = dy.pixels(n);
    const int i = down * shape.stride + z / shape.stride,
              j = across * shape.stride + z % shape.stride;
    if (i >= shape.height || j >= shape.width) return -1;
    return ((image * shape.height + i) * shape.width + j) * result.columns;
  }
};

DataGradient data_gradient(const ConvCall& call, const Result& result) {
  const ConvShape& s = call.problem.shape;
  const int side = ceil_div(s.kernel, s.stride);
  const Axes pixels(ceil_div(s.height, s.stride), ceil_div(s.width, s.stride));
  const Axes taps(side, s.out_channels);
  return {call.problem.type,
          s,
          {static_cast<const Half*>(call.operands.first), s.batch, s.out_height(), s.out_width(),
           s.out_channels, pixels, taps, side, /*stride=*/1, /*direction=*/-1},
          {static_cast<const Half*>(call.operands.second), s.kernel, s.in_channels, s.stride, taps},
          Axes(greater(side - 1, 1), s.out_channels),
          result};
}

}  // namespace

void run(Device& device, const ConvCall& call, const Geometry& g) {
  const auto& [problem, operands] = call;
  const Result result = {{operands.result, problem.type},
                         g.n,
                         g.n % kChunk == 0,
                         1,
                         problem.bias ? operands.bias : nullptr,
                         problem.residual ? operands.residual : nullptr};
  if (problem.pass == ConvPass::forward) {
    const Forward product = {problem.type, g.k, patches_of_x(problem.shape, operands.first),
                             matrix_of(operands.second, g.n, g.k), result};
    launch_gemm<128, 16>(device, product, g, operands.workspace);
  } else if (problem.pass == ConvPass::data_gradient) {
    launch_gemm<128, 16>(device, data_gradient(call, result), g, operands.workspace);
  } else {
    const WeightGradient product = {problem.type, g.k, matrix_of(operands.first, g.k, g.m),
                                    patches_of_x(problem.shape, operands.second), result};
    launch_gemm<16, 128>(device, product, g, operands.workspace);
  }
}

}  // namespace ddpm::mma
#else
void ddpm::mma::run(Device& /*device*/, const ConvCall& /*call*/, const Geometry& /*geometry*/) {
  detail::not_built_for_gpu();
}
#endif
