// The test of exercise 8.
#include <cmath>
#include <cstdio>

#include "8_fuse.h"

int main() {
  constexpr int kCount = 1000;
  constexpr float kUntouched = 12345;
  float *labelled, *unlabelled, *x, *scratch;
  for (float** array : {&labelled, &unlabelled, &x})
    cudaMallocManaged(array, kCount * sizeof(float));
  cudaMallocManaged(&scratch, 2 * kCount * sizeof(float));
  for (int i = 0; i < kCount; ++i) {
    labelled[i] = std::sin(i);
    unlabelled[i] = std::cos(3 * i);
    x[i] = std::sin(5 * i);
    scratch[i] = scratch[kCount + i] = kUntouched;
  }
  ddim_step({3, 0.6, 0.8, 0.96, 0.28}, labelled, unlabelled, kCount, x, scratch);
  cudaDeviceSynchronize();
  for (int i = 0; i < kCount; ++i) {
    const double noise = 3 * std::sin(i) - 2 * std::cos(3 * i);
    const double expected = 0.96 * (std::sin(5 * i) - 0.8 * noise) / 0.6 + 0.28 * noise;
    if (std::abs(x[i] - expected) < 1e-4) continue;
    printf("FAILED: value %d is %g, not %g\n", i, x[i], expected);
    return 1;
  }
  for (int i = 0; i < 2 * kCount; ++i) {
    if (scratch[i] == kUntouched) continue;
    puts("FAILED: the result is right, but it went through scratch memory");
    return 1;
  }
}
