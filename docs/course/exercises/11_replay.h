// Gradient descent on Σ w², with a learning rate that falls from step to step. It is right when
// `queue_step` is called for each step, and wrong when one call is captured and replayed. Mend it.
// Hint: `counter` points to an int in device memory, which starts at 0 and is yours to use. Blocks
// run in any order, so the kernel that reads the counter must not be the one that changes it.
#pragma once

__global__ void descend(float* weights, int count, int step) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  const float rate = 0.25F / (1 + step);
  if (at < count) weights[at] -= rate * 2 * weights[at];
}

inline void queue_step(cudaStream_t stream, float* weights, int count, int* counter) {
  static int step = 0;
  descend<<<(count + 127) / 128, 128, 0, stream>>>(weights, count, step);
  ++step;
}
