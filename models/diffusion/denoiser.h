// A denoiser, and what its output means.
#pragma once

#include <functional>

#include "engine/ops.h"
#include "models/diffusion/schedule.h"

namespace ddpm {

// What a Sampler knows in advance. Work that depends only on `all` and on parameters runs once for
// each batch of samples, not in each step.
struct KnownTimesteps {
  Tensor all;    // [steps], of t's type
  Tensor index;  // i32 [batch]
  Tensor t;      // all[index]. If the input's t is no longer this tensor, ignore the rest.
};

struct DenoiserInput {
  // [batch, height, width, channels], of a float type. Any condition's channels follow x_t's.
  Tensor x;
  Tensor t;                                 // i32 [batch]; for a flow f32, σ·timesteps
  Tensor labels = {};                       // i32 [batch], or absent
  Randomness randomness = {};               // for dropout; absent unless training
  KnownTimesteps known = KnownTimesteps();  // absent unless sampling

  bool has_known_timesteps() const;
};

// Any function built from ops. Its result is shaped as x_t, or has twice the channels when the
// second half gives a variance.
using Denoiser = std::function<Tensor(const DenoiserInput&)>;

enum class Prediction {
  eps,   // the noise in x_t
  x0,    // the image
  v,     // √ᾱ·ε − √(1 − ᾱ)·x0 (Salimans and Ho 2022)
  mean,  // the mean of q(x_{t−1} | x_t, x0)
  flow,  // ε − x0, the velocity of a schedule with a `flow_shift` (Lipman et al. 2023)
};

// σ_t² of a reverse step.
enum class Variance {
  small,    // β̃_t
  large,    // β_t
  learned,  // between the two, as the network says (Nichol and Dhariwal 2021)
};

// Every kind of prediction m is a mixture of x0 and ε. So is x_t, so m and x_t determine x0 and ε.
struct PredictionForm {
  double per_x0, per_noise;         // m = per_x0·x0 + per_noise·ε
  double x0_per_x, x0_per_m;        // x0 = x0_per_x·x_t + x0_per_m·m
  double noise_per_x, noise_per_m;  // ε likewise
};

// What a network was trained to do.
struct Diffusion {
  Schedule schedule = Schedule();
  Prediction prediction = Prediction::eps;
  Variance variance = Variance::small;
  // The network outputs the variance itself (diffusers' `learned`), not a point between β̃ and β.
  bool direct_variance = false;

  PredictionForm form(int t) const;
  // σ_t² as the bound uses it. At t = 0, where β̃ is 0, both kinds borrow β̃ of t = 1.
  double bound_variance(int t, Variance kind) const;
  // Throws if the prediction, variance and schedule are incompatible.
  void check() const;
};

}  // namespace ddpm
