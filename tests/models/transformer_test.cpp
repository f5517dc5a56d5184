// A transformer's ops together, against float64 PyTorch: tests/peer/make_transformer_golden.py.
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "engine/program.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

struct NetOfTransformerOps {
  static constexpr int kHidden = 32, kTokens = 6;

  Tensor operator()(const Tensor& images, const Tensor& condition) const {
    const DType type = images.type();
    Tensor x = embed(patchify(images, 2));
    x = x + broadcast(cast(positions, type), x.shape());
    x = concatenate({broadcast(cast(summary, type), {x.dim(0), 1, kHidden}), x}, 1);
    const Tensor modulation = modulate(condition);
    const auto part = [&](int64_t n) { return Columns{modulation, n * kHidden}; };

    Tensor h = layer_norm(x, {.scale = part(0), .offset = part(1)});
    x = gated_residual(x, attention(qkv(h), 2), part(2));
    h = layer_norm(x, gamma, beta, {.epsilon = 1e-2F});
    x = gated_residual(x, gelu(mlp(h)), part(3));

    h = transpose(across(transpose(slice(x, 1, 1, kTokens), 1, 2)), 1, 2);
    return unpatchify(out(h * broadcast(slice(x, 1, 0, 1), h.shape())), 2, 4, 6);
  }

  Parameters parameters;
  Tensor positions = parameters.add("positions", {kTokens, kHidden}, {});
  Tensor summary = parameters.add("summary", {kHidden}, {});
  Tensor gamma = parameters.add("gamma", {kHidden}, {});
  Tensor beta = parameters.add("beta", {kHidden}, {});
  Linear embed{parameters, "embed", 8, kHidden}, modulate{parameters, "modulate", 8, 4 * kHidden};
  Linear qkv{parameters, "qkv", kHidden, 3 * kHidden}, mlp{parameters, "mlp", kHidden, kHidden};
  Linear across{parameters, "across", kTokens, kTokens}, out{parameters, "out", kHidden, 8};
};

class TransformerNetwork : public WithDevice {};

TEST_P(TransformerNetwork, MatchesPyTorchInEveryPrecision) {
  const SafetensorsFile expected(golden_path("transformer/expected.safetensors"));
  for (const auto& [precision, tolerance] : {std::pair{Precision::fp32, 2e-6},
                                             {Precision::tf32, 4e-3},
                                             {Precision::fp16, 4e-3},
                                             {Precision::bf16, 3e-2}}) {
    const bool needs_ampere = precision == Precision::tf32 || precision == Precision::bf16;
    if (needs_ampere && !has_bf16(*device)) continue;
    SCOPED_TRACE(static_cast<int>(precision));
    device->precision = precision;
    NetOfTransformerOps network;
    load_parameters(golden_path("transformer/weights.safetensors"), network.parameters);
    const auto stored = [&](const std::string& name, DType type) {
      return Tensor::from(expected.floats(name), expected.shapes().at(name), type);
    };
    const Tensor images = stored("images", device->activation_type()).requires_grad();
    Tensor y;
    Program([&] {
      y = network(images, stored("condition", DType::f32)).keep();
      y.backward(stored("dy", y.type()));
    }).run();

    EXPECT_LT(relative_error(y.to_vector(), expected.floats("y")), tolerance);
    EXPECT_LT(relative_error(images.grad().to_vector(), expected.floats("d_images")), tolerance);
    for (const auto& entry : network.parameters.entries()) {
      const Tensor gradient = network.parameters.gradients().view(entry.first, entry.shape);
      EXPECT_LT(relative_error(gradient.to_vector(), expected.floats("gradient." + entry.name)),
                tolerance)
          << entry.name;
    }
  }
}

DDPM_ON_EACH_DEVICE(TransformerNetwork);

}  // namespace
}  // namespace ddpm::test
