// ddpm bench, help, and the examples. Nothing here asserts a time.
#include <set>

#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

using Bench = ProgramTest;

// Lower these when the step improves. A rise needs a reason, and a timing on a GPU.
TEST_F(Bench, TheCifar10StepDoesNotGrow) {
  const Json step = ddpm("bench train --model cifar10 --batch 128 --plan");
  EXPECT_EQ(step.at("parameters"), 35'746'307);
  EXPECT_LE(step.at("launches"), 645);
  EXPECT_LE(step.at("flops"), 4.44e12);
  EXPECT_LE(step.at("bytes_moved"), 18.9e9);
  EXPECT_LE(step.at("arena_bytes"), 2.21e9);
}

// PyTorch counts 12.44 GFLOP for an image. The CPU does not fold the upsampling, so it does them
// all.
TEST_F(Bench, FlopsAreThoseThatPyTorchCounts) {
  EXPECT_NEAR(ddpm("bench sample --model cifar10 --batch 1 --plan --device cpu").at("flops"),
              12.44e9, 0.01e9);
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

class Examples : public ProgramTest {
 protected:
  std::string printed_by(const std::string& name) const {
    return shell("'" + located(DDPM_EXAMPLES_DIR "/" + name) + "'").out;
  }
};

TEST_F(Examples, GradientsPrintsTheDerivative) {
  EXPECT_THAT(printed_by("gradients"), HasSubstr("{-4, -6}"));
}

TEST_F(Examples, TheCustomOpsGradientIsTheSigmoid) {
  EXPECT_THAT(printed_by("custom_op"), HasSubstr("{0.119203, 0.5, 0.880797}"));
}

// Points spread evenly over the square lie about 0.2 from the spiral.
TEST_F(Examples, ThePointsLieOnTheSpiral) {
  const std::string printed = printed_by("points");
  EXPECT_LT(std::stod(printed.substr(printed.rfind(' '))), 0.03);
}

}  // namespace
}  // namespace ddpm::test
