// A solution to the exercise of the same name.
#pragma once

struct Step {
  float guidance;
  float signal, noise;            // √ᾱ and √(1 − ᾱ) now
  float next_signal, next_noise;  // and after the step
};

__global__ void fused_step(Step step, const float* labelled, const float* unlabelled, int count,
                           float* x) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= count) return;
  const float noise = unlabelled[at] + step.guidance * (labelled[at] - unlabelled[at]);
  const float x0 = (x[at] - step.noise * noise) / step.signal;
  x[at] = step.next_signal * x0 + step.next_noise * noise;
}

// Updates x in place.
inline void ddim_step(Step step, const float* labelled, const float* unlabelled, int count,
                      float* x, float* /*scratch*/) {
  const int blocks = (count + 127) / 128;
  fused_step<<<blocks, 128>>>(step, labelled, unlabelled, count, x);
}
