// noise_add as textbook CUDA: one thread for each value. noise_add.cu has the tuned version.
#include "kernels/diffusion/noise_add.h"

namespace ddpm::kernels {

// Stored pixels become values from −1 to 1.
__device__ inline float scaled_pixel(Input pixels, int64_t at) {
  if (pixels.type == DType::u8) return pixels.as<uint8_t>()[at] * (2.0F / 255) - 1;
  if (pixels.type == DType::u16) return pixels.as<uint16_t>()[at] * (2.0F / 65535) - 1;
  return pixels.as<float>()[at];
}

// Ho et al., eq. 4:   x_t = √ᾱ_t·x0 + √(1 − ᾱ_t)·ε
__global__ void noise_add_kernel(NoiseAdd args) {
  const int values = args.height * args.width * args.channels;  // of one image
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= int64_t{args.batch} * values) return;
  const int image = at / values, element = at % values;
  const int channel = element % args.channels;
  const int column = element / args.channels % args.width;
  const int row = element / args.channels / args.width;

  // All threads of an image get the same choice, since it depends only on the image's number.
  const ImageChoice choice = args.choose(image);
  if (element == 0) args.publish(image, choice);
  const int from_column = choice.mirrored ? args.width - 1 - column : column;
  const int from = (row * args.width + from_column) * args.channels + channel;

  const float x0 = scaled_pixel(args.pixels, int64_t{choice.stored} * values + from);
  const float noise = args.key.of_image(image, kNoiseStream).normal<1>(element)[0];
  const ForwardRow weights = args.table[choice.t];
  store_one(args.x_t, at, weights.sqrt_alpha_bar * x0 + weights.sqrt_one_minus_alpha_bar * noise);
  args.target[at] = weights.target_per_x0 * x0 + weights.target_per_noise * noise;
  if (args.x0) args.x0[at] = x0;
}

void run_simple(Device& device, const NoiseAdd& args) {
  const int64_t count = int64_t{args.batch} * args.height * args.width * args.channels;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  noise_add_kernel<<<ceil_div(count, 256), 256, 0, stream>>>(args);
}

}  // namespace ddpm::kernels
