#include "apps/jobs/check_rare_launches.h"

#include "engine/adam.h"
#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"

namespace ddpm {
namespace {

// Together, just enough pixels for a GPU to fold the upsampling into its convolution.
constexpr ImageShape kRareImage = {32, 32, 2};
constexpr int kRareBatch = 2;

// It is not meant to learn: it only uses each op once.
struct NetOfEveryOp {
  static constexpr int kWidth = 8;

  explicit NetOfEveryOp(Variance variance)
      : out(parameters, "out", kWidth,
            kRareImage.channels * (variance == Variance::learned ? 2 : 1)) {
    parameters.initialize(0);
  }

  Tensor operator()(const DenoiserInput& input) const {
    const Tensor when = time(silu(sinusoidal(input.t, kWidth) + labels(input.labels)));
    const Tensor h = in(cast(input.x, current_device()->activation_type()));
    const Tensor coarse = attention(qkv(average_pool(average_pool(h))), /*heads=*/2);
    const Tensor fine = average_pool(upsample_conv2d(h, up.weight, up.bias));
    return out(norm(fine * upsample(upsample(coarse)) + h, {.shift = Columns{when, 0},
                                                            .scale = Columns{when, kWidth},
                                                            .offset = Columns{when, 2 * kWidth},
                                                            .silu = true,
                                                            .dropout = 0.25F,
                                                            .randomness = input.randomness}));
  }

  Parameters parameters;
  Embedding labels{parameters, "labels", 3, kWidth};
  Linear time{parameters, "time", kWidth, 3 * kWidth}, qkv{parameters, "qkv", kWidth, 3 * kWidth};
  Conv2d in{parameters, "in", kRareImage.channels, kWidth}, up{parameters, "up", kWidth, kWidth};
  GroupNorm norm{parameters, "norm", kWidth, 2};
  Conv2d out;
};

std::shared_ptr<Program> hybrid_training() {
  return std::make_shared<Program>([] {
    const NetOfEveryOp net(Variance::learned);
    const Shape shape = {kRareBatch, kRareImage.height, kRareImage.width, kRareImage.channels};
    std::vector<float> pixels = Tensor::randn(shape, 1).to_vector();
    for (float& pixel : pixels) pixel = std::tanh(pixel);
    // In the compared run, this seed puts one image at each of the bound's two kinds of term.
    const Randomness randomness(2);
    const Objective hybrid({Schedule({.betas = {0.1, 0.5}}), Prediction::v, Variance::learned},
                           Loss::hybrid);
    const Tensor loss = hybrid(
        std::cref(net), {Tensor::from(pixels, shape), Tensor::from_ints({0, 1})},
        {.batch = kRareBatch, .flip = true, .label_dropout = 0.5F, .no_label = 2}, randomness);
    (1024 * loss).backward();  // as a loss scale does, which fp16 needs
    randomness.tick();
  });
}

std::shared_ptr<Program> flow_training_with_muon() {
  return std::make_shared<Program>([] {
    const NetOfEveryOp net(Variance::small);
    const Adam adam(net.parameters,
                    {.weight_decay = 0.1,
                     .decay = RateDecay::cosine,
                     .decay_end = 4,
                     .muon = MuonOptions{.learning_rate = 0.01, .except = {"labels"}}});
    const Objective flow({Schedule({.flow_shift = 3}), Prediction::flow}, Loss::min_snr,
                         {.log_sigma = LogNormal()});
    const Tensor pixels =
        Tensor::randn({kRareBatch, kRareImage.height, kRareImage.width, kRareImage.channels}, 1);
    const Randomness randomness(2);
    (1024 *
     flow(std::cref(net), {pixels, Tensor::from_ints({0, 1})}, {.batch = kRareBatch}, randomness))
        .backward();
    adam.step();
    randomness.tick();
  });
}

// No card's shared memory holds this image, so GroupNorm cuts it into chunks.
std::shared_ptr<Program> large_group_norm() {
  return std::make_shared<Program>([] {
    const auto values = [](uint64_t seed) {
      return Tensor::randn({1, 128, 128, 8}, seed, current_device()->activation_type());
    };
    const Tensor gamma = Tensor::randn({8}, 3).requires_grad(), beta = Tensor::randn({8}, 4);
    group_norm(values(1), gamma, beta, 2, 1e-5F, {.silu = true}).backward(values(2));
  });
}

// Each kind of attention, whichever the device would choose. Where the fused kernel cannot serve,
// the CPU's stands in.
std::shared_ptr<Program> attention_as(bool fused) {
  Device& device = *current_device();
  const Tuning asked = device.tuning;
  const bool stands_in = !device.is_cuda() && !asked.variants.contains("all");
  device.tuning.variants.erase("attention_backward");
  device.tuning.variants["attention"] = !fused ? "plain" : stands_in ? "direct" : "mma";
  const std::shared_ptr<void> restore(nullptr, [&](void*) { device.tuning = asked; });
  return std::make_shared<Program>([&] {
    const DType type = device.activation_type();
    const Tensor qkv = cast(Tensor::randn({2, 72, 3 * 48}, 5).requires_grad(), type);
    attention(qkv, /*heads=*/2).backward(Tensor::randn({2, 72, 48}, 6, type));
  });
}

std::shared_ptr<Program> transformer_ops() {
  return std::make_shared<Program>([] {
    constexpr int kWidth = 32;
    const DType type = current_device()->activation_type();
    const auto leaf = [](const Shape& shape, uint64_t seed) {
      return Tensor::randn(shape, seed).requires_grad();
    };
    const Tensor x = patchify(cast(leaf({2, 24, 28, 2}, 7), type), 4);
    const Tensor modulation = leaf({2, 3 * kWidth}, 8);
    const Tensor h =
        layer_norm(x, leaf({kWidth}, 9), leaf({kWidth}, 10),
                   {.scale = Columns{modulation, 0}, .offset = Columns{modulation, kWidth}});
    gated_residual(x, gelu(h), {modulation, 2 * kWidth})
        .backward(Tensor::randn(x.shape(), 11, type));
  });
}

std::shared_ptr<Program> guided_inpainting(SamplerKind kind, Variance variance) {
  SamplerOptions options = {.kind = kind,
                            .steps = 10,
                            .clip = Clip::x0,
                            .threshold_ratio = 0.9,
                            .threshold_most = 1000,
                            .guidance = 2,
                            .no_label = 2};
  for (int64_t i = 0; i < kRareImage.values(); ++i) {
    options.image.push_back(std::sin(static_cast<float>(i)));
    options.mask.push_back(i % 3 == 0 ? 0 : 1);
  }
  if (kind == SamplerKind::ddpm) {  // the second step, which is compared, ends with a rise
    options.resample = 2;
    options.jump = 1;
  }
  const NetOfEveryOp net(variance);
  const auto sampler = std::make_shared<Sampler>(std::cref(net), Diffusion{.variance = variance},
                                                 kRareImage, kRareBatch, options, true);
  sampler->set_labels({0, 1});
  sampler->restart(sampler->starting_point(0));
  return {sampler, &sampler->program()};
}

}  // namespace

std::vector<MakeProgram> programs_of_rare_launches() {
  return {hybrid_training,
          flow_training_with_muon,
          large_group_norm,
          transformer_ops,
          [] { return attention_as(false); },
          [] { return attention_as(true); },
          [] { return guided_inpainting(SamplerKind::dpm_solver, Variance::small); },
          [] { return guided_inpainting(SamplerKind::ddpm, Variance::learned); }};
}

}  // namespace ddpm
