// reverse_step as textbook CUDA: one thread for each value. reverse_step.cu has the tuned version.
#include "kernels/diffusion/reverse_step.h"

namespace ddpm::kernels {

// Ho et al., eq. 15 and 7, which together are line 4 of their Algorithm 2:
//
//   x̂0 = (x_t − √(1 − ᾱ_t)·ε̂) / √ᾱ_t
//   x_{t−1} = (√ᾱ_{t−1}·β_t·x̂0 + √α_t·(1 − ᾱ_{t−1})·x_t) / (1 − ᾱ_t) + σ_t·z
//
// The host has worked out the weights of x_t, ε̂ and x̂0, one row of a table for each step.
__global__ void reverse_step_kernel(ReverseStep args) {
  const int64_t count = int64_t{args.batch} * args.values;
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at >= count) return;
  const int image = at / args.values, element = at % args.values;
  const ReverseRow row = args.table[args.key.clock->step];
  const auto noise = [&](ReverseStream stream) {
    return args.key.of_image(image, stream).normal<1>(element)[0];
  };

  // A network that learns the variance has twice the channels in each pixel.
  const int64_t output_at = at / args.channels * args.output_channels + at % args.channels;
  float output = load_one(args.output, output_at);
  if (args.guided) {
    const float bare =
        load_one(args.output, output_at + count / args.channels * args.output_channels);
    output = bare + args.guidance * (output - bare);
  }
  float sigma = row.sigma;
  if (sigma != 0 && args.variance != VarianceOutput::none) {
    const float w = load_one(args.output, output_at + args.channels);
    sigma = expf(log_variance_of(args.variance, w, row.log_low, row.log_high) / 2);
  }

  const float x = args.x[at];
  float x0 = row.x0_per_x * x + row.x0_per_output * output;
  const float limit = args.thresholds ? args.thresholds[image] : args.clip;
  if (limit > 0) x0 = x0 < -limit ? -limit : x0 > limit ? limit : x0;
  if (args.thresholds) x0 /= limit;
  float next = row.from_x0 * x0 + row.from_x * x + row.from_output * output;
  if (sigma != 0) next += sigma * noise(kStepStream);

  // The rest is not in the paper: DPM-Solver++, inpainting, and RePaint's way back up.
  if (row.from_previous != 0) next += row.from_previous * args.previous_x0[at];
  if (args.previous_x0) args.previous_x0[at] = x0;
  if (args.mask) {
    const int64_t known_at = int64_t{image} * args.known_stride + element;
    const float known =
        row.known_signal * args.known[known_at] + row.known_noise * noise(kKnownStream);
    next = args.mask[known_at] * next + (1 - args.mask[known_at]) * known;
  }
  if (row.rise_noise != 0) next = row.rise_signal * next + row.rise_noise * noise(kRiseStream);

  args.x[at] = next;
  if (args.guided) args.x[at + count] = next;
}

void run_simple(Device& device, const ReverseStep& args) {
  const int64_t count = int64_t{args.batch} * args.values;
  auto* stream = static_cast<cudaStream_t>(device.stream());
  reverse_step_kernel<<<ceil_div(count, 256), 256, 0, stream>>>(args);
}

}  // namespace ddpm::kernels
