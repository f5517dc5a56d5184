// LayerNorm and the gated residual: the two ends of a transformer's branch.
#include "kernels/nn/layer_norm.h"

#include "engine/ops/columns.h"
#include "engine/ops/launches.h"
#include "engine/storage.h"

namespace ddpm {
namespace {

kernels::TokenShape token_shape(const char* op, const Tensor& x) {
  require_real(op, x);
  DDPM_REQUIRE(x.rank() >= 2, "{}: expected [batch, tokens..., channels], not {}", op, describe(x));
  const auto batch = static_cast<int>(x.dim(0)), channels = static_cast<int>(x.dim(-1));
  return {batch, static_cast<int>(x.count() / batch / channels), channels};
}

// Absent if the matrix needs no gradient.
Columns gradient_of(const Columns& columns) {
  return {shared_gradient(columns.matrix), columns.first};
}

// What forward and backward both read.
struct LayerNormCall {
  kernels::TokenShape shape;
  Tensor x, gamma, beta, statistics;
  LayerNormOptions options;

  kernels::Modulation modulation(Operands& use) const {
    return {use.read(gamma).as<float>(), use.read(beta).as<float>(),
            read_columns(use, options.scale, shape.channels),
            read_columns(use, options.offset, shape.channels)};
  }

  void add_input_gradient(const Tensor& dy) const {
    std::vector<Tensor> addends = take_pending_gradients(x, 1);
    addends.resize(1);
    const Tensor dx = Tensor::empty(x.shape(), x.type());
    launch(kernels::layer_norm_backward, [=, call = *this](Operands& use) {
      return kernels::LayerNormBackward{call.shape,
                                        call.modulation(use),
                                        use.read(call.statistics).as<kernels::TokenStatistics>(),
                                        use.read(call.x),
                                        use.read(dy),
                                        use.read(addends[0]),
                                        use.write(dx)};
    });
    add_gradient(x, {dx});
  }

  void add_modulation_gradients(const Tensor& dy) const {
    const auto for_each_image = [&](const Tensor& weight) {
      return weight.needs_grad() ? Tensor::empty({shape.batch, shape.channels}) : Tensor{};
    };
    const Columns d_scale = gradient_of(options.scale);
    const Columns d_offset = gradient_of(options.offset);
    const Tensor d_gamma = for_each_image(gamma), d_beta = for_each_image(beta);
    if (!d_scale.matrix && !d_offset.matrix && !d_gamma && !d_beta) return;
    launch(kernels::modulation_backward, [=, call = *this](Operands& use) {
      return kernels::ModulationBackward{call.shape,
                                         call.modulation(use),
                                         use.read(call.statistics).as<kernels::TokenStatistics>(),
                                         use.read(call.x),
                                         use.read(dy),
                                         add_to_columns(use, d_scale, call.shape.channels),
                                         add_to_columns(use, d_offset, call.shape.channels),
                                         use.write(d_gamma).as<float>(),
                                         use.write(d_beta).as<float>()};
    });
    add_bias_gradient(gamma, {d_gamma});
    add_bias_gradient(beta, {d_beta});
  }
};

Tensor add_gated(const kernels::TokenShape& shape, const Tensor& x, const Tensor& branch,
                 const Columns& gate) {
  Tensor y = Tensor::empty(branch.shape(), branch.type());
  launch(kernels::gated_residual, [=](Operands& use) {
    return kernels::GatedResidual{shape, read_columns(use, gate, shape.channels), use.read(x),
                                  use.read(branch), use.write(y)};
  });
  return y;
}

}  // namespace

Tensor layer_norm(const Tensor& x, const LayerNormOptions& options) {
  return layer_norm(x, {}, {}, options);
}

Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta,
                  const LayerNormOptions& options) {
  const kernels::TokenShape shape = token_shape("layer_norm", x);
  for (const Tensor& weight : {gamma, beta}) require_weight("layer_norm", weight, {shape.channels});
  for (const Columns& columns : {options.scale, options.offset})
    require_columns("layer_norm", columns, shape.batch, shape.channels);
  // Two blocks would add to one place of the gradient.
  const int64_t apart = std::abs(options.scale.first - options.offset.first);
  DDPM_REQUIRE(!options.scale.matrix.needs_grad() || apart == 0 || apart >= shape.channels ||
                   TensorInternals::node(options.scale.matrix) !=
                       TensorInternals::node(options.offset.matrix),
               "layer_norm: the {} columns of scale, from {}, overlap those of offset, from {}",
               shape.channels, options.scale.first, options.offset.first);
  DDPM_REQUIRE(options.epsilon >= 0, "layer_norm: epsilon cannot be {}", options.epsilon);

  const LayerNormCall call = {shape, x, gamma, beta, Tensor::empty({shape.rows(), 2}), options};
  const Tensor y = Tensor::empty(x.shape(), x.type());
  launch(kernels::layer_norm, [=](Operands& use) {
    return kernels::LayerNorm{shape,
                              call.modulation(use),
                              call.options.epsilon,
                              use.read(call.x),
                              use.write(y),
                              use.write(call.statistics).as<kernels::TokenStatistics>()};
  });
  return with_gradient(y, {x, gamma, beta, options.scale.matrix, options.offset.matrix},
                       [call](const Gradient& dy) {
                         if (call.x.needs_grad()) call.add_input_gradient(dy.values);
                         call.add_modulation_gradients(dy.values);
                       });
}

Tensor gated_residual(const Tensor& x, const Tensor& branch, const Columns& gate) {
  const kernels::TokenShape shape = token_shape("gated_residual", x);
  require_real("gated_residual", branch);
  require_alike("gated_residual", branch, x);
  require_real("gated_residual", gate.matrix);
  require_columns("gated_residual", gate, shape.batch, shape.channels);
  const Tensor y = add_gated(shape, x, branch, gate);
  return with_gradient(y, {x, branch, gate.matrix}, [=](const Gradient& dy) {
    add_gradient(x, dy);
    if (branch.needs_grad()) add_gradient(branch, {add_gated(shape, {}, dy.values, gate)});
    if (!gate.matrix.needs_grad()) return;
    launch(kernels::modulation_backward, [=, d_gate = gradient_of(gate)](Operands& use) {
      return kernels::ModulationBackward{shape,
                                         kernels::Modulation(),
                                         nullptr,
                                         use.read(branch),
                                         use.read(dy.values),
                                         add_to_columns(use, d_gate, shape.channels)};
    });
  });
}

}  // namespace ddpm
