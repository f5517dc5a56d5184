// ddpm bench, and help. Nothing here asserts a time.
#include <set>

#include "tests/apps/program.h"

#include "kernels/cpu/host_limits.h"

namespace ddpm::test {
namespace {

using Bench = ProgramTest;

// Lower these when the step improves. A rise needs a reason, and a timing on a GPU.
TEST_F(Bench, TheCifar10StepDoesNotGrow) {
  const Json step = ddpm("bench train --model cifar10 --batch 128 --plan");
  EXPECT_EQ(step.at("parameters"), 35'746'307);
  EXPECT_LE(step.at("launches"), 440);
  EXPECT_LE(step.at("flops"), 4.35e12);
  EXPECT_LE(step.at("bytes_moved"), 18.0e9);
  EXPECT_LE(step.at("arena_bytes"), 2.21e9);
  const Json sampling = ddpm("bench sample --model cifar10 --batch 256 --plan");
  EXPECT_LE(sampling.at("launches"), 150);
  EXPECT_LE(sampling.at("bytes_moved"), 11.0e9);
}

TEST_F(Bench, TheFastRecipeAddsMuonInFewLaunches) {
  const std::string plan = "bench train --model cifar10 --batch 128 --plan";
  const Json paper = ddpm(plan), fast = ddpm(plan + " --recipe fast --list");
  EXPECT_THAT(fast.at("listing"), HasSubstr("muon_momentum"));
  EXPECT_LE(fast.at("launches").get<int>() - paper.at("launches").get<int>(), 90);
  EXPECT_GT(
      ddpm("bench train --model micro.json --batch 2 --recipe fast --steps 1 --runs 1").at("ms"),
      0);
  expect_refusal(plan + " --recipe quick", "--recipe");
  expect_refusal("bench sample --plan --recipe fast", "--recipe");
}

TEST_F(Bench, TheFloorAddsUpEachLaunchsLongerLimit) {
  const Json plan = ddpm("bench sample --model cifar10 --batch 256 --plan --list");
  std::istringstream listing(plan.at("listing").get<std::string>());
  double floor = 0, gigaflops = 0, megabytes = 0;
  for (std::string line, word; std::getline(listing, line);) {
    if (std::istringstream(line) >> word >> word >> word >> gigaflops >> megabytes) {
      floor += std::max(gigaflops / 790, megabytes / 4200);
    }
  }
  EXPECT_NEAR(plan.at("floor_ms"), floor, 1e-3);
  EXPECT_GT(floor, 1);
  EXPECT_FALSE(ddpm("bench sample --model tiny --plan --device cpu").contains("floor_ms"));
}

// PyTorch counts 12.44 GFLOP for an image. The CPU does not fold the upsampling, so it does them
// all.
TEST_F(Bench, FlopsAreThoseThatPyTorchCountsLessTheMergedProjections) {
  // Two of 256 × 256 in each attention layer: five layers of 256 tokens, and one of 16.
  const double merged = 2 * 2.0 * 256 * 256 * (5 * 256 + 16);
  EXPECT_NEAR(ddpm("bench sample --model cifar10 --batch 1 --plan --device cpu").at("flops"),
              12.44e9 - merged, 0.01e9);
}

TEST_F(Bench, ASamplerPacksFewerWeightsWhenMemoryIsShort) {
  const auto planned = [&](const std::string& limit) -> double {
    return ddpm("bench sample --model cifar10 --batch 16 --plan --device cpu --threads 1", limit)
        .at("total_bytes");
  };
  EXPECT_LT(planned("ulimit -d 1000000;"), 350e6);  // with every layer packed, it is twice that
  if (cpu::available_memory() > size_t{4} << 30) {
    EXPECT_GT(planned(""), 550e6);
  }
}

TEST_F(Bench, TheProfileAndTheListingCoverEveryLaunch) {
  for (const std::string workload : {"train", "sample"}) {
    const Json result = ddpm("bench " + workload +
                             " --model micro.json --batch 2 --runs 2 --steps 2 --profile --list");
    for (const char* key : {"ms", "first_step_s", "gib", "tflops"})
      EXPECT_GT(result.at(key), 0) << key;
    int launches = 0;
    for (const Json& kernel : result.at("profile")) launches += kernel.at("launches").get<int>();
    EXPECT_EQ(launches, result.at("launches"));
    EXPECT_EQ(std::ranges::count(result.at("listing").get<std::string>(), '\n'), launches + 1);
  }
}

TEST_F(Bench, AVariantCanBeChosen) {
  const std::string plan = "bench train --model tiny --plan --list";
  EXPECT_THAT(ddpm(plan).at("listing"), HasSubstr("group_norm/tiled"));
  EXPECT_THAT(ddpm(plan + " --variant group_norm=plain").at("listing"),
              HasSubstr("group_norm/plain"));
  expect_refusal(plan + " --variant group_norm=magic", "magic");
}

TEST_F(Bench, MmaServesEveryConvolutionOfEveryPreset) {
  for (const std::string model : {"tiny", "small", "cifar10", "celebahq256"}) {
    const std::string plan = "bench train --plan --list --batch 16 --model " + model;
    EXPECT_THAT(ddpm(plan).at("listing"), HasSubstr("conv_forward/cudnn"));
    EXPECT_THAT(ddpm(plan + " --variant conv=mma").at("listing"),
                ::testing::Not(HasSubstr("cudnn")));
  }
}

TEST_F(Bench, EveryCommandTakesAVariantAndRefusesOneThatServesNothing) {
  train("--steps 1 --device cpu --out run --variant conv=im2col");
  for (const std::string& command :
       {kMicroRun + std::string(" --steps 1 --out other"),
        std::string("sample --model run --steps 1 --count 1 --out x.npy"),
        std::string("eval --model run --data data --split train --count 2 --batch 2"),
        std::string("check --model micro.json --batch 1 --precision fp32"),
        std::string("bench train --model micro.json --batch 1 --steps 1")}) {
    const std::string request = command + " --device cpu --variant ";
    expect_refusal(request + "convolution=plain", "no launch here is named convolution");
    expect_refusal(request + "matmul=mma", "parts, plain");
    expect_refusal(request + "matmul", "KERNEL=VARIANT");
    ddpm(request + "all=plain --variant attention=direct");
  }
  expect_refusal("bench train --plan --precision fp32 --variant attention=mma", "Use plain");
}

TEST_F(Bench, KernelsAreFilteredSortedCheckedAndSetBesideTheLibrary) {
  const std::string bench = "bench kernels --model micro.json --batch 2 --large 1 --device cpu ";
  const Json rows = ddpm(bench + "--kernel conv --shape 2x8x8").at("kernels");
  ASSERT_GT(rows.size(), 10U);
  double share = 1;
  for (const Json& row : rows) {
    EXPECT_THAT(row.at("shape"), ::testing::ContainsRegex("^conv .*2x8x8"));
    EXPECT_LE(row.at("share_of_step"), share);
    share = row.at("share_of_step");
    EXPECT_LT(row.at("error"), 1e-4);
    EXPECT_GT(row.at("share_of_floor"), 0);
    EXPECT_EQ(row.at("ratio_to_library") == 1, row.at("variant") == "im2col") << row;
  }
  expect_refusal(bench + "--kernel magic", "no launch has");
}

TEST_F(Bench, EveryMemoryBoundKernelIsTimedBesideItsPlainVersion) {
  std::set<std::string> timed;
  for (const Json& row :
       ddpm("bench kernels --model micro.json --batch 2 --large 1").value("kernels", Json())) {
    EXPECT_GT(row.at("share_of_copy"), 0);
    if (row.at("inputs") == "large")
      timed.insert(row.at("kernel").get<std::string>() + "/" +
                   row.at("variant").get<std::string>());
  }
  EXPECT_THAT(timed, ::testing::IsSupersetOf(
                         {"noise_add/packed", "noise_add/plain", "eps_mse/packed", "eps_mse/plain",
                          "reverse_step/packed", "reverse_step/plain", "group_norm/tiled",
                          "group_norm/plain", "group_norm_backward/tiled",
                          "group_norm_backward/plain", "adam_ema/packed", "adam_ema/plain"}));
}

using Help = ProgramTest;

TEST_F(Help, EveryCommandHasAnExample) {
  for (const std::string command : {"", "train", "sample", "eval", "data", "bench", "check"}) {
    const Finished run = shell("\"$DDPM\" " + command + " --help");
    EXPECT_EQ(run.status, 0);
    EXPECT_THAT(run.out, HasSubstr("Example:\n  ddpm " + command));
  }
  EXPECT_THAT(shell("\"$DDPM\" --version").out, HasSubstr("DDPM_CUDA="));
  expect_refusal("", "train, sample");
}

}  // namespace
}  // namespace ddpm::test
