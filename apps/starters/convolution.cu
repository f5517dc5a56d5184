// Any pass of a convolution, with one thread for each value of its result. kernels/core/products.h
// has the formula and the layouts.
#include "kernels/core/pack.h"
#include "kernels/products/variants.h"

using namespace ddpm;

struct Sizes : ConvShape {
  int rows, columns;  // of y

  // These give −1 outside the image.
  __device__ int in_x(int image, int i, int j, int c) const {
    const bool is_inside = i >= 0 && i < height && j >= 0 && j < width;
    return is_inside ? ((image * height + i) * width + j) * in_channels + c : -1;
  }
  __device__ int in_y(int image, int i, int j, int k) const {
    const bool is_inside = i >= 0 && i < rows && j >= 0 && j < columns;
    return is_inside ? ((image * rows + i) * columns + j) * out_channels + k : -1;
  }
  __device__ int in_w(int k, int tap, int c) const {
    return (k * kernel * kernel + tap) * in_channels + c;
  }
};

__global__ void convolve(Sizes s, ConvPass pass, DType type, ConvOperands o, int count) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x, taps = s.kernel * s.kernel;
  if (at >= count) return;
  float sum = 0;
  const auto add = [&](int first, int second) {
    if (first >= 0 && second >= 0)
      sum += load_one({o.first, type}, first) * load_one({o.second, type}, second);
  };
  // The value of x that a tap reads for the pixel of y with this number.
  const auto tapped = [&](int pixel, int tap, int c) {
    return s.in_x(pixel / s.columns / s.rows,
                  pixel / s.columns % s.rows * s.stride + tap / s.kernel - s.pad_before,
                  pixel % s.columns * s.stride + tap % s.kernel - s.pad_before, c);
  };
  const int channels = pass == ConvPass::forward ? s.out_channels : s.in_channels;
  const int channel = at % channels, rest = at / channels;
  if (pass == ConvPass::forward) {
    for (int tap = 0; tap < taps; ++tap) {
      for (int c = 0; c < s.in_channels; ++c) add(tapped(rest, tap, c), s.in_w(channel, tap, c));
    }
  } else if (pass == ConvPass::data_gradient) {
    for (int tap = 0; tap < taps; ++tap) {
      const int i = rest / s.width % s.height + s.pad_before - tap / s.kernel;
      const int j = rest % s.width + s.pad_before - tap % s.kernel;
      if (i % s.stride != 0 || j % s.stride != 0) continue;
      for (int k = 0; k < s.out_channels; ++k)
        add(s.in_y(rest / s.width / s.height, i / s.stride, j / s.stride, k),
            s.in_w(k, tap, channel));
    }
  } else {
    for (int pixel = 0; pixel < s.batch * s.rows * s.columns; ++pixel)
      add(pixel * s.out_channels + rest / taps, tapped(pixel, rest % taps, channel));
  }
  if (o.bias) sum += load_one({o.bias, type}, channel);
  if (o.residual) sum += load_one({o.residual, type}, at);
  store_one({o.result, type}, at, sum);
}

void run(Device& device, const ConvCall& call) {
  const ConvProblem& p = call.problem;
  const Sizes s = {p.shape, p.shape.out_height(), p.shape.out_width()};
  const int count = p.pass == ConvPass::forward ? s.batch * s.rows * s.columns * s.out_channels
                    : p.pass == ConvPass::data_gradient
                        ? s.batch * s.height * s.width * s.in_channels
                        : s.out_channels * s.kernel * s.kernel * s.in_channels;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  convolve<<<ceil_div(count, 256), 256, 0, stream>>>(s, p.pass, p.type, call.operands, count);
}

// A variant may leave any case to the others. This one is slow, so it takes only thin layers.
bool serves(const Device& device, const ConvCall& call) {
  const ConvShape& s = call.problem.shape;
  return device.is_cuda() && s.in_channels * s.out_channels <= 256;
}

const bool registered = (register_variant(kernels::conv_forward, {"mine", run, serves}), true);
