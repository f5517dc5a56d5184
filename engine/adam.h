// Adam, with linear warm-up, clipping by the global norm, and an exponential moving average
// (EMA) of the weights.
#pragma once

#include "engine/nn.h"

namespace ddpm {

struct AdamOptions {
  double learning_rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  int warmup = 0;       // updates over which the rate rises from 0
  double max_norm = 0;  // 0: no clipping
  // After n updates the EMA decays by min(ema_decay, (1 + n) / (10 + n)).
  double ema_decay = 0.9999;
  // For fp16: where the loss scale starts, from 1 to 2²⁴. 0 for none.
  double loss_scale = 0;
};

class Adam {
 public:
  // The EMA starts as a copy of the parameters, so initialise or load those first.
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {});

  // Applies the gradients, unless one is not finite, and has the next backward pass overwrite
  // them. It can be recorded: the count of updates lives on the device.
  void step() const;

  // For the steps that follow, those of a Program that was recorded earlier too. The warm-up still
  // scales it. It does not wait for the device.
  void set_learning_rate(double rate) const;

  // Absent unless the options ask for it. Then start each backward pass with
  // `loss.backward(adam.loss_scale())`. `step` divides the gradients by it, halves it when they
  // overflow, and doubles it after 500 steps in which they have not.
  Tensor loss_scale() const;

  // Flat arrays, laid out as the parameters are.
  const Tensor& ema() const { return ema_; }
  const Tensor& averages() const { return ema(); }  // its other name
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
  Tensor ema_, first_moments_, second_moments_, state_, loss_scale_, changed_rate_;
};

}  // namespace ddpm
