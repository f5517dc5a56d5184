// A solution to the exercise of the same name.
#pragma once

__global__ void descend(float* weights, int count, const int* step) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  const float rate = 0.25F / (1 + *step);
  if (at < count) weights[at] -= rate * 2 * weights[at];
}

__global__ void advance(int* step) { ++*step; }

inline void queue_step(cudaStream_t stream, float* weights, int count, int* counter) {
  descend<<<(count + 127) / 128, 128, 0, stream>>>(weights, count, counter);
  advance<<<1, 1, 0, stream>>>(counter);
}
