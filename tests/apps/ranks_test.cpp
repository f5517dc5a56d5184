// The program as several processes, on the CPU: NCCL takes only one rank for each GPU.
#include "tests/apps/program.h"
#include "tests/support/launcher.h"

namespace ddpm::test {
namespace {

using Ranks = ProgramTest;

#ifdef DDPM_MPIEXEC
TEST_F(Ranks, GiveOneRanksResultAndResumeOnAnotherNumber) {
  const std::string flags = "--device cpu --precision fp32 --conditional --eval-every 6 ";
  const double held_out = train(flags + "--steps 6 --out one").at("held_out_loss");
  train(flags + "--steps 3 --out several", mpi_launcher(2));
  const Json resumed =
      ddpm("train --out several --resume --device cpu --steps 6 --no-stream", mpi_launcher(3));
  EXPECT_LT(relative_error(losses("several"), losses("one")), 1e-5);
  EXPECT_LT(relative_error(state_at("several", 6, "adam_m"), state_at("one", 6, "adam_m")), 1e-4);
  EXPECT_NEAR(resumed.at("held_out_loss"), held_out, 1e-5);
}

TEST_F(Ranks, SplitSamplingAndScoringWithTheSameOutput) {
  train("--device cpu --steps 2 --timesteps 50 --schedule cosine --out run");
  const std::string sample = "sample --model run --device cpu --steps 3 --count 7 --batch 2 --out ";
  ddpm(sample + "one.npy");
  ddpm(sample + "three.npy", mpi_launcher(3));
  EXPECT_LT(relative_error(images("three.npy"), images("one.npy")), 1e-6);
  const std::string score = "eval --model run --device cpu --data data --metric bpd --count 3";
  EXPECT_NEAR(ddpm(score, mpi_launcher(2)).at("bpd"), ddpm(score).at("bpd"), 1e-6);
}

TEST_F(Ranks, RefuseABatchThatTheyCannotShare) {
  const Finished run =
      shell(mpi_launcher(3) + " \"$DDPM\" train --device cpu --data data --batch 8 --out run");
  EXPECT_NE(run.status, 0);
  EXPECT_THAT(run.err, HasSubstr("multiple of 3"));
}

TEST_F(Ranks, StopTogetherWhenTheGradientIsNotFinite) {
  const Finished run = shell(
      fmt::format("{} \"$DDPM\" {} --device cpu --lr 1e30 --out run", mpi_launcher(2), kMicroRun));
  EXPECT_NE(run.status, 0);
  EXPECT_THAT(run.err, HasSubstr("from step 2 to step 11"));
}

TEST_F(Ranks, ASignalToOneSavesAndTheDeathOfOneEndsTheJob) {
  for (const std::string signal : {"TERM", "KILL"}) {
    const Finished run =
        shell(fmt::format("{0} sh -c 'echo $$ > pid.${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; exec "
                          "\"$DDPM\" {1} --device cpu --steps 1000000 --save-every 50 --out {2}' & "
                          "while [ ! -e {2}/model/model_index.json ] && kill -0 $!; do sleep 0.02; "
                          "done; kill -{2} $(cat pid.1); wait $!",
                          mpi_launcher(2), kMicroRun, signal));
    if (signal == "TERM") {
      EXPECT_TRUE(
          std::filesystem::exists(checkpoint(signal, static_cast<int>(losses(signal).size()))));
    } else {
      EXPECT_NE(run.status, 0);
    }
    EXPECT_GT(ddpm("train --resume --device cpu --max-minutes 0 --out " + signal).at("step"), 50);
  }
}

// With the flags of docs/scaling.md. mpirun would wait that long before it passed the signal on.
TEST_F(Ranks, ASignalToOpenMpiSavesWithoutThatWait) {
  if (shell("'" DDPM_MPIEXEC "' --version").out.find("Open") == std::string::npos) GTEST_SKIP();
  const Finished run = shell(fmt::format(
      "export TMPDIR=$PWD OMPI_MCA_btl_vader_backing_directory=$PWD; "  // a killed mpirun leaves
                                                                        // files
      "{} --bind-to none --mca odls_base_sigkill_timeout 100 sh -c 'echo $$ >> ranks; exec "
      "\"$DDPM\" {} --device cpu --steps 1000000 --save-every 0 --out run' & "
      "while [ ! -s run/metrics.jsonl ] && kill -0 $!; do sleep 0.02; done; kill $!; "
      "timeout 90 sh -c 'until [ -e run/model/model_index.json ]; do sleep 0.02; done'; saved=$?; "
      "kill -9 $(cat ranks) $!; exit $saved",
      mpi_launcher(2), kMicroRun));
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_FALSE(names_under(folder / "run/checkpoints").empty());
}

TEST_F(Ranks, SaveTogetherWhenOneLosesItsData) {
  const Finished run = shell(fmt::format(
      "{} sh -c 'DDPM_CACHE_DIR=cache${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} exec \"$DDPM\" {} "
      "--device cpu --steps 1000000 --save-every 0 --out run' & "
      "while [ ! -s run/metrics.jsonl ] && kill -0 $!; do sleep 0.02; done; "
      "rm -r data; truncate -s 4096 cache1/data/*.images; wait $!",
      mpi_launcher(2), kMicroRun));
  EXPECT_THAT(run.err, ::testing::ContainsRegex("ddpm: .*on rank 1"));
  EXPECT_TRUE(std::filesystem::exists(checkpoint("run", static_cast<int>(losses("run").size()))));
}
#elif !defined(DDPM_WITH_MPI)
TEST_F(Ranks, ABuildWithoutMpiRefusesToBeOneOfSeveral) {
  const ScopedVariable ranks("OMPI_COMM_WORLD_SIZE", "2");
  expect_refusal("train --data data --out run", "no MPI");
}
#endif

}  // namespace
}  // namespace ddpm::test
