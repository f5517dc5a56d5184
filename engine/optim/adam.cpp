#include "engine/adam.h"

#include <algorithm>

#include "engine/optim/muon.h"
#include "engine/program.h"
#include "engine/program/combine.h"
#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/optim/adam_ema.h"

namespace ddpm {
namespace {

std::vector<Parameters::Entry> matrices_for_muon(const Parameters& parameters,
                                                 const MuonOptions& muon) {
  std::vector<Parameters::Entry> matrices;
  for (const Parameters::Entry& entry : parameters.entries()) {
    const auto names_it = [&](const std::string& start) { return entry.name.starts_with(start); };
    if (muon.learning_rate > 0 && entry.shape.size() >= 2 &&
        std::ranges::none_of(muon.except, names_it)) {
      matrices.push_back(entry);
    }
  }
  return matrices;
}

std::vector<kernels::Role> roles_of(const Parameters& parameters,
                                    const std::vector<Parameters::Entry>& for_muon) {
  using kernels::Role;
  std::vector<Role> roles(parameters.flat_size() / kernels::kRoleSpan, Role::vector);
  int64_t last_span = -1;
  for (const Parameters::Entry& entry : parameters.entries()) {
    const bool is_muons = std::ranges::count(for_muon, entry.first, &Parameters::Entry::first) > 0;
    const Role role = is_muons ? Role::muon : entry.shape.size() >= 2 ? Role::matrix : Role::vector;
    const int64_t first_span = entry.first / kernels::kRoleSpan;
    DDPM_REQUIRE(
        first_span != last_span || roles[first_span] == role,
        "Adam: Muon must take both or neither of {} and the parameter that it is stacked on",
        entry.name);
    last_span = (entry.first + element_count(entry.shape) - 1) / kernels::kRoleSpan;
    std::fill(roles.begin() + first_span, roles.begin() + last_span + 1, role);
  }
  return roles;
}

void check_recipe(const AdamOptions& o) {
  DDPM_REQUIRE(o.weight_decay >= 0 && o.weight_decay <= 1e30, "Adam: the weight decay cannot be {}",
               o.weight_decay);
  DDPM_REQUIRE(o.decay == RateDecay::none || (o.decay_start >= 0 && o.decay_start < o.decay_end),
               "Adam: the rate cannot decay from update {} to update {}", o.decay_start,
               o.decay_end);
  const MuonOptions& muon = o.muon;
  DDPM_REQUIRE(muon.learning_rate == 0 || (muon.learning_rate > 0 && o.learning_rate > 0 &&
                                           muon.momentum >= 0 && muon.momentum < 1),
               "Adam: Muon needs both rates above 0 and a momentum in [0, 1), not {}, {} and {}",
               muon.learning_rate, o.learning_rate, muon.momentum);
}

}  // namespace

Adam::Adam(const Parameters& parameters, const AdamOptions& options)
    : parameters_(&parameters),
      options_(options),
      ema_(Tensor::zeros({parameters.flat_size()})),
      first_moments_(Tensor::zeros({parameters.flat_size()})),
      second_moments_(Tensor::zeros({parameters.flat_size()})),
      state_(zeroed_records<kernels::AdamState>(1)),
      changed_rate_(Tensor::from({-1}, {})) {
  const auto storage = TensorInternals::storage(parameters.values());
  DDPM_REQUIRE(storage->is_on_current_device(),
               "Adam: the parameters were made before the current device, {}, was set: they are on "
               "an earlier one, {}",
               current_device()->name(), storage->device->name());
  std::byte* to = TensorInternals::address(ema_);
  current_device()->copy(to, TensorInternals::address(parameters.values()), ema_.bytes());
  check_recipe(options);
  const auto matrices = matrices_for_muon(parameters, options.muon);
  DDPM_REQUIRE(options.muon.learning_rate == 0 || !matrices.empty(),
               "Adam: there is no matrix for Muon to take");
  if (!matrices.empty()) muon_ = std::make_shared<Muon>(matrices, options.muon.momentum);
  if (muon_ || options.weight_decay > 0) roles_ = upload_records(roles_of(parameters, matrices));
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
        {o.learning_rate, o.beta1, o.beta2, o.epsilon, o.max_norm, o.ema_decay, o.warmup,
         o.decay_start, o.decay == RateDecay::none ? 0 : o.decay_end, o.decay == RateDecay::cosine},
        use.read(parts).as<float>(),
        use.update(state).as<kernels::AdamState>(),
        use.update(scale).as<kernels::LossScale>(),
        use.read(rate).as<float>()};
  });
  if (muon_) muon_->replace_gradients(gradients, first_moments_, state_);
  const double muon_ratio = muon_ ? options_.muon.learning_rate / options_.learning_rate : 0;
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
                            .rounded_weights = use.write(rounded),
                            .roles = use.read(adam.roles_).as<kernels::Role>(),
                            .weight_decay = static_cast<float>(adam.options_.weight_decay),
                            .muon_ratio = static_cast<float>(muon_ratio)};
  });
}

float Adam::gradient_norm() const { return download_records<kernels::AdamState>(state_)[0].norm; }

int Adam::updates() const { return download_records<kernels::AdamState>(state_)[0].updates; }

void Adam::set_updates(int updates) const {
  const kernels::AdamState state = {.updates = updates};
  state_.upload(&state);
}

}  // namespace ddpm
