// eps_mse as textbook CUDA: one block for each chunk of an image, and one value at a time.
// eps_mse.cu has the tuned version.
#include "kernels/core/pack.h"
#include "kernels/diffusion/eps_mse.h"

namespace ddpm::kernels {

constexpr int kLossThreads = 256;

// Ho et al., eq. 14:   L = ‖ε − ε̂‖²,   and so   ∂L/∂ε̂ = 2·(ε̂ − ε)
__global__ void eps_mse_kernel(EpsMse args) {
  const int chunks = ceil_div(args.values, kLossChunk);  // of one image
  const int image = blockIdx.x / chunks, chunk = blockIdx.x % chunks;
  const int end = min((chunk + 1) * kLossChunk, args.values);
  const float weight = args.weights ? args.weights[args.t[image]] : 1;

  // Neighbouring threads read neighbouring values.
  float sum = 0;
  for (int element = chunk * kLossChunk + threadIdx.x; element < end; element += kLossThreads) {
    const int64_t at = int64_t{image} * args.values + element;
    const float error = load_one(args.prediction, at) - args.target[at];
    sum += error * error;
    if (args.gradient.data) store_one(args.gradient, at, 2 * args.scale * weight * error);
  }

  // The block adds up its threads' sums, halving their number in each round.
  __shared__ float sums[kLossThreads];
  sums[threadIdx.x] = sum;
  for (int half = kLossThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) args.sums[blockIdx.x] = weight * sums[0];
}

void run_simple(Device& device, const EpsMse& args) {
  const int blocks = args.batch * ceil_div(args.values, kLossChunk);
  auto* stream = static_cast<cudaStream_t>(device.stream());
  eps_mse_kernel<<<blocks, kLossThreads, 0, stream>>>(args);
}

}  // namespace ddpm::kernels
