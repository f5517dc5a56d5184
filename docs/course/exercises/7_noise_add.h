// x_t = √ᾱ·x0 + √(1 − ᾱ)·ε, with a row of blocks for each image. It has two faults that a GPU
// would often let pass. Let the simulator find them, and mend them. `values` is the number of
// values in one image.
#pragma once

__global__ void noise_add(const float* x0, const float* noise, const float* alpha_bars, int values,
                          float* x_t) {
  __shared__ float signal, sigma;
  const int image = blockIdx.y, value = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) {
    signal = sqrtf(alpha_bars[image]);
    sigma = sqrtf(1 - alpha_bars[image]);
  }
  const int at = image * values + value;
  x_t[at] = signal * x0[at] + sigma * noise[at];
}
