#include "engine/adam.h"

#include "engine/program.h"
#include "engine/program/combine.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/optim/adam_ema.h"

namespace ddpm {

Adam::Adam(const Parameters& parameters, const AdamOptions& options)
    : parameters_(&parameters),
      options_(options),
      ema_(Tensor::zeros({parameters.flat_size()})),
      first_moments_(Tensor::zeros({parameters.flat_size()})),
      second_moments_(Tensor::zeros({parameters.flat_size()})),
      state_(zeroed_records<kernels::AdamState>(1)),
      changed_rate_(Tensor::from({-1}, {})) {
  const auto& device = TensorInternals::storage(parameters.values())->device;
  DDPM_REQUIRE(device == current_device(),
               "Adam: the parameters were made before the current device, {}, was set: they are on "
               "an earlier one, {}",
               current_device()->name(), device->name());
  std::byte* to = TensorInternals::address(ema_);
  current_device()->copy(to, TensorInternals::address(parameters.values()), ema_.bytes());
  if (options.loss_scale == 0) return;
  using kernels::LossScale;
  DDPM_REQUIRE(options.loss_scale >= LossScale::kLeast && options.loss_scale <= LossScale::kMost,
               "the loss scale must be 0, or from 1 to 2^24, not {}", options.loss_scale);
  loss_scale_ = upload_records<LossScale>({{static_cast<float>(options.loss_scale), 0}});
}

Tensor Adam::loss_scale() const {
  if (!loss_scale_) return {};
  return TensorInternals::make(TensorInternals::storage(loss_scale_), 0, {}, DType::f32);
}

void Adam::set_learning_rate(double rate) const {
  DDPM_REQUIRE(rate >= 0 && rate <= 1e30, "Adam: the learning rate cannot be {}", rate);
  launch_combine(changed_rate_, {.c = static_cast<float>(rate)});
}

void Adam::step() const {
  parameters_->fill_missing_gradients();
  parameters_->zero_grad();
  const Tensor weights = parameters_->values(), gradients = parameters_->gradients();
  const Tensor parts = Tensor::empty({kernels::kNormParts});
  launch(kernels::grad_squares, [=](Operands& use) {
    return kernels::GradSquares{gradients.count(), use.read(gradients).as<float>(),
                                use.write(parts).as<float>()};
  });
  launch(kernels::adam_prepare, [o = options_, state = state_, scale = loss_scale_,
                                 rate = changed_rate_, parts](Operands& use) {
    return kernels::AdamPrepare{
        {o.learning_rate, o.beta1, o.beta2, o.epsilon, o.max_norm, o.ema_decay, o.warmup},
        use.read(parts).as<float>(),
        use.update(state).as<kernels::AdamState>(),
        use.update(scale).as<kernels::LossScale>(),
        use.read(rate).as<float>()};
  });
  launch(kernels::adam_ema, [=, adam = *this, rounded = parameters_->rounded()](Operands& use) {
    return kernels::AdamEma{.count = weights.count(),
                            .one_minus_beta1 = static_cast<float>(1 - adam.options_.beta1),
                            .one_minus_beta2 = static_cast<float>(1 - adam.options_.beta2),
                            .epsilon = static_cast<float>(adam.options_.epsilon),
                            .state = use.read(adam.state_).as<kernels::AdamState>(),
                            .gradients = use.read(gradients).as<float>(),
                            .weights = use.update(weights).as<float>(),
                            .first_moments = use.update(adam.first_moments_).as<float>(),
                            .second_moments = use.update(adam.second_moments_).as<float>(),
                            .ema = use.update(adam.ema_).as<float>(),
                            .rounded_weights = use.write(rounded)};
  });
}

float Adam::gradient_norm() const { return download_records<kernels::AdamState>(state_)[0].norm; }

int Adam::updates() const { return download_records<kernels::AdamState>(state_)[0].updates; }

void Adam::set_updates(int updates) const {
  const kernels::AdamState state = {.updates = updates};
  state_.upload(&state);
}

}  // namespace ddpm
