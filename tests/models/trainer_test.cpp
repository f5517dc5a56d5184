// The public trainer and the public ways to save, on a network that is not the U-Net.
#include "models/training/trainer.h"

#include <gmock/gmock.h>

#include <csignal>
#include <numeric>

#include "engine/io/files.h"
#include "engine/io/images.h"
#include "engine/io/json.h"
#include "models/model.h"
#include "tests/models/dark_and_bright.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// tests/golden/own-network-v1 holds a run of it, so it must not change.
struct PatchMlp {
  explicit PatchMlp(int hidden = 16)
      : in(parameters, "in", 16, hidden), out(parameters, "out", hidden, 16) {
    parameters.add("unused", {2, 1, 1, 3}, {Init::uniform, 0});  // some of its zeros are −0
    parameters.initialize(3);
  }

  Tensor operator()(const DenoiserInput& input) const {
    Tensor condition = time(sinusoidal(input.t, 8));
    if (input.labels) condition = condition + labels(input.labels);
    const Tensor x = patchify(input.x, 4);
    const Tensor h = layer_norm(x, {.scale = {condition, 0}, .offset = {condition, 16}});
    return unpatchify(gated_residual(x, out(gelu(in(h))), {condition, 32}), 4, 8, 8);
  }

  std::vector<float> values() const { return parameters.values().to_vector(); }

  Parameters parameters;
  Linear time{parameters, "time", 8, 48};
  Embedding labels{parameters, "labels", 3, 48};
  Linear in, out;
};

class OwnNetwork : public WithDevice {
 protected:
  OwnNetwork() {
    options.steps = 6;
    options.batch = 8;
    options.conditional = true;
    options.learning_rate = 1e-2;
    options.warmup = 2;
    options.rate_factor = [](int64_t step) { return 1 / (1 + std::floor(step / 4.0)); };
    options.preview_every = options.eval_every = 0;
    options.on_notice = [](const std::string&) {};
  }

  // Returns the EMA.
  std::vector<float> train_in(const std::string& run, int hidden = 16) {
    PatchMlp network(hidden);
    options.folder = folder / run;
    summary = train(std::cref(network), network.parameters, diffusion, data, options);
    return network.values();
  }

  std::vector<double> logged(const std::string& run, const std::string& key) const {
    std::istringstream lines(read_file(folder / run / "metrics.jsonl"));
    std::vector<double> all;
    for (std::string line; std::getline(lines, line);) all.push_back(Json::parse(line).at(key));
    return all;
  }

  // All of its tensors, to the bit.
  std::string last_tensors(const std::string& run) const {
    const std::string file = read_file(folder / run / "checkpoints/step-00000006.safetensors");
    return file.substr(8 + *reinterpret_cast<const uint64_t*>(file.data()));
  }

  const TempFolder folder;
  Diffusion diffusion = {Schedule({.timesteps = 50, .kind = BetaSchedule::cosine}), Prediction::v};
  Data data = dark_and_bright();
  TrainerOptions options;
  TrainingSummary summary;
};

TEST_P(OwnNetwork, LearnsToDrawEachClassAndItsModelLoads) {
  options.steps = 200;
  options.rate_factor = {};
  const std::vector<float> ema = train_in("run");
  EXPECT_TRUE(summary.finished);

  PatchMlp loaded;
  const Diffusion saved = load_model(folder / "run", loaded.parameters);
  EXPECT_EQ(loaded.values(), ema);
  EXPECT_EQ(saved.prediction, Prediction::v);
  EXPECT_EQ(saved.schedule.alpha_bar(20), diffusion.schedule.alpha_bar(20));
  Sampler sampler(std::cref(loaded), saved, {8, 8, 1}, 2,
                  {.steps = 10, .spacing = Spacing::trailing}, true);
  sampler.set_labels({0, 1});
  const std::vector<float> drawn = sampler.draw();
  EXPECT_LT(std::accumulate(drawn.begin(), drawn.begin() + 64, 0.0) / 64, -0.3);
  EXPECT_GT(std::accumulate(drawn.begin() + 64, drawn.end(), 0.0) / 64, 0.3);
}

TEST_P(OwnNetwork, WatchingAndResumingChangeNoBit) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    device->precision = precision;
    const std::string quiet = precision == Precision::fp32 ? "single" : "half", parts = quiet + "2";
    options.preview_every = options.eval_every = 0;
    options.stream = false;
    train_in(quiet);
    options.preview_every = options.eval_every = 3;
    options.stream = options.resume = true;
    for (const int steps : {3, 6}) {
      options.steps = steps;
      train_in(parts);
    }
    EXPECT_TRUE(last_tensors(parts) == last_tensors(quiet));
    EXPECT_EQ(logged(parts, "loss"), logged(quiet, "loss"));
    EXPECT_TRUE(summary.held_out_loss);
    EXPECT_TRUE(std::filesystem::exists(folder / parts / "previews/step-00000003.png"));
  }
}

TEST_P(OwnNetwork, TheRateFollowsItsWarmUpAndFactor) {
  train_in("run");
  EXPECT_LT(relative_error(logged("run", "lr"), std::vector{5e-3, 1e-2, 1e-2, 1e-2, 5e-3, 5e-3}),
            1e-7);
}

TEST_P(OwnNetwork, AccumulationGivesTheSameStepsUpToRounding) {
  const std::vector<float> whole = train_in("whole");
  options.accumulate = 4;
  EXPECT_LT(relative_error(train_in("parts"), whole), 1e-5);
}

TEST_P(OwnNetwork, AnEarlierBackwardPassLeavesNothingBehind) {
  PatchMlp network;
  sum(network({Tensor::randn({1, 8, 8, 1}, 0), Tensor::from_ints({1})})).backward();
  options.folder = folder / "used";
  train(std::cref(network), network.parameters, diffusion, data, options);
  EXPECT_EQ(network.values(), train_in("fresh"));
}

TEST_P(OwnNetwork, ASignalSavesAndTheCallersHandlerReturns) {
  const auto before = std::signal(SIGTERM, SIG_IGN);
  options.steps = 1'000'000;
  options.on_progress = [](const TrainingSummary&) { std::raise(SIGTERM); };
  train_in("run");
  EXPECT_EQ(std::signal(SIGTERM, before), SIG_IGN);
  EXPECT_EQ(summary.signal, SIGTERM);
  EXPECT_FALSE(summary.finished);

  options.on_progress = {};
  options.resume = true;
  options.steps = summary.step + 1;
  train_in("run");
  EXPECT_EQ(summary.signal, 0);
  EXPECT_EQ(std::ssize(logged("run", "loss")), options.steps);
}

TEST_P(OwnNetwork, WhatACallbackThrowsSavesTheStepsTaken) {
  const std::vector<float> unbroken = train_in("unbroken");
  const auto factor = options.rate_factor;
  options.rate_factor = [&](int64_t step) {
    if (step == 4) throw std::out_of_range("no such rate");
    return factor(step);
  };
  EXPECT_THROW(train_in("run"), std::out_of_range);
  EXPECT_TRUE(std::filesystem::exists(folder / "run/checkpoints/step-00000004.safetensors"));
  options.rate_factor = factor;
  options.resume = true;
  EXPECT_EQ(train_in("run"), unbroken);
  EXPECT_EQ(logged("run", "loss"), logged("unbroken", "loss"));
}

TEST_P(OwnNetwork, TheSummarysLossIsTheMeanOfTheLastTenSteps) {
  options.steps = 15;
  train_in("run");
  const std::vector<double> losses = logged("run", "loss");
  EXPECT_NEAR(summary.loss.value_or(0), std::accumulate(losses.end() - 10, losses.end(), 0.0) / 10,
              1e-6);
}

// The stored run is never made again: every later release must go on from it.
TEST_P(OwnNetwork, AVersion1RunResumesAndItsModelLoads) {
  std::filesystem::copy(golden_path("own-network-v1"), folder / "run",
                        std::filesystem::copy_options::recursive);
  PatchMlp network;
  EXPECT_EQ(load_model(folder / "run", network.parameters).schedule.timesteps(), 50);
  options.resume = true;
  const std::vector<float> resumed = train_in("run");
  EXPECT_EQ(logged("run", "loss").size(), 3U);
  EXPECT_LT(relative_error(resumed, train_in("unbroken")), 1e-5);
  load_model(folder / "run", network.parameters);
  EXPECT_EQ(network.values(), resumed);
  EXPECT_FALSE(std::filesystem::exists(folder / "run/model/model.safetensors")) << "it is stale";
  EXPECT_REFUSED(Model::load(folder / "run"), "only the program that made it");
}

TEST_P(OwnNetwork, ResumingAsAnotherRunIsRefusedAndLosesNothing) {
  train_in("run");
  const std::string tensors = last_tensors("run"), log = read_file(folder / "run/metrics.jsonl");
  EXPECT_REFUSED(train_in("run"), "add `resume`");
  options.resume = true;
  const auto refused_with = [&](auto& field, auto value, const char* cause) {
    const auto before = std::exchange(field, value);
    EXPECT_REFUSED(train_in("run"), cause);
    field = before;
  };
  EXPECT_REFUSED(train_in("run", 24), "in.weight is [16, 16], but the network needs [24, 16]");
  refused_with(options.seed, 1, "seed from 0 to 1");
  refused_with(options.conditional, false, "conditional from true to false");
  refused_with(options.steps, 5, "already taken 6 steps, so `steps`");
  refused_with(diffusion.prediction, Prediction::eps, "another diffusion");
  refused_with(data, dark_and_bright(20), "it has 20 training images, not 40");
  EXPECT_TRUE(last_tensors("run") == tensors);
  EXPECT_EQ(read_file(folder / "run/metrics.jsonl"), log);
}

TEST_P(OwnNetwork, MisuseIsNamedBeforeAnythingIsWritten) {
  const auto refused_with = [&](auto& field, auto value, const char* cause) {
    const auto before = std::exchange(field, value);
    EXPECT_REFUSED(train_in("run"), cause);
    EXPECT_FALSE(std::filesystem::exists(folder / "run")) << cause;
    field = before;
  };
  refused_with(options.batch, 0, "`batch` is 0");
  refused_with(options.learning_rate, NAN, "`learning_rate`");
  refused_with(options.accumulate, 3, "`batch` must be a multiple of 3");
  refused_with(options.loss, Loss::hybrid, "needs the learned one");
  refused_with(diffusion.variance, Variance::learned, "returned f32[8, 8, 8, 1], not the shape");
  refused_with(data.train, Dataset(), "data.train has no images");
  refused_with(data.train.labels, std::vector<int32_t>(), "40 images and 0 labels");
  refused_with(data.train.labels[0], 2, "the label 2, but there are 2 class_names");
}

DDPM_ON_EACH_DEVICE(OwnNetwork);

TEST(PublicFiles, ParametersComeBackAndOtherNetworksAreRefused) {
  const TempFolder folder;
  PatchMlp saved, loaded, wider(24);
  saved.parameters.assign(Tensor::randn({saved.parameters.flat_size()}, 1));
  save_parameters(folder / "p.safetensors", saved.parameters);
  load_parameters(folder / "p.safetensors", loaded.parameters);
  for (const auto& entry : saved.parameters.entries()) {
    EXPECT_EQ(loaded.parameters.values().view(entry.first, entry.shape).to_vector(),
              saved.parameters.values().view(entry.first, entry.shape).to_vector());
  }
  const std::vector<float> before = wider.values();
  EXPECT_REFUSED(load_parameters(folder / "p.safetensors", wider.parameters), "needs [24, 16]");
  EXPECT_EQ(wider.values(), before);
  Parameters fewer, other;
  fewer.add("in.bias", {16}, {});
  other.add("bias", {16}, {});
  EXPECT_REFUSED(load_parameters(folder / "p.safetensors", fewer), "is no parameter");
  EXPECT_REFUSED(load_parameters(folder / "p.safetensors", other), "lacks the tensor bias");
  other.assign(std::vector<float>(other.flat_size(), NAN));
  EXPECT_REFUSED(save_parameters(folder / "p.safetensors", other), "bias holds NaN");
}

TEST(PublicFiles, ImagesAreWrittenAsThePathSays) {
  const TempFolder folder;
  const std::vector<float> images = random_values(3 * 4 * 5 * 3, 0);
  save_images(folder / "x.npy", images, {4, 5, 3});
  EXPECT_EQ(read_npy_images(folder / "x.npy").values, images);
  EXPECT_REFUSED(save_images(folder / "x.png", images, {7, 7, 1}), "not whole images of [7, 7, 1]");
}

TEST(PublicFiles, AUNetIsSavedWithTheDiffusionThatItWasTrainedFor) {
  const TempFolder folder;
  const Model model = Model::from_preset("tiny", {8, 8, 1});
  const Diffusion diffusion = {Schedule({.timesteps = 300, .zero_snr = true}), Prediction::v};
  model.save(folder.path(), diffusion);
  const Model loaded = Model::load(folder.path());
  EXPECT_EQ(loaded.diffusion().prediction, Prediction::v);
  EXPECT_EQ(loaded.diffusion().schedule.alpha_bar(299), 0);
  EXPECT_EQ(loaded.sampler_defaults().spacing, Spacing::trailing);
  EXPECT_REFUSED(model.save(folder.path(), {.variance = Variance::learned}), "2 output channels");
  EXPECT_REFUSED(save_model(folder.path(), model.parameters(), {}),
                 "contains a diffusers pipeline");
}

}  // namespace
}  // namespace ddpm::test
