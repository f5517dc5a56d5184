// The programs of apps/examples.
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

class Examples : public ProgramTest {
 protected:
  std::string printed_by(const std::string& name) const {
    return shell("'" + located(DDPM_EXAMPLES_DIR "/" + name) + "'").out;
  }

  void run_transformer(const std::string& arguments, const std::string& launcher = "") const {
    // On the CPU: NCCL takes only one rank for each GPU.
    const Finished run = shell(fmt::format("CUDA_VISIBLE_DEVICES= {} '{}' data {}", launcher,
                                           located(DDPM_EXAMPLES_DIR "/transformer"), arguments));
    ASSERT_EQ(run.status, 0) << run.err;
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

TEST_F(Examples, TheTransformerLearnsResumesToTheSameBitsAndDraws) {
  run_transformer("whole 100");
  run_transformer("parts 33");
  run_transformer("parts 100");
  EXPECT_TRUE(state_at("parts", 100) == state_at("whole", 100));
  EXPECT_EQ(read_file(folder / "parts/samples.png"), read_file(folder / "whole/samples.png"));
  EXPECT_LT(metrics("whole").back().at("held_out_loss"), losses("whole")[0] / 2);
}

#ifdef DDPM_MPIEXEC
TEST_F(Examples, TheTransformerOnTwoRanksGivesOneRanksResult) {
  run_transformer("one 6");
  run_transformer("two 6", mpi_launcher(2));
  EXPECT_LT(relative_error(losses("two"), losses("one")), 1e-5);
  EXPECT_LT(relative_error(state_at("two", 6, "adam_m"), state_at("one", 6, "adam_m")), 1e-4);
}
#endif

TEST_F(Examples, TheProgramAndTheTransformerLeaveEachOthersRunsAlone) {
  run_transformer("own 1");
  expect_refusal("train --out own --resume", "started by another program");
  expect_refusal("sample --model own --out x.png", "ExampleTransformer");
  train("--steps 1 --out unet");
  EXPECT_THAT(shell("'" + located(DDPM_EXAMPLES_DIR "/transformer") + "' data unet 2").err,
              HasSubstr("resuming cannot change"));
}

}  // namespace
}  // namespace ddpm::test
