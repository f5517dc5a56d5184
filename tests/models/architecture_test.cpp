// One kind of model: a network from outside the library goes through the U-Net's public calls.
#include <gmock/gmock.h>

#include <numeric>

#include "engine/io/json.h"
#include "models/quality/evaluate.h"
#include "models/training/trainer.h"
#include "tests/models/dark_and_bright.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using ::testing::ElementsAre;

Architecture mixer_architecture() {
  const auto build = [](Parameters& parameters, const NetworkConfig& config) -> Denoiser {
    const int hidden = config.integer("hidden", 1, 1 << 20), values = 16 * config.image.channels;
    const Linear time(parameters, "time", 8, 3 * values), in(parameters, "in", values, hidden),
        out(parameters, "out", hidden, values);
    const Embedding labels(parameters, "labels", config.label_rows.value_or(1), 3 * values);
    return [=](const DenoiserInput& input) {
      const Tensor condition = time(sinusoidal(input.t, 8)) + labels(input.labels);
      const Tensor x = patchify(input.x, 4);
      const Tensor h = layer_norm(x, {.scale = {condition, 0}, .offset = {condition, values}});
      return unpatchify(gated_residual(x, out(gelu(in(h))), {condition, 2 * values}), 4,
                        input.x.dim(1), input.x.dim(2));
    };
  };
  return {.name = "Mixer",
          .build = build,
          .presets = {Preset{"mixer", NetworkConfig{.settings = R"({"hidden": 16})"}}},
          .side_multiple = [](const NetworkConfig& /*config*/) { return 4; },
          .outer_layers = {"labels."},
          .label_table = "labels.weight"};
}

class OutsideArchitecture : public ::testing::Test {
 protected:
  OutsideArchitecture() {
    set_current_device(open_device({.name = "cpu", .threads = 1}));
    static const bool is_registered = (register_architecture(mixer_architecture()), true);
    EXPECT_TRUE(is_registered);
    data.test.reset();
    options.folder = folder / "run";
    options.steps = 200;
    options.batch = 8;
    options.learning_rate = 1e-2;
    options.warmup = 2;
    options.preview_every = options.eval_every = 0;
    options.on_notice = [](const std::string&) {};
  }
  ~OutsideArchitecture() override { set_current_device(nullptr); }

  Model model_for_data(const std::string& name = "mixer") const {
    return Model::for_data(name, data.train, {.conditional = true, .diffusion = diffusion});
  }

  static double brightness(const Model& model, const char* label) {
    const std::vector<float> values =
        sample(model, {.count = 4, .steps = 10, .label = label}).values;
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }

  static std::vector<float> weights_of(const Model& model) {
    return model.parameters().values().to_vector();
  }

  const TempFolder folder;
  const Diffusion diffusion = {Schedule({.timesteps = 50, .kind = BetaSchedule::cosine}),
                               Prediction::v};
  Data data = dark_and_bright();
  TrainerOptions options;
};

TEST_F(OutsideArchitecture, TrainsLoadsSamplesScoresAndFineTunes) {
  const Model trained = model_for_data();
  const Evaluation before = evaluate(trained, data);
  EXPECT_EQ(before.part.trained_on, 0);
  train(trained, data, options);

  const Model model = Model::load(folder / "run");
  EXPECT_EQ(weights_of(model), weights_of(trained));
  EXPECT_THAT(model.class_names(), ElementsAre("dark", "bright"));
  EXPECT_LT(brightness(model, "dark"), -0.3);
  EXPECT_GT(brightness(model, "bright"), 0.3);
  const Evaluation after = evaluate(model, data);
  EXPECT_LT(after.score.total, before.score.total / 2);
  EXPECT_EQ(after.part.trained_on, 40);
  const Comparison distances =
      compare_samples(model, data, {.count = 8, .features = golden_path("dinov2")});
  EXPECT_LT(distances.frechet,
            compare_samples(model_for_data(), data, {.count = 8, .features = golden_path("dinov2")})
                .frechet);

  // The classes keep their rows by name, in whatever order the new data has them.
  data.train.class_names = {"bright", "grey", "dark"};
  EXPECT_REFUSED(train(model, data, {.folder = folder / "tuned"}), "Model::for_data");
  const Model tuned = Model::for_data(folder / "run", data.train);
  EXPECT_REFUSED(Model::for_data(folder / "run", data.train, {.conditional = false}), "label_bias");
  EXPECT_EQ(brightness(tuned, "dark"), brightness(model, "dark"));
  options.folder = folder / "tuned";
  train(tuned, data, options);
  EXPECT_LT(brightness(tuned, "bright"), -0.3) << "the dark images have that label now";
}

TEST_F(OutsideArchitecture, ResumesToTheSameBitsAndRefusesAnotherNetwork) {
  options.steps = 6;
  options.muon.learning_rate = 1e-2;
  options.seed = UINT64_MAX;
  const Model whole = model_for_data(), parts = model_for_data();
  train(whole, data, options);
  options.folder = folder / "parts";
  options.resume = true;
  for (const int steps : {3, 6}) {
    options.steps = steps;
    train(parts, data, options);
  }
  EXPECT_EQ(weights_of(parts), weights_of(whole));
  EXPECT_THAT(read_file(folder / "parts/options.toml"), ::testing::HasSubstr(R"(["labels."])"));

  Json config = read_json(folder / "run/model/network/config.json");
  config["hidden"] = 24;
  write_file(folder / "wider.json", config.dump());
  EXPECT_REFUSED(train(model_for_data(folder / "wider.json"), data, options), "another network");
}

TEST_F(OutsideArchitecture, ABatchThatCannotFitIsRefusedBeforeAnythingIsWritten) {
  write_file(folder / "wide.json", R"({"_class_name": "Mixer", "hidden": 65536})");
  options.batch = 1 << 20;
  const Model model = model_for_data(folder / "wide.json");
  EXPECT_REFUSED(train(model, data, options), "use `batch = ");
  options.conditional = true;
  const Denoiser bare = [network = model.denoiser()](const auto& input) { return network(input); };
  EXPECT_REFUSED(train(bare, model.parameters(), diffusion, data, options), "use `batch = ");
  EXPECT_FALSE(std::filesystem::exists(options.folder));
}

TEST_F(OutsideArchitecture, MisuseIsNamed) {
  EXPECT_REFUSED(register_architecture(mixer_architecture()), "already an architecture");
  EXPECT_REFUSED(Model::from_preset("mixer", {6, 6, 1}), "use `size = 8`");
  write_file(folder / "empty.json", R"({"_class_name": "Mixer"})");
  EXPECT_REFUSED(model_for_data(folder / "empty.json"), "has no key hidden");
}

TEST_F(OutsideArchitecture, AUNetThatIsTrainedAsABareDenoiserStaysAUNet) {
  const Model model = Model::from_preset("tiny", {8, 8, 1});
  options.steps = 2;
  train(model.denoiser(), model.parameters(), diffusion, data, options);
  const Model loaded = Model::load(folder / "run");
  EXPECT_EQ(weights_of(loaded), weights_of(model));
  EXPECT_EQ(loaded.diffusion().prediction, Prediction::v);
  const Model other = Model::from_preset("tiny", {8, 8, 1}, 1);
  load_model(folder / "run", other.parameters());
  EXPECT_EQ(weights_of(other), weights_of(model));
}

}  // namespace
}  // namespace ddpm::test
