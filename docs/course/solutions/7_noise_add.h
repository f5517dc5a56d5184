// A solution to the exercise of the same name.
#pragma once

__global__ void noise_add(const float* x0, const float* noise, const float* alpha_bars, int values,
                          float* x_t) {
  __shared__ float signal, sigma;
  const int image = blockIdx.y, value = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) {
    signal = sqrtf(alpha_bars[image]);
    sigma = sqrtf(1 - alpha_bars[image]);
  }
  __syncthreads();  // before any thread leaves
  if (value >= values) return;
  const int at = image * values + value;
  x_t[at] = signal * x0[at] + sigma * noise[at];
}
