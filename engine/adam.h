// Adam, with a schedule for the rate, clipping by the global norm, and an exponential moving
// average (EMA) of the weights. It can leave the matrices to Muon.
#pragma once

#include "engine/nn.h"

namespace ddpm {

// How the rate falls to 0.
enum class RateDecay { none, linear, cosine };

// Muon (Jordan et al. 2024), as torch.optim.Muon with Nesterov's momentum. It takes every parameter
// with two or more axes, as [outputs, everything else], and works in the device's precision.
struct MuonOptions {
  double learning_rate = 0;  // 0: no Muon. Whatever scales Adam's rate scales this one too.
  double momentum = 0.95;
  // Names that start with one of these stay with Adam. The first and the last layer should, and
  // embeddings.
  std::vector<std::string> except = std::vector<std::string>();
};

class Muon;

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  int warmup = 0;       // updates over which the rate rises from 0
  double max_norm = 0;  // 0: no clipping
  // After n updates the EMA decays by min(ema_decay, (1 + n) / (10 + n)).
  double ema_decay = 0.9999;
  // For fp16: where the loss scale starts, from 1 to 2²⁴. 0 for none.
  double loss_scale = 0;
  // Each update multiplies the parameters with two or more axes by 1 − their rate·weight_decay.
  double weight_decay = 0;
  // The rate is whole until `decay_start` updates are done, and would be 0 after `decay_end`.
  RateDecay decay = RateDecay::none;
  int decay_start = 0, decay_end = 0;
  MuonOptions muon = MuonOptions();
};

class Adam {
 public:
  // The EMA starts as a copy of the parameters, so initialise or load those first.
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {});

  // Applies the gradients, unless one is not finite, and has the next backward pass overwrite
  // them. It can be recorded: the count of updates lives on the device.
  void step() const;

  // For the steps that follow, those of a Program that was recorded earlier too. The warm-up and
  // the decay still scale it. It does not wait for the device.
  void set_learning_rate(double rate) const;

  // Absent unless the options ask for it. Then start each backward pass with
  // `loss.backward(adam.loss_scale())`. `step` divides the gradients by it, halves it when they
  // overflow, and doubles it after 500 steps in which they have not.
  Tensor loss_scale() const;

  // Flat arrays, laid out as the parameters are. Muon's momentum is among the first moments.
  const Tensor& ema() const { return ema_; }
  const Tensor& first_moments() const { return first_moments_; }
  const Tensor& second_moments() const { return second_moments_; }

  // Of the last step, before clipping.
  float gradient_norm() const;
  int updates() const;
  void set_updates(int updates) const;

 private:
  friend struct AdamInternals;

  const Parameters* parameters_;
  AdamOptions options_;
  Tensor ema_, first_moments_, second_moments_, state_, loss_scale_, changed_rate_, roles_;
  std::shared_ptr<const Muon> muon_;
};

}  // namespace ddpm
