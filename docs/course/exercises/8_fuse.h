// Chapter 4's guided DDIM step, as three launches. It is right, but it moves 36 bytes for each
// value. Fuse it into one kernel that moves 16, and leaves `scratch` alone.
// Hint: what one launch stores and the next one loads can be a local variable.
#pragma once

struct Step {
  float guidance;
  float signal, noise;            // √ᾱ and √(1 − ᾱ) now
  float next_signal, next_noise;  // and after the step
};

__global__ void guide(const float* labelled, const float* unlabelled, float guidance, int count,
                      float* noise) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) noise[at] = unlabelled[at] + guidance * (labelled[at] - unlabelled[at]);
}

__global__ void mix(float a, const float* x, float b, const float* y, int count, float* result) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) result[at] = a * x[at] + b * y[at];
}

// Updates x in place. `scratch` has room for 2·count values.
inline void ddim_step(Step step, const float* labelled, const float* unlabelled, int count,
                      float* x, float* scratch) {
  const int blocks = (count + 127) / 128;
  float *noise = scratch, *x0 = scratch + count;
  guide<<<blocks, 128>>>(labelled, unlabelled, step.guidance, count, noise);
  mix<<<blocks, 128>>>(1 / step.signal, x, -step.noise / step.signal, noise, count, x0);
  mix<<<blocks, 128>>>(step.next_signal, x0, step.next_noise, noise, count, x);
}
