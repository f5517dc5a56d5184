// The test of exercise 10: a 3×3 convolution on tensor cores.
#include <cuda_fp16.h>

#include <cstdio>

#include "10_patches.h"

constexpr int kSide = 8, kChannels = 8, kFilters = 8, kPixels = kSide * kSide,
              kTerms = 9 * kChannels;

// Each warp makes 16 pixels of all 8 filters. Two neighbouring channels share a register.
__global__ void convolve(const __half* x, const __half* w, float* y) {
  const int group = threadIdx.x / 4, pair = threadIdx.x % 4 * 2, pixel = 16 * blockIdx.x + group;
  const auto two = [](const __half* values, int at) {
    return at < 0 ? 0U : *reinterpret_cast<const unsigned*>(values + at);
  };
  float c[4] = {};
  for (int k = pair; k < kTerms; k += 8) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(two(x, patch_offset(pixel, k, kSide, kChannels))),
          "r"(two(x, patch_offset(pixel + 8, k, kSide, kChannels))),
          "r"(two(w, group * kTerms + k)));
  }
  for (int i = 0; i < 4; ++i) y[(pixel + i / 2 * 8) * kFilters + pair + i % 2] = c[i];
}

float by_definition(const __half* x, const __half* w, int row, int column, int filter) {
  float sum = 0;
  for (int i = max(row - 1, 0); i <= min(row + 1, kSide - 1); ++i) {
    for (int j = max(column - 1, 0); j <= min(column + 1, kSide - 1); ++j) {
      const __half* taps = w + filter * kTerms + ((i - row + 1) * 3 + j - column + 1) * kChannels;
      for (int c = 0; c < kChannels; ++c)
        sum += __half2float(x[(i * kSide + j) * kChannels + c]) * __half2float(taps[c]);
    }
  }
  return sum;
}

int main() {
  __half *x, *w;
  float* y;
  cudaMallocManaged(&x, kPixels * kChannels * sizeof(__half));
  cudaMallocManaged(&w, kFilters * kTerms * sizeof(__half));
  cudaMallocManaged(&y, kPixels * kFilters * sizeof(float));
  // Small whole numbers add exactly.
  for (int i = 0; i < kPixels * kChannels; ++i) x[i] = __float2half(i * i % 7 - 3);
  for (int i = 0; i < kFilters * kTerms; ++i) w[i] = __float2half(i % 5 - 2);
  convolve<<<kPixels / 16, 32>>>(x, w, y);
  cudaDeviceSynchronize();
  for (int i = 0; i < kPixels * kFilters; ++i) {
    const int pixel = i / kFilters;
    const float expected = by_definition(x, w, pixel / kSide, pixel % kSide, i % kFilters);
    if (y[i] == expected) continue;
    printf("FAILED: pixel %d of filter %d is %g, not %g\n", pixel, i % kFilters, y[i], expected);
    return 1;
  }
}
