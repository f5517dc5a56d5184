// A kernel of one's own as a variant of the library's convolution: checked against float64, timed
// alone beside the other variants, and timed inside a training step.
//
//   custom_convolution [PRESET [SIZE [BATCH]]]      tiny, 28 and 8 by default
#include <cstdio>
#include <iostream>

#include "engine/profile.h"
#include "kernels/core/products.h"
#include "models/diffusion/objective.h"
#include "models/model.h"

using namespace ddpm;

#ifdef __CUDACC__
// 1. The kernel: a thread for each value of y. products.h gives the formula and the layouts.
template <class T>
__global__ void convolve(ConvShape s, int out_height, int out_width, const T* x, const T* w,
                         const T* bias, const T* residual, T* y) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  const int filter = at % s.out_channels, pixel = at / s.out_channels;
  const int j = pixel % out_width, i = pixel / out_width % out_height;
  const int image = pixel / out_width / out_height;
  if (image >= s.batch) return;

  float sum = (bias ? float(bias[filter]) : 0) + (residual ? float(residual[at]) : 0);
  for (int tap = 0; tap < s.kernel * s.kernel; ++tap) {
    const int row = i * s.stride + tap / s.kernel - s.pad_before;
    const int column = j * s.stride + tap % s.kernel - s.pad_before;
    if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
    const T* from = x + ((image * s.height + row) * s.width + column) * s.in_channels;
    const T* weights = w + (filter * s.kernel * s.kernel + tap) * s.in_channels;
    for (int c = 0; c < s.in_channels; ++c) sum += float(from[c]) * float(weights[c]);
  }
  y[at] = T(sum);
}

// 2. Its launch. It only queues work on the device's stream, since it is captured in a graph.
void run_direct(Device& device, const ConvCall& call) {
  const ConvShape& s = call.problem.shape;
  const ConvOperands& o = call.operands;
  const int count = s.batch * s.out_height() * s.out_width() * s.out_channels;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  with_float_type(call.problem.type, [&](auto zero) {
    using T = decltype(zero);
    const auto in = [](const void* operand) { return static_cast<const T*>(operand); };
    convolve<<<ceil_div(count, 256), 256, 0, stream>>>(s, s.out_height(), s.out_width(),
                                                       in(o.first), in(o.second), in(o.bias),
                                                       in(o.residual), static_cast<T*>(o.result));
  });
}

// It has a chance only where there are few channels to sum over: in the first layer.
bool serves_direct(const Device& device, const ConvCall& call) {
  return device.is_cuda() && call.problem.shape.in_channels <= 4;
}
#endif

Program training_step(const Model& model, int batch) {
  const ImageShape shape = model.image_shape();
  const Tensor images = Tensor::randn({batch, shape.height, shape.width, shape.channels}, 0);
  return Program([&] {
    model.parameters().zero_grad();
    Objective(model.diffusion())(model.denoiser(), {images}, {.batch = batch}, Randomness(0))
        .backward();
  });
}

int main(int argc, char** argv) try {
  set_current_device(open_device());
  if (!current_device()->is_cuda()) {
    std::cout << "There is no GPU, so only the CPU's variants follow. docs/simulator.md shows how "
                 "to run this without one.\n";
  }
#ifdef __CUDACC__
  // 3. From here on it competes for every shape that it serves.
  register_variant(kernels::conv_forward, {"direct", run_direct, serves_direct});
#endif
  const int size = argc > 2 ? std::stoi(argv[2]) : 28, batch = argc > 3 ? std::stoi(argv[3]) : 8;
  const Model model = Model::from_preset(argc > 1 ? argv[1] : "tiny", {size, size, 3}, 0);

  // 4. Each variant alone, on the layer that takes three channels. A launch observer, such as the
  // simulator's, gives counts in place of times.
  Program step = training_step(model, batch);
  bool all_are_right = true;
  for (const VariantTime& row : time_variants(step, {{"conv_forward"}, " 3>"})) {
    std::printf("%-9s %s, error %.1e, ", row.variant.c_str(), row.is_right ? "right" : "WRONG",
                row.error.value_or(0));
    if (row.milliseconds) {
      std::printf("%.1f us", 1e3 * *row.milliseconds);
    } else {
      std::printf("%.0f instructions a value",
                  LaunchCounters(row.counters)["thread_instructions"] / row.values);
    }
    std::printf("%s  %s\n", row.is_chosen ? ", chosen" : "", row.shapes.c_str());
    all_are_right &= row.is_right;
  }

  // 5. Inside the step: as chosen, and with ours forced.
  for (const std::string variant : {"", "direct"}) {
    if (!variant.empty() && !current_device()->is_cuda()) break;
    if (!variant.empty()) current_device()->tuning.variants["conv_forward"] = variant;
    step = training_step(model, batch);
    double milliseconds = 0;
    for (const KernelTotal& kernel : time_by_kernel(step, 3)) milliseconds += kernel.milliseconds;
    std::printf("a step on %s takes %.3f ms %s\n", current_device()->name().c_str(), milliseconds,
                variant.empty() ? "as chosen" : "with direct");
  }
  return all_are_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
