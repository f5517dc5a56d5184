// The test of exercise 7.
#include <cmath>
#include <cstdio>

#include "7_noise_add.h"

int main() {
  constexpr int kImages = 3, kValues = 28 * 28, kCount = kImages * kValues;
  float *x0, *noise, *x_t, *alpha_bars;
  for (float** array : {&x0, &noise, &x_t}) cudaMallocManaged(array, kCount * sizeof(float));
  cudaMallocManaged(&alpha_bars, kImages * sizeof(float));
  for (int i = 0; i < kCount; ++i) {
    x0[i] = std::sin(i);
    noise[i] = std::cos(3 * i);
  }
  for (int image = 0; image < kImages; ++image) alpha_bars[image] = 0.9F - 0.4F * image;
  noise_add<<<dim3((kValues + 127) / 128, kImages), 128>>>(x0, noise, alpha_bars, kValues, x_t);
  cudaDeviceSynchronize();
  for (int i = 0; i < kCount; ++i) {
    const double kept = alpha_bars[i / kValues];
    const double expected = std::sqrt(kept) * x0[i] + std::sqrt(1 - kept) * noise[i];
    if (std::abs(x_t[i] - expected) < 1e-6) continue;
    printf("FAILED: value %d is %g, not %g\n", i, x_t[i], expected);
    return 1;
  }
}
