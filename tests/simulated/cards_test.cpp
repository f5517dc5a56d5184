// The main job through `--device cuda`, on each simulated card, against the CPU.
#include "tests/simulated/simulated.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

// With a number of steps, every card takes the libraries' kernels and ours, in every precision.
// That is too long for each run of the tests.
const char* const kAskedSteps = std::getenv("DDPM_SIMULATED_STEPS");
const char* const kAskedJob = std::getenv("DDPM_SIMULATED_JOB");

struct CardSetting {
  std::string card, precision;
  std::string kernels;  // "fastest", "libraries" or "own"
  int ranks = 1;

  std::string variants() const {
    if (kernels == "fastest") return "";
    return kernels == "own" ? " --variant all=mma" : " --variant conv=plain --variant matmul=plain";
  }
};

class OnCard : public SimulatedTest, public ::testing::WithParamInterface<CardSetting> {
 protected:
  const ScopedVariable card{"DDPM_SIMULATED_CARD", GetParam().card};

  // Each step of `run` as the CPU takes it in fp32, from the checkpoint that `run` had before it.
  std::vector<Json> retaken_on_cpu(const std::string& run, int steps) const {
    std::filesystem::copy(folder / run, folder / "again", std::filesystem::copy_options::recursive);
    std::vector<Json> retaken(steps);
    for (int step = steps; step > 1; --step) {
      std::filesystem::remove(checkpoint("again", step));
      ddpm(
          fmt::format("train --resume --out again --steps {} --device cpu --precision fp32", step));
      retaken[step - 1] = metrics("again").at(step - 1);
      std::filesystem::remove(checkpoint("again", step));
    }
    retaken[0] = metrics("cpu").at(0);
    return retaken;
  }
};

double worst_error(const std::vector<Json>& actual, const std::vector<Json>& expected,
                   const std::string& figure) {
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double ratio =
        actual.at(i).at(figure).get<double>() / expected[i].at(figure).get<double>();
    worst = std::max(worst, std::abs(ratio - 1));
  }
  return worst;
}

TEST_P(OnCard, TheFastRecipeTrainsAsOnTheCpuResumesAndSamples) {
  const int steps = kAskedSteps ? std::stoi(kAskedSteps) : 2;
  const bool is_fp32 = GetParam().precision == "fp32";
  const std::string recipe = fmt::format(
      "train {} --recipe fast --warmup 0 --preview-every 0 --eval-every 0 ",
      kAskedJob ? kAskedJob : "--data /usr/share/datasets/fashion-mnist --model tiny --batch 4");
  const std::string variants = GetParam().variants();
  std::string launcher;
  if (GetParam().ranks > 1) {
#if defined(DDPM_MPIEXEC) && defined(DDPM_WITH_NCCL)
    launcher =
        "DDPM_SIMULATED_GPUS=2 DDPM_SIMULATED_PATIENCE=3600 " + mpi_launcher(GetParam().ranks);
#else
    GTEST_SKIP() << "a build without MPI or NCCL";
#endif
  }
  ddpm(recipe + "--steps 1 --device cpu --precision fp32 --out cpu");
  simulated(
      recipe + fmt::format("--steps {0} --save-every 1 --keep {0} --precision {1} --out whole{2}",
                           steps, GetParam().precision, variants),
      launcher);
  const std::vector<Json> actual = metrics("whole"), retaken = retaken_on_cpu("whole", steps);
  ASSERT_EQ(std::ssize(actual), steps);
  for (const auto& [figure, tolerance] : {std::pair{"loss", 0.02}, {"grad_norm", 0.1}}) {
    const double error = worst_error(actual, retaken, figure);
    fmt::print("{}: within {:.2g}% of the CPU's from the same weights\n", figure, 100 * error);
    EXPECT_LT(error, is_fp32 ? 1e-4 : tolerance) << figure;
  }

  // With no cache, only the checkpoint says which plans the run had.
  const std::vector<float> unbroken = state_at("whole", steps);
  for (int step = steps; step > steps / 2; --step) {
    ASSERT_TRUE(std::filesystem::remove(checkpoint("whole", step)));
  }
  ASSERT_GT(std::filesystem::remove_all(folder / "cache/plans"), 0U);
  simulated("train --resume --out whole" + variants, launcher);
  EXPECT_TRUE(state_at("whole", steps) == unbroken);

  const std::string sample = "sample --model whole --count 2 --steps 2 --out ";
  ddpm(sample + "cpu.npy --device cpu");
  simulated(sample + "card.npy --precision " + GetParam().precision + variants);
  EXPECT_LT(relative_error(images("card.npy"), images("cpu.npy")), is_fp32 ? 1e-4 : 0.05);
}

std::vector<CardSetting> card_settings() {
  // Trying our own kernels on every shape is slow on the simulator, so one card stands for all.
  if (!kAskedSteps) {
    return {{"h200", "bf16", "fastest"},
            {"a100", "bf16", "libraries", 2},
            {"rtx4090", "fp32", "libraries"},
            {"t4", "fp16", "libraries"}};
  }
  std::vector<CardSetting> all = {
      {"h200", "bf16", "libraries", 2}, {"h200", "bf16", "own", 2}, {"h200", "bf16", "fastest"}};
  for (const std::string card : {"h200", "a100", "rtx4090", "t4"}) {
    const std::string half = card == "t4" ? "fp16" : "bf16";
    all.insert(all.end(),
               {{card, half, "libraries"}, {card, half, "own"}, {card, "fp32", "fastest"}});
  }
  return all;
}

std::string setting_name(const ::testing::TestParamInfo<CardSetting>& setting) {
  const auto& [card, precision, kernels, ranks] = setting.param;
  return fmt::format("{}_{}_{}{}", card, precision, kernels, ranks > 1 ? "_two_ranks" : "");
}

INSTANTIATE_TEST_SUITE_P(, OnCard, ::testing::ValuesIn(card_settings()), setting_name);

class EachCard : public SimulatedTest, public ::testing::WithParamInterface<std::string> {
 protected:
  const ScopedVariable card{"DDPM_SIMULATED_CARD", GetParam()};
};

TEST_P(EachCard, WholeModelsMatchFloat64PyTorch) {
  int cases = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(DDPM_SOURCE_DIR "/tests/golden/cases")) {
    simulated(fmt::format(
        "sample --model '{0}/model' --init-noise '{0}/noise.npy' $(cat '{0}/flags.txt') "
        "--precision fp32 --out x.npy",
        entry.path().string()));
    EXPECT_LT(
        relative_error(images("x.npy"), read_npy_images(entry.path() / "expected.npy").values),
        1e-4)
        << entry;
    ++cases;
  }
  EXPECT_EQ(cases, 6);
}

TEST_P(EachCard, TwoRanksMatchOne) {
#if defined(DDPM_MPIEXEC) && defined(DDPM_WITH_NCCL)
  const std::string flags =
      kMicroRun + std::string(" --steps 4 --conditional --precision fp32 --out ");
  simulated(flags + "one");
  simulated(flags + "two", "DDPM_SIMULATED_GPUS=2 " + mpi_launcher(2));
  EXPECT_LT(relative_error(losses("two"), losses("one")), 1e-5);
  EXPECT_LT(relative_error(state_at("two", 4, "adam_m"), state_at("one", 4, "adam_m")), 1e-4);
#else
  GTEST_SKIP() << "a build without MPI or NCCL";
#endif
}

INSTANTIATE_TEST_SUITE_P(, EachCard, ::testing::Values("h200", "a100", "rtx4090", "t4"),
                         [](const auto& each) { return each.param; });

#if defined(DDPM_MPIEXEC) && defined(DDPM_WITH_NCCL)
TEST_F(SimulatedTest, TwoRanksRepeatTheirBitsUnlessTheUserAsksForNvls) {
  const auto state_of = [&](const std::string& run, const std::string& variables) {
    simulated(kMicroRun + std::string(" --steps 2 --precision fp32 --out ") + run,
              variables + " DDPM_SIMULATED_GPUS=2 " + mpi_launcher(2));
    return state_at(run, 2, "adam_m");
  };
  const std::vector<float> first = state_of("first", "");
  EXPECT_TRUE(state_of("second", "") == first);
  EXPECT_FALSE(state_of("switched", "NCCL_NVLS_ENABLE=1") == first);
}
#endif

TEST_F(SimulatedTest, StreamedDataGivesTheSameBits) {
  const std::string flags = kMicroRun + std::string(" --steps 12 --out ");
  simulated(flags + "resident");
  simulated(flags + "streamed --stream");
  EXPECT_TRUE(state_at("streamed", 12) == state_at("resident", 12));
}

TEST_F(SimulatedTest, Fp16IsTheDefaultOnlyForNewRunsOnACardWithoutBf16) {
  const ScopedVariable card("DDPM_SIMULATED_CARD", "t4");
  const auto says = [&](const std::string& arguments) { return try_simulated(arguments).err; };
  EXPECT_THAT(says(kMicroRun + std::string(" --steps 1 --out new")), HasSubstr(", fp16"));
  EXPECT_THAT(says("train --resume --steps 2 --out new"), HasSubstr(", fp16"));
  EXPECT_THAT(says("sample --model new --steps 1 --count 1 --out x.npy"), HasSubstr(", fp32"));
  train("--steps 1 --device cpu --precision fp32 --out stored");
  EXPECT_THAT(says("train --resume --steps 2 --out stored"), HasSubstr(", fp32"));
}

TEST_F(SimulatedTest, OurOwnKernelsTrainAsTheLibrariesDoAndResume) {
  const std::string flags = kMicroRun + std::string(" --steps 2 --save-every 1 --variant all=");
  simulated(flags + "plain --out libraries");
  simulated(flags + "mma --out own");
  EXPECT_LT(relative_error(losses("own"), losses("libraries")), 2e-3);
  EXPECT_LT(relative_error(state_at("own", 2, "adam_m"), state_at("libraries", 2, "adam_m")), 2e-2);
  const std::vector<float> unbroken = state_at("own", 2);
  ASSERT_TRUE(std::filesystem::remove(checkpoint("own", 2)));
  ASSERT_GT(std::filesystem::remove_all(folder / "cache/plans"), 0U);
  simulated("train --resume --out own --variant all=mma");
  EXPECT_TRUE(state_at("own", 2) == unbroken);
}

TEST_F(SimulatedTest, BenchKernelsGivesCountsInPlaceOfTimes) {
  std::set<std::string> rows;
  const Json result = simulated(
      "bench kernels --model micro.json --batch 2 --kernel conv_forward --kernel attention");
  for (const Json& row : result.at("kernels")) {
    rows.insert(row.at("kernel").get<std::string>() + "/" + row.at("variant").get<std::string>());
    EXPECT_TRUE(row.at("ok")) << row;
    EXPECT_FALSE(row.contains("ms"));
    if (row.at("variant") == "mma") {
      EXPECT_GT(row.at("sectors_per_request"), 0);
    }
  }
  EXPECT_THAT(rows, ::testing::ElementsAre("attention/mma", "attention/plain", "conv_forward/cudnn",
                                           "conv_forward/mma", "conv_forward/patches"));
}

TEST_F(SimulatedTest, TheExampleOfAnOutsideVariantIsCheckedAndRunsInTheStep) {
  const Finished run = shell(built("custom_convolution") + " tiny 4 1");
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, ::testing::ContainsRegex("direct +right.*with direct"));
}

TEST_F(SimulatedTest, TheTransformerTakesTheCpusSteps) {
  ASSERT_EQ(shell("CUDA_VISIBLE_DEVICES= '" DDPM_EXAMPLES_DIR "/transformer' data cpu 3").status,
            0);
  const Finished run = shell(built("transformer") + " data card 3");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_LT(relative_error(losses("card"), losses("cpu")), 0.01);
  const double error = relative_error(state_at("card", 3, "adam_m"), state_at("cpu", 3, "adam_m"));
  EXPECT_LT(error, 0.02);
  EXPECT_GT(error, 1e-4) << "it did not run in bf16, so not on the card";
}

TEST_F(SimulatedTest, ALatentTransformersStepAndDecodingFollowTheCpus) {
  const std::string pipeline = golden_path("latent/dit");
  const std::string step = fmt::format(
      "train --data data --model dit-tiny --autoencoder '{}' --size 8 --conditional --batch 2 "
      "--steps 2 --warmup 0 --preview-every 0 --eval-every 0 --out ",
      pipeline);
  put_data("data", 8);
  ddpm(step + "cpu --device cpu --precision fp32");
  simulated(step + "card");
  EXPECT_LT(relative_error(losses("card"), losses("cpu")), 0.02);
  EXPECT_LT(relative_error(state_at("card", 2, "adam_m"), state_at("cpu", 2, "adam_m")), 0.1);

  simulated(
      fmt::format("sample --model '{0}' --steps 4 --init-noise '{0}/noise-4.npy' --label 1 "
                  "--guidance 2 --precision fp32 --out x.npy",
                  pipeline));
  EXPECT_LT(relative_error(images("x.npy"), read_npy_images(pipeline + "/pictures-4.npy").values),
            1e-4);
}

TEST_F(SimulatedTest, ConditionsAndUnitsFollowTheCpus) {
  const auto noise = [](const char* shape, size_t count, unsigned seed) {
    return npy_file("<f4", shape, packed<float>(random_values(count, seed)));
  };
  write_file(folder / "to.npz", zip_file({{"images.npy", noise("(8, 2, 8, 8)", 1024, 1)},
                                          {"wind.npy", noise("(8,)", 8, 2)}}));
  write_file(folder / "from.npy", noise("(8, 5, 8, 8)", 2560, 3));
  const std::string run =
      "train --data to.npz --condition from.npy --condition-columns wind --data-range standard "
      "--flip "
      "--model micro.json --channels 2 --batch 4 --steps 2 --warmup 0 --preview-every 0 "
      "--eval-every 0 --out ";
  ddpm(run + "cpu --device cpu --precision fp32");
  simulated(run + "card");
  simulated(run + "streamed --stream");
  EXPECT_LT(relative_error(losses("card"), losses("cpu")), 0.02);
  EXPECT_EQ(losses("streamed"), losses("card"));
  const std::string sampling =
      "sample --model cpu --condition from.npy --condition-values wind=0.5 --guidance 2 --count 2 "
      "--steps 2 --precision fp32 --out ";
  ddpm(sampling + "cpu.npy --device cpu");
  simulated(sampling + "card.npy");
  EXPECT_LT(relative_error(images("card.npy"), images("cpu.npy")), 1e-4);
}

TEST_F(SimulatedTest, ProfileGivesTheSimulatorsCounts) {
  const Json result =
      simulated("bench train --model micro.json --batch 2 --steps 1 --runs 1 --profile");
  const auto adam = std::ranges::find(result.at("profile"), "adam_ema", [](const Json& row) {
    return row.at("kernel").get<std::string>();
  });
  ASSERT_NE(adam, result.at("profile").end());
  // It reads and writes whole arrays in order, so its sectors hold little but the bytes it needs.
  const double moved = 32 * adam->at("counters").at("global_sectors").get<double>();
  EXPECT_GE(moved, adam->at("bytes"));
  EXPECT_LT(moved, 2.2 * adam->at("bytes").get<double>());
}

}  // namespace
}  // namespace ddpm::test
