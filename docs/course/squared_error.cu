// The squared error and its gradient, in one pass over memory.
#include <cstdio>

constexpr int kThreads = 128;

__global__ void squared_error(const float* guess, const float* target, int count, float* gradient,
                              float* sums) {
  __shared__ float squares[kThreads];
  const int at = blockIdx.x * kThreads + threadIdx.x;
  const float error = at < count ? guess[at] - target[at] : 0;
  if (at < count) gradient[at] = 2 * error / count;
  squares[threadIdx.x] = error * error;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) squares[threadIdx.x] += squares[threadIdx.x + half];
  }
  if (threadIdx.x == 0) sums[blockIdx.x] = squares[0];
}

int main() {
  constexpr int kCount = 1000, kBlocks = (kCount + kThreads - 1) / kThreads;
  float *guess, *target, *gradient, *sums;
  for (float** array : {&guess, &target, &gradient, &sums})
    cudaMallocManaged(array, kCount * sizeof(float));
  for (int i = 0; i < kCount; ++i) {
    guess[i] = i + 3;
    target[i] = i;
  }
  squared_error<<<kBlocks, kThreads>>>(guess, target, kCount, gradient, sums);
  cudaDeviceSynchronize();
  float loss = 0;
  for (int block = 0; block < kBlocks; ++block) loss += sums[block] / kCount;
  printf("loss %g, gradient %g\n", loss, gradient[0]);
}
