// A first kernel: y = 2·x, with one thread for each value. Each thread says which value is its own.
#include <cstdio>

__global__ void twice(const float* x, int count, float* y) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= count) return;
  y[at] = 2 * x[at];
  printf("block %d, thread %d: value %d\n", blockIdx.x, threadIdx.x, at);
}

int main() {
  constexpr int kCount = 6, kThreads = 4, kBlocks = (kCount + kThreads - 1) / kThreads;
  const float values[kCount] = {1, 2, 3, 4, 5, 6};
  float results[kCount];
  float *x, *y;
  cudaMalloc(&x, sizeof values);
  cudaMalloc(&y, sizeof results);
  cudaMemcpy(x, values, sizeof values, cudaMemcpyHostToDevice);
  twice<<<kBlocks, kThreads>>>(x, kCount, y);
  cudaMemcpy(results, y, sizeof results, cudaMemcpyDeviceToHost);
  printf("the last result is %g\n", results[kCount - 1]);
}
