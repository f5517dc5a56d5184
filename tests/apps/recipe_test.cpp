// The parts of a recipe and flow matching, as flags.
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

using RecipeFlags = ProgramTest;

const std::string kEveryPart =
    "--optimizer muon --weight-decay 0.1 --lr-decay cosine --draw-t log-normal --loss min-snr "
    "--snr-gamma 3 --predict flow --flow-shift 2 --conditional --steps 12 --save-every 7 ";

TEST_F(RecipeFlags, EachPartChangesTheRun) {
  const std::string base = "--steps 6 --loss min-snr ";
  train(base + "--out 0");
  std::vector<std::vector<float>> seen = {state_at("0", 6)};
  for (const char* part :
       {"--optimizer muon", "--optimizer muon --muon-lr 0.1", "--weight-decay 0.1",
        "--lr-decay linear", "--lr-decay cosine", "--lr-decay linear --decay-share 1",
        "--snr-gamma 1", "--draw-t log-normal", "--draw-t log-normal --log-sigma-mean 1",
        "--draw-t log-normal --log-sigma-std 0.5", "--predict flow",
        "--predict flow --flow-shift 3"}) {
    const std::string out = std::to_string(seen.size());
    train(fmt::format("{} {} --out {}", base, part, out));
    EXPECT_THAT(seen, ::testing::Not(::testing::Contains(state_at(out, 6)))) << part;
    seen.push_back(state_at(out, 6));
  }
}

TEST_F(RecipeFlags, ResumeToTheSameBitsAndRepeatFromTheirFile) {
  train(kEveryPart + "--out run");
  const std::vector<float> whole = state_at("run", 12);
  std::filesystem::remove(checkpoint("run", 12));
  ddpm("train --out run --resume --threads 1");
  EXPECT_EQ(state_at("run", 12), whole);
  ddpm("train --config run/options.toml --out again");
  EXPECT_EQ(state_at("again", 12), whole);
  expect_refusal("train --out run --resume --optimizer adam", "optimizer");
}

#ifdef DDPM_MPIEXEC
TEST_F(RecipeFlags, GiveOneRanksResultOnTwo) {
  train(kEveryPart + "--device cpu --precision fp32 --out one");
  train(kEveryPart + "--device cpu --precision fp32 --out two", mpi_launcher(2));
  EXPECT_LT(relative_error(losses("two"), losses("one")), 1e-5);
  EXPECT_LT(relative_error(state_at("two", 12, "adam_m"), state_at("one", 12, "adam_m")), 1e-3);
}
#endif

TEST_F(RecipeFlags, AnExtendedRunTakesTheRatesOfOneThatWasAlwaysThatLong) {
  const std::string decay = "--lr-decay linear --decay-share 0.5 --warmup 0 --lr 0.01 ";
  train(decay + "--steps 8 --out run");
  ddpm("train --out run --resume --steps 12");
  const std::vector<double> expected = {1,   1,    1,      1,   1,      0.75,
                                        0.5, 0.25, 4. / 6, 0.5, 2. / 6, 1. / 6};
  const std::vector<Json> log = metrics("run");
  ASSERT_EQ(log.size(), expected.size());
  for (size_t i = 0; i < log.size(); ++i) EXPECT_NEAR(log[i].at("lr"), 0.01 * expected[i], 1e-8);
}

TEST_F(RecipeFlags, FastIsADdpmWhoseFlagsCanBeOverridden) {
  train("--recipe fast --steps 3 --out run");
  EXPECT_THAT(read_file(folder / "run/options.toml"), HasSubstr("muon"));
  const Json scheduler = read_json(folder / "run/model/scheduler/scheduler_config.json");
  EXPECT_EQ(scheduler.at("_class_name"), "DDPMScheduler");
  EXPECT_EQ(scheduler.at("prediction_type"), "v_prediction");
  EXPECT_THAT(read_file(folder / "run/options.toml"), HasSubstr("log-normal"));
  train("--recipe fast --loss hybrid --steps 1 --out bound");
  EXPECT_THAT(read_file(folder / "bound/options.toml"), HasSubstr("uniform"));
  train(
      "--recipe fast --optimizer adam --lr-decay none --predict eps --schedule linear "
      "--draw-t uniform --weight-decay 0 --steps 3 --out undone");
  train("--steps 3 --out paper");
  EXPECT_EQ(state_at("undone", 3), state_at("paper", 3));
}

TEST_F(RecipeFlags, ANewRunTakesItsPresetsBestRecipeAndAStoredOneKeepsItsOwn) {
  const auto options_of = [&](const std::string& flags) {
    ddpm("train --data data --batch 2 --preview-every 0 --eval-every 0 --out run " + flags);
    return read_file(folder / "run/options.toml");
  };
  for (const auto& [flags, recipe] :
       {std::pair{"", "fast"}, {"--model cifar10", "paper"}, {"--recipe paper", "paper"}}) {
    std::filesystem::remove_all(folder / "run");
    const std::string options = options_of(std::string("--steps 1 ") + flags);
    EXPECT_THAT(options, HasSubstr(fmt::format("recipe = \"{}\"", recipe))) << flags;
    EXPECT_EQ(options.find("muon") != std::string::npos, recipe == std::string("fast")) << flags;
  }
  EXPECT_THAT(options_of("--resume --steps 2"), HasSubstr("optimizer = \"adam\""));
}

TEST_F(RecipeFlags, AFlowLearnsItsClassesAndIsSavedAsDiffusersNamesIt) {
  train(
      "--predict flow --flow-shift 2 --conditional --optimizer muon --muon-lr 0.01 --steps 150 "
      "--out run");
  for (const int label : {0, 1}) {
    ddpm(fmt::format("sample --model run --steps 10 --guidance 2 --label {} --out x.npy", label));
    double mean = 0;
    for (const float value : images("x.npy")) mean += value / (16 * 64);
    EXPECT_NEAR(mean, label == 0 ? -0.63 : 0.63, 0.2);
  }
  const Json scheduler = read_json(folder / "run/model/scheduler/scheduler_config.json");
  EXPECT_EQ(scheduler.at("_class_name"), "FlowMatchEulerDiscreteScheduler");
  EXPECT_EQ(scheduler.at("shift"), 2);
  expect_refusal("sample --model run --sampler ddim --out y.npy", "only the euler sampler");
  expect_refusal("eval --model run --data data --metric bpd", "flow model does not have");
}

TEST_F(RecipeFlags, WhatHasNoMeaningIsRefusedByName) {
  for (const auto& [flags, cause] : {std::pair{"--muon-lr 0.1", "--optimizer muon"},
                                     {"--decay-share 0.5", "--lr-decay"},
                                     {"--snr-gamma 2", "--loss min-snr"},
                                     {"--log-sigma-mean 1", "--draw-t log-normal"},
                                     {"--draw-t log-normal --loss vlb", "uniform timesteps"},
                                     {"--flow-shift 2", "--predict flow"},
                                     {"--predict flow --schedule cosine", "--schedule"},
                                     {"--predict flow --loss hybrid", "no variational bound"},
                                     {"--recipe quick", "paper"},
                                     {"--weights raw", "has been trained"}}) {
    expect_refusal(fmt::format("{} --out run {}", kMicroRun, flags), cause);
  }
  train("--steps 1 --out run");
  expect_refusal("sample --model run --sampler euler --out x.npy", "for flow models");
  expect_refusal("sample --model run --resample 2 --out x.npy", "need --mask");
}

}  // namespace
}  // namespace ddpm::test
