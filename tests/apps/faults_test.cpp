// Runs that are killed, run out of disk, diverge, or find their folder in a bad state.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

class Faults : public ProgramTest {
 protected:
  // Starts an endless run, waits for its first model, and then runs `then`. $! is the trainer.
  Finished while_training(const std::string& then, const std::string& flags = "",
                          const std::string& launcher = "") const {
    return shell(fmt::format(
        "{} \"$DDPM\" {} --steps 100000 --save-every 2 --threads 1 --out run {} & "
        "while [ ! -e run/model/model_index.json ] && kill -0 $!; do sleep 0.02; done; {}",
        launcher, kMicroRun, flags, then));
  }
};

TEST_F(Faults, SignalsSaveTheStepReached) {
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGALRM}) {
    fs::remove_all(folder / "run");
    EXPECT_EQ(
        while_training(fmt::format("kill -{} $!; wait $!", number), "--preview-every 99999").status,
        128 + number);
    EXPECT_TRUE(fs::exists(checkpoint("run", static_cast<int>(losses("run").size()))));
    EXPECT_EQ(names_under(folder / "run/previews").size(), 1U);
  }
}

TEST_F(Faults, ARunningTrainerKeepsOthersOutButCanBeSampled) {
  const Finished run = while_training(
      "\"$DDPM\" train --out run --resume; echo second $?; for i in 1 2 3 4 5 6 7 8; do "
      "\"$DDPM\" sample --model run --steps 1 --count 1 --threads 1 --out x.npy || echo torn; "
      "done; "
      "kill -9 $!; wait $!; \"$DDPM\" train --out run --resume --max-minutes 0; echo third $?");
  EXPECT_EQ(run.out, "second 1\nthird 0\n") << run.err;
  EXPECT_THAT(run.err, HasSubstr("another process"));
}

TEST_F(Faults, AUsedFolderIsLeftAlone) {
  train("--steps 1 --out run");
  expect_refusal("train --data data --out run", "--resume");
  write_file(folder / "mine/notes.txt", "mine");
  expect_refusal("train --data data --out mine --resume", "not empty");
  EXPECT_THAT(names_under(folder / "mine"), ::testing::ElementsAre("notes.txt"));
  expect_refusal("train --out nothing --resume", "no run to resume");
}

TEST_F(Faults, ADamagedCheckpointIsCaughtAndTheOlderOneNamed) {
  train("--steps 4 --save-every 2 --out run");
  const std::string whole = read_file(checkpoint("run", 4));
  std::vector<std::string> damaged = {"", whole.substr(0, 100), whole.substr(0, whole.size() - 1)};
  std::mt19937 generator(1);
  const size_t header =
      8 + same_bits<uint64_t>(*reinterpret_cast<const std::array<char, 8>*>(whole.data()));
  for (int i = 0; i < 30; ++i) {
    damaged.push_back(whole);
    damaged.back()[generator() % (i % 2 == 0 ? header : whole.size())] ^=
        static_cast<char>(1 << i % 8);
  }
  for (const std::string& bytes : damaged) {
    write_file(checkpoint("run", 4), bytes);
    expect_refusal("train --out run --resume --steps 6", "step-00000002");
  }
  fs::remove(checkpoint("run", 4));
  ddpm("train --out run --resume --steps 4");
  EXPECT_EQ(losses("run").size(), 4U);
}

TEST_F(Faults, ResumingWithOtherDataOrAnotherModelIsRefused) {
  train("--steps 2 --out run");
  put_data("fewer", 60);
  put_data("other", 120, 1);
  expect_refusal("train --out run --resume --data fewer", "60 training images");
  expect_refusal("train --out run --resume --data other", "pixels");
  expect_refusal("train --out run --resume --model tiny", "model");
  expect_refusal("train --out run --resume --predict v", "predict");
  expect_refusal("train --out run --resume --steps 1", "already taken 2");
  fs::rename(folder / "data", folder / "moved");
  EXPECT_EQ(ddpm("train --out run --resume --data moved --steps 3").at("step"), 3);
}

TEST_F(Faults, ADivergingRunStopsAndKeepsItsLastGoodCheckpoint) {
  train("--steps 2 --out run");
  const std::vector<float> good = state_at("run", 2);
  expect_refusal("train --out run --resume --steps 100 --lr 1e30", "from step 4 to step 13");
  EXPECT_EQ(state_at("run", 2), good);
  EXPECT_EQ(names_under(folder / "run/checkpoints").size(), 1U);
  EXPECT_EQ(ddpm("train --out run --resume --steps 5").at("step"), 5);
  EXPECT_EQ(losses("run").size(), 5U);
  expect_refusal(fmt::format("{} --optimizer muon --muon-lr 1e30 --out muon", kMicroRun),
                 "lower --muon-lr");
}

TEST_F(Faults, WeightsThatHaveDivergedNeverReplaceGoodOnes) {
  train("--steps 4 --keep 1 --out run");
  const Path weights = folder / "run/model/unet/diffusion_pytorch_model.safetensors";
  const std::string good = read_file(weights);
  for (const char* flags : {"--steps 5", "--steps 9", "--steps 50 --save-every 1"}) {
    expect_refusal(fmt::format("train --out run --resume --lr 1e4 --warmup 0 {}", flags),
                   "diverged");
    EXPECT_THAT(names_under(folder / "run/checkpoints"),
                ::testing::ElementsAre("step-00000004.safetensors"));
    EXPECT_TRUE(read_file(weights) == good);
    EXPECT_THAT(read_file(folder / "run/options.toml"),
                ::testing::Not(::testing::HasSubstr("lr = 10000")));
  }
}

TEST_F(Faults, WhatIsRemovedFromARunningRunIsMadeAgain) {
  for (const char* gone :
       {"run/previews run/metrics.jsonl run/events*", "run/checkpoints run/model", "run"}) {
    fs::remove_all(folder / "run");
    const Finished run = while_training(
        fmt::format("kill -STOP $!; rm -r {}; kill -CONT $!; sleep 0.3; kill $!; wait $!", gone),
        "--preview-every 4");
    ASSERT_EQ(run.status, 128 + SIGTERM) << gone << run.err;
    const int step = static_cast<int>(losses("run").size());  // from step 1, with no gap
    EXPECT_EQ(ddpm(fmt::format("train --out run --resume --steps {}", step + 1)).at("step"),
              step + 1);
    EXPECT_TRUE(fs::exists(checkpoint("run", step))) << gone;
  }
}

TEST_F(Faults, LogsThatCannotBeWrittenCostNoSave) {
  train("--steps 1 --out run");
  const Finished run = shell(
      "rm -r run/previews run/metrics.jsonl run/events*; touch run/previews; mkdir "
      "run/metrics.jsonl "
      "run/events.out.tfevents.0.ddpm; \"$DDPM\" train --out run --resume --steps 4 "
      "--preview-every 1");
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, HasSubstr("warning: cannot write run/metrics.jsonl"));
  EXPECT_TRUE(fs::exists(checkpoint("run", 4)));
}

TEST_F(Faults, AClosedTerminalSavesUnlessItIsIgnored) {
  EXPECT_EQ(while_training("kill -HUP $!; wait $!", "", "env --default-signal=HUP").status,
            128 + SIGHUP);
  EXPECT_TRUE(fs::exists(checkpoint("run", static_cast<int>(losses("run").size()))));
  fs::remove_all(folder / "run");
  EXPECT_EQ(while_training("kill -HUP $!; sleep 1; kill $!; wait $!", "", "nohup").status,
            128 + SIGTERM);
}

// Scoring at this size takes far longer than the second that it is given.
TEST_F(Faults, ASignalCutsScoringShortAndTheRunIsSaved) {
  const Finished run = shell(
      "\"$DDPM\" train --data data --size 96 --batch 1 --eval-every 1 --device cpu --threads 1 "
      "--out run & "
      "while [ ! -e run/metrics.jsonl ] && kill -0 $!; do sleep 0.02; done; sleep 1; kill -INT $!; "
      "wait $!");
  EXPECT_EQ(run.status, 128 + SIGINT) << run.err;
  EXPECT_FALSE(metrics("run").at(0).contains("held_out_loss"));
  EXPECT_TRUE(fs::exists(checkpoint("run", 1)));
}

// The signal follows the held-out loss, which comes just before the distance.
TEST_F(Faults, AResumeTakesTheDistanceThatASignalCutShort) {
  const std::string flags =
      fmt::format("--steps 2 --eval-every 2 --fd-every 2 --fd-count 200 --features '{}' --out ",
                  golden_path("dinov2").string());
  const Finished run =
      shell(fmt::format("\"$DDPM\" {} {} run 2> said & until grep -qs 'step 2' said || ! kill -0 "
                        "$!; do sleep 0.01; done; "
                        "kill $!; wait $!",
                        kMicroRun, flags));
  EXPECT_EQ(run.status, 128 + SIGTERM);
  EXPECT_FALSE(fs::exists(folder / "run/best"));
  EXPECT_EQ(ddpm("train --out run --resume").at("fd"), train(flags + "unbroken").at("fd"));
  EXPECT_EQ(metrics("run"), metrics("unbroken"));
  EXPECT_EQ(read_file(folder / "run/best/score.json"),
            read_file(folder / "unbroken/best/score.json"));
}

TEST_F(Faults, ClosedStreamsChangeNoFile) {
  train("--steps 3 --out open");
  EXPECT_EQ(
      shell(fmt::format("\"$DDPM\" {} --steps 3 --out closed <&- >&- 2>&-", kMicroRun)).status, 0);
  EXPECT_EQ(read_file(folder / "closed/metrics.jsonl"), read_file(folder / "open/metrics.jsonl"));
  const std::string draw = "\"$DDPM\" sample --model open --steps 2 --count 70 --out ";
  EXPECT_EQ(shell(draw + "a.npy && " + draw + "b.npy 2>&- && cmp a.npy b.npy").status, 0);
}

TEST_F(Faults, ACacheThatIsCutShortEndsARunOnlyIfTheDataIsGoneTooAndThenItSaves) {
  const std::string cut = "truncate -s 4096 cache/data/*.images; ",
                    flags = "--stream --save-every 50";
  const Finished run = while_training(cut + "sleep 0.5; kill $!; wait $!", flags);
  EXPECT_EQ(run.status, 128 + SIGTERM) << run.err;
  for (const char* made : {"run", "cache"}) fs::remove_all(folder / made);
  EXPECT_EQ(while_training("rm -r data; " + cut + "wait $!", flags).status, 1);
  EXPECT_TRUE(fs::exists(checkpoint("run", static_cast<int>(losses("run").size()))));
}

#ifndef __SANITIZE_ADDRESS__  // it maps terabytes
TEST_F(Faults, UnderALimitOnMemoryItWorksOrSaysWhatItNeeds) {
  int worked = 0, refused = 0;
  for (const int mebibytes : {200, 350, 500, 650, 800, 20'000}) {
    const Finished run =
        shell(fmt::format("ulimit -d {0}000; OMP_NUM_THREADS=2 timeout -s KILL 100 \"$DDPM\" {1} "
                          "--device cpu --steps 2 --out run{0}",
                          mebibytes, kMicroRun));
    ++(run.status == 0 ? worked : refused);
    if (run.status == 0) continue;
    EXPECT_EQ(run.status, 1) << mebibytes;
    EXPECT_THAT(run.err, ::testing::ContainsRegex("ddpm: .*needs [0-9.]+ MiB")) << mebibytes;
  }
  EXPECT_GT(worked, 0);
  EXPECT_GT(refused, 0);
}

TEST_F(Faults, ARunWhoseMemoryIsUsedUpSaves) {
  const Finished run = while_training(
      "prlimit --pid $! --as=$(awk '/VmSize/ {print ($2 - 10000) * 1024}' /proc/$!/status); "
      "sleep 1; kill $!; wait $!",
      "--device cpu --save-every 50");
  EXPECT_THAT(run.status, ::testing::AnyOf(1, 128 + SIGTERM)) << run.err;
  EXPECT_TRUE(fs::exists(checkpoint("run", static_cast<int>(losses("run").size())))) << run.err;
}
#endif

// The stored run is never made again: every later release must go on from it.
TEST_F(Faults, AVersion1CheckpointResumes) {
  const Path stored = golden_path("checkpoint-v1");
  fs::copy(stored, folder / "v1", fs::copy_options::recursive);
  ddpm("train --out v1/run --resume --data v1/data --steps 6 --device cpu");  // and stays in fp32
  std::vector<float> resumed;
  for (const Json& entry : metrics("v1/run")) resumed.push_back(entry.at("loss"));
  const auto expected = read_json(stored / "expected.json").at("losses").get<std::vector<float>>();
  EXPECT_LT(relative_error(resumed, expected), 1e-4);
  ddpm("sample --model v1/run --label 1 --steps 2 --out x.png");
}

}  // namespace
}  // namespace ddpm::test
