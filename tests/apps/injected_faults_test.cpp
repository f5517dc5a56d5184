// A fault at each write, allocation and thread of a short run. tests/fault_library injects them.
#include "tests/apps/program.h"

namespace ddpm::test {
namespace {

namespace fs = std::filesystem;

class InjectedFaults : public ProgramTest {
 protected:
  // Two steps, with every kind of score, log and cache.
  InjectedFaults() {
    put_data("few", 6);
    put_data("other", 1, 1);
    for (const char* kind : {"images-idx3-ubyte", "labels-idx1-ubyte"}) {
      fs::rename(folder / fmt::format("other/train-{}", kind),
                 folder / fmt::format("few/t10k-{}", kind));
    }
    ddpm(command + " --out unbroken");
  }

  // Nothing once the run has no such call left.
  std::optional<Finished> run_with(const std::string& fault, int call) const {
    const Finished run = shell(fmt::format(
        "LD_PRELOAD='{}' ASAN_OPTIONS=verify_asan_link_order=0 DDPM_FAULT={} DDPM_FAULT_AT={} "
        "\"$DDPM\" {} --out run",
        located(DDPM_FAULT_LIBRARY), fault, call, command));
    if (run.err.find("injected") != std::string::npos) return run;
    EXPECT_EQ(run.status, 0) << run.err;
    return std::nullopt;
  }

  void expect_to_resume_as_unbroken() const {
    ddpm(command + " --out run");
    EXPECT_EQ(state_at("run", 2), state_at("unbroken", 2));
    EXPECT_EQ(metrics("run"), metrics("unbroken"));
    for (const char* part : {"checkpoints", "previews", "best", "model"})
      EXPECT_EQ(names_under(folder / "run" / part), names_under(folder / "unbroken" / part));
  }

  const std::string command = fmt::format(
      "{} --data few --steps 2 --batch 50 --keep 1 --timesteps 2 --schedule cosine --eval-every 2 "
      "--preview-every 2 --fd-every 2 --fd-count 6 --features '{}' --threads 1 --resume",
      kMicroRun, golden_path("dinov2").string());
};

TEST_F(InjectedFaults, AKillAtAnyWriteLosesNoSave) {
  ddpm(command + " --out start --steps 1 --eval-every 0 --preview-every 0 --fd-every 0");
  int call = 0;
  for (; !HasFailure(); ++call) {
    SCOPED_TRACE(call + 1);
    fs::remove_all(folder / "run");
    fs::copy(folder / "start", folder / "run", fs::copy_options::recursive);
    const std::optional<Finished> run = run_with("kill", call + 1);
    if (!run) break;
    EXPECT_EQ(run->status, 128 + SIGKILL);
    EXPECT_TRUE(fs::exists(checkpoint("run", 1)) || fs::exists(checkpoint("run", 2)));
    EXPECT_NO_THROW(SafetensorsFile(folder / "run/model/unet/diffusion_pytorch_model.safetensors"));
    expect_to_resume_as_unbroken();
  }
  EXPECT_GT(call, 60);
}

TEST_F(InjectedFaults, AFullDiskAtAnyWriteEndsARunOnlyBeforeItsFirstStep) {
  int call = 0;
  for (; !HasFailure(); ++call) {
    SCOPED_TRACE(call + 1);
    for (const char* made : {"run", "cache"}) fs::remove_all(folder / made);
    const std::optional<Finished> run = run_with("full", call + 1);
    if (!run) break;
    if (run->status == 0) {
      EXPECT_EQ(state_at("run", 2), state_at("unbroken", 2));
      EXPECT_TRUE(fs::exists(folder / "run/model/model_index.json"));
      continue;
    }
    EXPECT_EQ(run->status, 1);
    EXPECT_THAT(run->err, ::testing::ContainsRegex("ddpm: .*No space left on device"));
    EXPECT_THAT(run->err, ::testing::Not(::testing::ContainsRegex("ddpm: .*cache")));
    EXPECT_FALSE(fs::exists(folder / "run/metrics.jsonl"));
    expect_to_resume_as_unbroken();
  }
  EXPECT_GT(call, 90);
}

TEST_F(InjectedFaults, WithoutMemoryOrAThreadEveryStepTakenIsSaved) {
  const std::optional<Finished> threadless = run_with("thread", 1);
  EXPECT_TRUE(threadless && threadless->status == 0);
  EXPECT_EQ(state_at("run", 2), state_at("unbroken", 2));

  const ScopedVariable large("DDPM_FAULT_BYTES", "4000");
  int call = 1;
  for (; !HasFailure(); call += 1 + call / 8) {
    SCOPED_TRACE(call);
    fs::remove_all(folder / "run");
    const std::optional<Finished> run = run_with("memory", call);
    if (!run) break;
    EXPECT_LE(run->status, 1) << run->err;
    const auto steps = static_cast<int>(metrics("run").size());
    EXPECT_TRUE(steps == 0 || fs::exists(checkpoint("run", steps))) << run->err;
    if (run->status != 0) expect_to_resume_as_unbroken();
  }
  EXPECT_GT(call, 30);
}

}  // namespace
}  // namespace ddpm::test
