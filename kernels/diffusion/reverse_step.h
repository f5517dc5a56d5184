// One step of any sampler, in one pass. From the state x and the network's output m:
//
//   m  = unlabelled + guidance·(labelled − unlabelled)
//   x̂0 = clip(x0_per_x·x + x0_per_output·m)
//   x  ← from_x0·x̂0 + from_x·x + from_output·m + from_previous·(the last step's x̂0) + σ·z
//
// DDPM, DDIM, DPM-Solver++ and Euler differ only in these coefficients, which the host tabulates in
// fp64; the clock's step picks the row. Layout: [image, pixel, channel].
// Bytes for each value: 4 read and 4 written for x, 2 read for m in bf16. z is never stored.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/random.h"
#include "kernels/diffusion/gaussian.h"

namespace ddpm::kernels {

struct ReverseRow {
  int32_t t;  // what the network is told
  float x0_per_x, x0_per_output;
  float from_x0, from_x, from_output, from_previous;
  float sigma;                      // 0 adds no noise, even if the variance is learned
  float log_low, log_high;          // the range of a learned variance
  float known_signal, known_noise;  // √ᾱ and √(1 − ᾱ) where the step lands, for inpainting
  // Resampling: unless rise_noise is 0, the step ends with x ← rise_signal·x + rise_noise·z.
  float rise_signal, rise_noise;
};

// The streams that sampling draws from, counted from its key's. The host draws the start.
enum ReverseStream : uint32_t { kStepStream, kKnownStream, kStartStream, kRiseStream };

// The state and what the network made of it.
struct Denoised {
  int batch, values, channels;
  int output_channels;  // `channels`, or twice that when a variance follows in each pixel
  // When guided, x and the output hold two batches: labelled, then unlabelled.
  bool guided;
  float guidance;
  float* x;
  Input output;
  const ReverseRow* table;
  RandomKey key;
  // So many more follow in each pixel of x, so that the network reads both at once. They stay as
  // they are.
  int condition_channels = 0;
};

struct ReverseStep : Denoised {
  VarianceOutput variance;
  float clip;               // the limit on |x̂0|; 0 for none
  const float* thresholds;  // or null; for each image q, and x̂0 ← clamp(x̂0, ±q) / q
  float* previous_x0;       // or null
  // Inpainting, or null: an image, and a mask that is 1 where x is free and 0 where it is known.
  const float *known, *mask;
  uint32_t known_stride = 0;  // 0 if the whole batch shares them, or else `values`
};
// Only the second gets `condition_channels`.
extern const Kernel<ReverseStep> reverse_step, reverse_step_joined;

// The variant "simple", in reverse_step_simple.cu.
void run_simple(Device& device, const ReverseStep& args);

// Dynamic thresholding (Saharia et al.): each image's `ratio` quantile of |x̂0|, kept in [1, most].
struct FindThresholds : Denoised {
  float ratio, most;
  float* thresholds;
};
extern const Kernel<FindThresholds> find_thresholds;

// Moves the clock to the next row, and tells the network that row's t. One block does it, so no
// thread reads a clock that another has moved. The table ends in a spare row.
struct NextRow {
  int batch;
  const ReverseRow* table;
  Clock* clock;
  int32_t* t;
  int32_t* row = nullptr;  // [batch], or null: the row's own number
};
extern const Kernel<NextRow> next_row;

}  // namespace ddpm::kernels
