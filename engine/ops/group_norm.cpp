// GroupNorm, with the shift, SiLU and dropout around it.
#include "kernels/nn/group_norm.h"

#include <algorithm>
#include <array>

#include "engine/ops/columns.h"
#include "engine/ops/launches.h"
#include "engine/ops/randomness.h"
#include "engine/program/launch_case.h"
#include "engine/storage.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// What forward and backward both read.
struct NormCall {
  kernels::GroupNormShape shape;
  std::array<Tensor, 2> x;
  Tensor gamma, beta;
  float epsilon;
  GroupNormOptions options;
  Tensor mask = {};

  size_t per_channel_bytes() const { return sizeof(float) * shape.batch * shape.channels; }

  std::string key() const {
    const auto flag = [](bool is_set, const char* name) {
      return is_set ? fmt::format(" +{}", name) : "";
    };
    const bool drops = options.randomness && Dropout::threshold_for(options.dropout) > 0;
    return fmt::format("{} {}x{} {}+{} g{}", name_of(shape.type), shape.batch, shape.pixels,
                       shape.first_channels, shape.channels - shape.first_channels, shape.groups) +
           flag(!!options.shift.matrix, "shift") + flag(!!options.scale.matrix, "scale") +
           flag(!!options.offset.matrix, "offset") + flag(options.silu, "silu") +
           flag(drops, "dropout") + flag(!!mask, "mask");
  }

  kernels::GroupNormInputs bind(Operands& use) const {
    const auto read = [&](const Columns& columns) {
      return read_columns(use, columns, shape.channels);
    };
    Dropout dropout;
    if (options.randomness) {
      dropout = {RandomnessInternals::key(use, options.randomness),
                 Dropout::threshold_for(options.dropout)};
    }
    return {.shape = shape,
            .x = {use.read(x[0]).data, use.read(x[1]).data},
            .gamma = use.read(gamma).as<float>(),
            .beta = use.read(beta).as<float>(),
            .shift = read(options.shift),
            .scale = read(options.scale),
            .offset = read(options.offset),
            .epsilon = epsilon,
            .silu = options.silu,
            .dropout = dropout};
  }

  Tensor workspace(int chunks) const {
    return workspace_of(chunks > 1 ? 2 * chunks * per_channel_bytes() : 0);
  }
};

// A GPU times the tilings. In chunks, each takes two launches, and both read the inputs.
template <class Args, class Arguments>
Launch fastest_norm(const Kernel<Args>& kernel, Arguments arguments, const std::string& key,
                    const std::vector<Launch>& set_up, int chunks, size_t input_bytes) {
  const auto choice =
      autotune(make_launch(kernel, arguments), fmt::format("{} {}", kernel.name, key), set_up,
               [&](const std::string& variant) { return kernel.is_registered(variant); });
  Launch launch = make_launch(kernel, arguments, StreamId::main, choice.variant);
  launch.info.uses_dependent_launch = choice.uses_dependent_launch;
  if (chunks > 1 && launch.info.variant.starts_with("tiled")) {
    launch.info.count = 2;
    launch.info.bytes = static_cast<double>(input_bytes);
  }
  return launch;
}

void group_norm_backward(const NormCall& call, const Launch& forward, const Tensor& statistics,
                         const Tensor& dy) {
  const kernels::GroupNormShape& shape = call.shape;
  const int chunks = kernels::group_norm_chunks(*current_device(), shape, true);
  std::array<std::vector<Tensor>, 2> addends;
  std::array<Gradient, 2> dx;
  std::string key = call.key();
  for (int source = 0; source < 2; ++source) {
    const Tensor& x = call.x[source];
    addends[source] = take_pending_gradients(x, 2);
    key += fmt::format(" +{}", addends[source].size());
    addends[source].resize(2);
    if (!x) continue;
    dx[source].values = Tensor::empty(x.shape(), x.type());
    dx[source].partial_sums = Tensor::empty({shape.batch * chunks, x.dim(-1)});
  }
  const Tensor d_gamma_beta = Tensor::empty({shape.batch, 2, shape.channels});
  const Tensor d_shift = shared_gradient(call.options.shift.matrix);
  const Tensor d_scale = shared_gradient(call.options.scale.matrix);
  const Tensor d_offset = shared_gradient(call.options.offset.matrix);
  const Tensor workspace = call.workspace(chunks);

  const auto arguments = [=](Operands& use) {
    const auto add_to = [&](const Tensor& matrix, const Columns& columns) {
      return add_to_columns(use, {matrix, columns.first}, call.shape.channels);
    };
    kernels::GroupNormBackward args{call.bind(use)};
    args.statistics = use.read(statistics).as<kernels::ChannelStatistics>();
    args.dy = use.read(dy).data;
    for (int source = 0; source < 2; ++source) {
      for (int i = 0; i < 2; ++i) args.addends[source][i] = use.read(addends[source][i]).data;
      args.dx[source] = use.write(dx[source].values).data;
      args.dx_sums[source] = use.write(dx[source].partial_sums).as<float>();
    }
    args.d_gamma_beta = use.write(d_gamma_beta).as<float>();
    args.d_shift = add_to(d_shift, call.options.shift);
    args.d_scale = add_to(d_scale, call.options.scale);
    args.d_offset = add_to(d_offset, call.options.offset);
    args.workspace = static_cast<float*>(use.scratch(workspace));
    args.mask = use.read(call.mask).as<uint8_t>();
    return args;
  };
  submit(fastest_norm(kernels::group_norm_backward, arguments, key, {forward}, chunks,
                      2 * dy.bytes()));
  for (int source = 0; source < 2; ++source) add_gradient(call.x[source], dx[source]);

  if (!call.gamma.needs_grad() && !call.beta.needs_grad()) return;
  const auto target = [](const Tensor& weight) {
    return weight.needs_grad() ? gradient_target(weight)
                               : GradientTarget{Tensor::empty(weight.shape())};
  };
  const GradientTarget d_gamma = target(call.gamma);
  if (TensorInternals::node(call.gamma) == TensorInternals::node(call.beta)) {
    // Two halves of one launch must not write to the same place.
    return launch_column_sums(d_gamma_beta, shape.channels, 1, d_gamma, {}, StreamId::side);
  }
  const GradientTarget d_beta = target(call.beta);
  launch_column_sums(d_gamma_beta, 2 * shape.channels, 1, d_gamma, d_beta, StreamId::side);
}

}  // namespace

Tensor group_norm(const Joined& x, const Tensor& gamma, const Tensor& beta, int groups,
                  float epsilon, const GroupNormOptions& options) {
  const int64_t channels = joined_width("group_norm", x), batch = x.first.dim(0);
  DDPM_REQUIRE(x.first.rank() >= 2 && groups >= 1 && channels % groups == 0,
               "group_norm: the {} channels of {} do not divide into {} groups", channels,
               describe(x.first), groups);
  for (const Tensor& weight : {gamma, beta}) {
    require_real("group_norm", weight);
    require_weight("group_norm", weight, {channels});
  }
  for (const Columns& columns : {options.shift, options.scale, options.offset})
    require_columns("group_norm", columns, batch, channels);
  DDPM_REQUIRE(options.dropout >= 0 && options.dropout < 1,
               "group_norm: the dropout rate {} is not in [0, 1)", options.dropout);

  const Tensor y = Tensor::empty(with_last_axis(x.first.shape(), channels), x.first.type());
  const kernels::GroupNormShape shape = {.batch = static_cast<int>(batch),
                                         .pixels = static_cast<int>(y.count() / batch / channels),
                                         .channels = static_cast<int>(channels),
                                         .groups = groups,
                                         .first_channels = static_cast<int>(x.first.dim(-1)),
                                         .type = y.type()};
  const std::vector<Tensor> inputs = {x.first,
                                      x.second,
                                      gamma,
                                      beta,
                                      options.shift.matrix,
                                      options.scale.matrix,
                                      options.offset.matrix};
  NormCall call = {shape, std::array{x.first, x.second}, gamma, beta, epsilon, options};
  if (options.randomness && Dropout::threshold_for(options.dropout) > 0 && channels % kPack == 0 &&
      std::ranges::any_of(inputs, tracks_gradient)) {
    call.mask = Tensor::empty({ceil_div(y.count(), 32)}, DType::i32);
  }
  const Tensor statistics = Tensor::empty({batch, channels, 3});
  const int chunks = kernels::group_norm_chunks(*current_device(), shape, false);
  const Tensor workspace = call.workspace(chunks);
  const auto arguments = [=](Operands& use) {
    return kernels::GroupNorm{
        call.bind(use), use.write(y).data, use.write(statistics).as<kernels::ChannelStatistics>(),
        static_cast<float*>(use.scratch(workspace)), use.write(call.mask).as<uint8_t>()};
  };
  const Launch forward =
      fastest_norm(kernels::group_norm, arguments, call.key(), {}, chunks, y.bytes());
  submit(forward);
  return with_gradient(y, inputs, [=](const Gradient& dy) {
    group_norm_backward(call, forward, statistics, dy.values);
  });
}

}  // namespace ddpm
