#include "engine/check/edge_programs.h"

#include "engine/adam.h"
#include "engine/ops.h"
#include "engine/ops/merged_attention.h"
#include "engine/optim/step_log.h"
#include "engine/program/launch_case.h"

namespace ddpm {
namespace {

// Each tensor has values of its own.
class Noise {
 public:
  Tensor weight(const Shape& shape) { return Tensor::randn(shape, ++seed_).requires_grad(); }
  std::vector<float> values(const Shape& shape, float deviation) {
    std::vector<float> all = weight(shape).to_vector();
    for (float& value : all) value *= deviation;
    return all;
  }
  Tensor activation(const Shape& shape) {
    return cast(weight(shape), current_device()->activation_type());
  }
  void backward(const Tensor& y) { y.backward(Tensor::randn(y.shape(), ++seed_, y.type())); }

 private:
  uint64_t seed_ = 0;
};

// Every width below is a multiple of 8, or else is not.
constexpr int64_t width_near(int64_t whole, bool is_ragged) {
  return is_ragged ? whole - 3 : whole;
}

void elementwise(Noise& noise, bool is_ragged) {
  const int64_t width = width_near(72, is_ragged);
  const Tensor x = noise.activation({31, width}), y = noise.activation({31, width});
  const Tensor rows = broadcast(noise.activation({width}), x.shape());
  const Tensor curved = gelu(silu(x) * y + rows);
  noise.backward(gelu_tanh(curved) + (0.5F * x + 0.25F));
  noise.backward(mean(noise.activation({31, width})));
}

void norms(Noise& noise, bool is_ragged) {
  const int64_t first = is_ragged ? 13 : 24, channels = is_ragged ? 35 : 48;
  const Tensor x = noise.activation({3, 7, 5, first}),
               skip = noise.activation({3, 7, 5, channels - first});
  const Tensor gamma = noise.weight({channels}), beta = noise.weight({channels}),
               time = noise.weight({3, 3 * channels + 1});
  const int groups = is_ragged ? 5 : 3;  // one of which lies in both tensors
  const Randomness randomness(1);
  randomness.set_clock(/*step=*/3, /*first_image=*/5);
  const Tensor y = group_norm({x, skip}, gamma, beta, groups, 0.1F,
                              {.shift = Columns{time, 1},
                               .scale = Columns{time, channels + 1},
                               .offset = Columns{time, 2 * channels + 1},
                               .silu = true,
                               .dropout = 0.25F,
                               .randomness = randomness.skip_images(2)});
  // Both tensors have two more uses, whose gradients the backward kernel adds to its own.
  const Tensor others = concatenate({x * x, skip * skip}, -1);
  noise.backward(group_norm(y, gamma, beta, groups, 1e-5F) + others);
}

// E[x²] − μ² cancels here. The second source is the wider one.
void norm_far_from_zero(Noise& noise) {
  const Tensor x = noise.activation({2, 6, 5, 8}) + 100,
               skip = noise.activation({2, 6, 5, 24}) + 100;
  noise.backward(group_norm({x, skip}, noise.weight({32}), noise.weight({32}), 2, 1e-5F));
}

// No card's shared memory holds this image, so it is cut into chunks.
void norm_in_chunks(Noise& noise) {
  noise.backward(group_norm(noise.activation({1, 127, 129, 8}), noise.weight({8}),
                            noise.weight({8}), 2, 1e-5F, {.silu = true}));
}

void transformer_block(Noise& noise, bool is_ragged) {
  const int64_t width = width_near(264, is_ragged);
  const Tensor x = noise.activation({2, 5, width}), modulation = noise.weight({2, 3 * width});
  const Tensor h = layer_norm(
      x, noise.weight({width}), noise.weight({width}),
      {.scale = Columns{modulation, 0}, .offset = Columns{modulation, width}, .epsilon = 0.1F});
  noise.backward(gated_residual(x, layer_norm(h), {modulation, 2 * width}));
}

void rearrangements(Noise& noise, bool is_ragged) {
  const Shape images = {3, 6, 10, width_near(16, is_ragged)};
  noise.backward(transpose(slice(patchify(noise.activation(images), 2), 1, 2, 11), 0, 1));
  noise.backward(average_pool(upsample(noise.activation(images))));
}

void embeddings(Noise& noise, bool is_ragged) {
  const Tensor indices = Tensor::from_ints({3, 0, 3, 6, 1, 3, 5, 5, 2});
  const int width = is_ragged ? 38 : 40;
  const Tensor table = noise.weight({7, width});
  for (const bool cosines_first : {false, true}) {
    noise.backward(embedding(table, indices) +
                   sinusoidal(indices, width, cosines_first ? 1 : 0, cosines_first));
  }
}

// Just enough pixels for a GPU to fold the upsampling into its convolution. The second backward
// pass adds to the first one's gradient.
void folded_upsampling(Noise& noise) {
  const Tensor x = Tensor::randn({1, 32, 64, 5}, 0, current_device()->activation_type());
  const Tensor weight = noise.weight({7, 3, 3, 5}), bias = noise.weight({7});
  for (int pass = 0; pass < 2; ++pass) noise.backward(upsample_conv2d(x, weight, bias));
}

// Where the fused kernel cannot serve, the CPU's stands in.
void attend(Noise& noise, bool is_ragged, bool is_fused) {
  Device& device = *current_device();
  const bool stands_in = !device.is_cuda() && !device.tuning.variants.contains("all");
  const char* variant = !is_fused ? "plain" : stands_in ? "direct" : "mma";
  const ForcedVariant forward(device, "attention", variant),
      backward(device, "attention_backward", variant);
  noise.backward(
      attention(noise.activation({2, width_near(40, is_ragged), 6 * width_near(16, is_ragged)}),
                /*heads=*/2));
}

// The second backward pass adds to the first one's gradients.
void merged_head(Noise& noise, bool is_ragged) {
  const int64_t channels = width_near(40, is_ragged), width = 16;
  const auto small = [&](const Shape& shape) {
    return Tensor::from(noise.values(shape, 0.2F), shape).requires_grad();
  };
  const AttentionWeights weights = {small({3 * width, channels}), small({3 * width}),
                                    small({channels, width}), small({channels})};
  const Tensor x = noise.activation({1, 9, channels}).detach();
  const MergedProjections merged = merge_projections({weights}, x.type())[0];
  for (int pass = 0; pass < 2; ++pass) noise.backward(merged_attention(x, merged, {}));
}

// The rates are large, so that an update is a good part of its weight.
void optimiser(Noise& noise, bool is_ragged, bool has_every_part) {
  Parameters parameters;
  const int64_t width = width_near(96, is_ragged);
  const Tensor wide = parameters.add("wide", {width - 8, width + 8}, {Init::normal, 1});
  const Tensor tall = parameters.add("tall", {width, 12}, {Init::normal, 1});
  const Tensor kept = parameters.add("kept", {5, 7}, {Init::normal, 1}),
               bias = parameters.add("bias", {9}, {Init::normal, 1});
  // More shapes than a GPU has stacks for, so that it pads some.
  std::vector<Tensor> all = {wide, tall, kept, bias};
  for (int i = 1; i <= 5; ++i)
    all.push_back(parameters.add(std::to_string(i), {4 + i, 8 * i}, {Init::normal, 1}));
  parameters.initialize(0);
  AdamOptions options = {.learning_rate = 0.5, .beta1 = 0.6, .beta2 = 0.7, .epsilon = 0.1};
  if (has_every_part) {
    options = {.learning_rate = 0.5,
               .warmup = 3,
               .max_norm = 20,
               .ema_decay = 0.2,
               .loss_scale = 4,
               .weight_decay = 0.3,
               .decay = RateDecay::cosine,
               .decay_end = 6,
               .muon = MuonOptions{.learning_rate = 0.8, .except = {"kept"}}};
  }
  const Adam adam(parameters, options);
  for (const Tensor& parameter : all) noise.backward(parameter * parameter);
  adam.step();
  const Randomness randomness(0);
  StepLog().record(Tensor::from({0.5F}, {}), adam, randomness);
  randomness.tick();
}

}  // namespace

std::vector<EdgeProgram> edge_programs() {
  std::vector<EdgeProgram> all;
  const auto add = [&](const std::vector<std::string>& kernels,
                       const std::function<void(Noise&)>& record) {
    all.push_back({kernels, [record] {
                     return std::make_shared<Program>([&] {
                       Noise noise;
                       record(noise);
                     });
                   }});
  };
  for (const bool is_ragged : {false, true}) {
    const auto sized = [=](auto record, auto... more) {
      return [=](Noise& noise) { record(noise, is_ragged, more...); };
    };
    add({"combine", "multiply", "add_row", "silu", "gelu", "gelu_tanh", "sum_rows"},
        sized(elementwise));
    add({"group_norm", "group_norm_backward", "sum_rows"}, sized(norms));
    add({"layer_norm", "layer_norm_backward", "gated_residual", "modulation_backward"},
        sized(transformer_block));
    add({"strided_copy", "upsample", "downsample"}, sized(rearrangements));
    add({"lookup", "lookup_backward", "sinusoidal"}, sized(embeddings));
    add({"softmax", "softmax_backward", "regroup_heads"}, sized(attend, false));
    add({"affine_products"}, sized(merged_head));
    add({"row_dots"}, sized(attend, true));
    add({"grad_squares", "adam_prepare", "adam_ema", "log_step", "tick"}, sized(optimiser, false));
    add({"adam_prepare", "adam_ema", "muon_momentum", "muon_stack", "muon_unstack", "log_step"},
        sized(optimiser, true));
  }
  add({"group_norm", "group_norm_backward"}, norm_in_chunks);
  add({"group_norm", "group_norm_backward"}, norm_far_from_zero);
  add({"fold_filter", "unfold_filter"}, folded_upsampling);
  return all;
}

}  // namespace ddpm
