// A diffusion transformer (Peebles and Xie 2023), as an architecture from outside the library.
//
//   transformer DATA RUN STEPS        or, on two ranks:  mpirun -n 2 transformer DATA RUN STEPS
//
// Run it again to go on from RUN's last checkpoint. It ends by drawing RUN/samples.png.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "engine/io/files.h"
#include "models/sampling/sample.h"
#include "models/training/trainer.h"

using namespace ddpm;

constexpr int kPatch = 4, kWidth = 128, kHeads = 4;
constexpr LayerInit kGlorot = {LayerInit::glorot}, kZero = {LayerInit::glorot, 0};

// Attention and then an MLP. t and the label scale and shift each one's input, and gate its
// output. The gates start at zero, so a new block does nothing (adaLN-Zero).
struct TransformerBlock {
  TransformerBlock(Parameters& parameters, const std::string& name)
      : modulate(parameters, name + ".modulate", kWidth, 6 * kWidth, kZero),
        qkv(parameters, name + ".qkv", kWidth, 3 * kWidth, kGlorot),
        mix(parameters, name + ".mix", kWidth, kWidth, kGlorot),
        widen(parameters, name + ".widen", kWidth, 4 * kWidth, kGlorot),
        narrow(parameters, name + ".narrow", 4 * kWidth, kWidth, kGlorot) {}

  Tensor operator()(Tensor x, const Tensor& condition) const {
    const Tensor modulation = modulate(condition);
    const auto part = [&](int64_t n) { return Columns{modulation, n * kWidth}; };
    Tensor h = layer_norm(x, {.scale = part(0), .offset = part(1)});
    x = gated_residual(x, mix(attention(qkv(h), kHeads)), part(2));
    h = layer_norm(x, {.scale = part(3), .offset = part(4)});
    return gated_residual(x, narrow(gelu(widen(h))), part(5));
  }

  Linear modulate, qkv, mix, widen, narrow;
};

struct Transformer {
  Transformer(Parameters& parameters, const NetworkConfig& config)
      : embed(parameters, "embed", kPatch * kPatch * config.image.channels, kWidth, kGlorot),
        positions(parameters.add(
            "positions", {config.image.height / kPatch * config.image.width / kPatch, kWidth},
            {Init::normal, 0.5})),
        time_in(parameters, "time_in", kWidth, kWidth),
        time_out(parameters, "time_out", kWidth, kWidth),
        labels(parameters, "labels", config.label_rows.value(), kWidth),
        modulate(parameters, "modulate", kWidth, 2 * kWidth, kZero),
        out(parameters, "out", kWidth, kPatch * kPatch * config.output_channels, kZero) {
    const int depth = config.integer("depth", 1, 100);
    for (int i = 0; i < depth; ++i) blocks.emplace_back(parameters, "blocks." + std::to_string(i));
  }

  // The tokens have x's type, which is 16 bits wide on a GPU. The condition stays in fp32.
  Tensor operator()(const DenoiserInput& in) const {
    const Tensor time = silu(time_in(sinusoidal(in.t, kWidth)));
    const Tensor condition = silu(time_out(time, /*residual=*/labels(in.labels)));
    Tensor x = embed(patchify(in.x, kPatch));
    x = x + broadcast(cast(positions, x.type()), x.shape());
    for (const TransformerBlock& block : blocks) x = block(x, condition);
    const Tensor modulation = modulate(condition);
    x = layer_norm(x, {.scale = Columns{modulation, 0}, .offset = Columns{modulation, kWidth}});
    return unpatchify(out(x), kPatch, in.x.dim(1), in.x.dim(2));
  }

  Linear embed;
  Tensor positions;
  Linear time_in, time_out;
  Embedding labels;
  Linear modulate, out;
  std::vector<TransformerBlock> blocks;
};

Architecture transformer_architecture() {
  return {.name = "ExampleTransformer",
          .build = [](Parameters& parameters, const NetworkConfig& config) -> Denoiser {
            return Transformer(parameters, config);
          },
          .presets = {Preset{"transformer", NetworkConfig{.settings = R"({"depth": 4})"}}},
          .side_multiple = [](const NetworkConfig& /*config*/) { return kPatch; },
          .outer_layers = {"embed.", "positions", "labels.", "out."},
          .label_table = "labels.weight"};
}

// The classes take turns, with classifier-free guidance.
void draw(const Model& model, const std::filesystem::path& file, ProcessGroup& ranks) {
  const int columns = std::min(static_cast<int>(model.class_names().size()), 10);
  const SampleRequest request = {.count = 6 * columns,
                                 .sampler = SamplerKind::ddim,
                                 .steps = 30,
                                 .spacing = Spacing::trailing,
                                 .each_label = true,
                                 .guidance = 2};
  const Images images = sample(model, request, {ranks});
  if (ranks.rank() != 0) return;
  save_images(file, images.values, images.shape, columns);
  std::cerr << "drew " << file.string() << "\n";
}

int main(int argc, char** argv) try {
  char* rest = nullptr;
  const int64_t steps = argc == 4 ? std::strtoll(argv[3], &rest, 10) : 0;
  if (steps < 1 || *rest != '\0') {
    std::cerr << "usage: transformer DATA RUN STEPS\n";
    return 2;
  }
  const std::filesystem::path run = argv[2];
  const auto ranks = join_job();
  set_current_device(open_device({}, *ranks));

  const Data data = load_data({.path = argv[1], .threads = current_device()->threads});
  register_architecture(transformer_architecture());
  const Diffusion diffusion = {Schedule({.kind = BetaSchedule::cosine}), Prediction::v};
  const Model model =
      Model::for_data("transformer", data.train, {.conditional = true, .diffusion = diffusion});

  // A few steps only show that it runs, and drawing would take far longer than they do.
  const bool draws = steps >= 100;
  const TrainerOptions options = {
      .folder = run,
      .resume = true,
      .steps = steps,
      .batch = 32,
      .learning_rate = 2e-3,
      // It does not depend on STEPS, so a run that is extended is the run that was asked for later.
      .rate_factor = [](int64_t step) { return std::sqrt(1000 / (1000.0 + step)); },
      .preview_every = draws ? 500 : 0,
      .eval_every = draws ? 500 : 0};
  const TrainingSummary summary = train(model, data, options, *ranks);
  if (!summary.finished) return 128 + summary.signal;
  if (draws) draw(model, run / "samples.png", *ranks);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
