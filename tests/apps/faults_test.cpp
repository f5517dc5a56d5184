// Runs that are killed, run out of disk, diverge, or find their folder in a bad state.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

class Faults : public ProgramTest {
 protected:
  // Starts an endless run, waits for its first model, and then runs `then`. $! is the trainer.
  Finished while_training(const std::string& then) const {
    return shell(fmt::format(
        "\"$DDPM\" {} --steps 100000 --save-every 2 --threads 1 --out run & "
        "while [ ! -e run/model/model_index.json ] && kill -0 $!; do sleep 0.02; done; {}",
        kMicroRun, then));
  }

  // Fails the first, the second, … call that changes the disk, until a run gets through them all.
  void inject_at_every_call(const std::string& fault,
                            const std::function<void(const Finished&)>& check) const {
    train("--steps 4 --out unbroken");
    train("--steps 2 --keep 1 --out start");
    for (int call = 1;; ++call) {
      SCOPED_TRACE(call);
      fs::remove_all(folder / "run");
      fs::copy(folder / "start", folder / "run", fs::copy_options::recursive);
      const Finished broken = shell(fmt::format(
          "LD_PRELOAD='{}' ASAN_OPTIONS=verify_asan_link_order=0 DDPM_FAULT={} DDPM_FAULT_AT={} "
          "\"$DDPM\" train --out run --resume --steps 4",
          located(DDPM_FAULT_LIBRARY), fault, call));
      if (broken.err.find("injected") == std::string::npos) {
        EXPECT_EQ(broken.status, 0);
        EXPECT_GT(call, 25);
        return;
      }
      check(broken);
      ASSERT_TRUE(fs::exists(checkpoint("run", 2)) || fs::exists(checkpoint("run", 4)));
      EXPECT_NO_THROW(
          SafetensorsFile(folder / "run/model/unet/diffusion_pytorch_model.safetensors"));
      ddpm("train --out run --resume --steps 4");
      ASSERT_EQ(state_at("run", 4), state_at("unbroken", 4));
      ASSERT_EQ(metrics("run"), metrics("unbroken"));
      ASSERT_EQ(names_under(folder / "run/checkpoints").size(), 1U);
    }
  }
};

TEST_F(Faults, AKillAtAnyCallOfASaveLosesNothing) {
  inject_at_every_call("kill", [](const Finished& run) { EXPECT_EQ(run.status, 128 + SIGKILL); });
}

TEST_F(Faults, AFullDiskAtAnyCallOfASaveIsNamedAndLosesNothing) {
  inject_at_every_call("full", [](const Finished& run) {
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, ::testing::ContainsRegex("ddpm: .*No space left on device"));
  });
}

TEST_F(Faults, SignalsSaveTheStepReached) {
  for (const int number : {SIGINT, SIGTERM}) {
    fs::remove_all(folder / "run");
    EXPECT_EQ(while_training(fmt::format("kill -{} $!; wait $!", number)).status, 128 + number);
    EXPECT_TRUE(fs::exists(checkpoint("run", static_cast<int>(losses("run").size()))));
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
}

// The stored run is never made again: every later release must go on from it.
TEST_F(Faults, AVersion1CheckpointResumes) {
  const Path stored = golden_path("checkpoint-v1");
  fs::copy(stored, folder / "v1", fs::copy_options::recursive);
  ddpm("train --out v1/run --resume --data v1/data --steps 6 --precision fp32 --device auto");
  std::vector<float> resumed;
  for (const Json& entry : metrics("v1/run")) resumed.push_back(entry.at("loss"));
  const auto expected = read_json(stored / "expected.json").at("losses").get<std::vector<float>>();
  EXPECT_LT(relative_error(resumed, expected), 1e-4);
  ddpm("sample --model v1/run --label 1 --steps 2 --out x.png");
}

}  // namespace
}  // namespace ddpm::test
