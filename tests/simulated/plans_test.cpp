// The program beside libraries whose fastest candidates are flawed.
#include "tests/simulated/simulated.h"

namespace ddpm::test {
namespace {

class FlawedPlans : public SimulatedTest {
 protected:
  // Trains `run`, with the cache that earlier runs left, and returns what it said.
  std::string train_beside(const std::string& flaw, const std::string& run,
                           const std::string& flags = "--precision fp32") const {
    const Finished finished =
        try_simulated(fmt::format("{} --steps 2 --out {} {}", kMicroRun, run, flags),
                      "DDPM_SIMULATED_FAULT=" + flaw);
    EXPECT_EQ(finished.status, 0) << finished.err;
    return finished.err;
  }

  int count_cached(const std::string& text) const {
    int count = 0;
    for (const auto& file : std::filesystem::directory_iterator(folder / "cache/plans")) {
      count += read_file(file.path()).find(text) != std::string::npos;
    }
    return count;
  }
  void clear_cache() const { std::filesystem::remove_all(folder / "cache"); }
};

TEST_F(FlawedPlans, TheFastestAreDroppedWithAWarningWhenWrong) {
  train_beside("none", "sound");
  for (const auto& [flaw, reason] : {std::pair{"wrong", "its error is"},
                                     {"unrepeatable", "two runs give different bits"},
                                     {"unwritten", "it writes"}}) {
    clear_cache();
    const std::string said = train_beside(flaw, flaw);
    for (const std::string candidate : {"engine=99", "algorithm=99"}) {
      EXPECT_THAT(said,
                  ::testing::ContainsRegex("plan '" + candidate + "[^\n]*dropped[^\n]*" + reason));
      EXPECT_EQ(count_cached(candidate), 0);
    }
    EXPECT_TRUE(state_at(flaw, 2) == state_at("sound", 2)) << flaw;
  }
}

TEST_F(FlawedPlans, TheFastestRankLastWhenSlightlyWrong) {
  train_beside("none", "sound");
  clear_cache();
  EXPECT_THAT(train_beside("inaccurate", "careful"), ::testing::Not(HasSubstr("warning")));
  EXPECT_TRUE(state_at("careful", 2) == state_at("sound", 2));
}

TEST_F(FlawedPlans, StoredChoicesAreKeptUnlessGrosslyWrong) {
  train_beside("harmless", "run");
  const int chosen = count_cached("=99");
  ASSERT_GT(chosen, 20);  // so the planted candidates are the fastest
  EXPECT_THAT(train_beside("inaccurate", "run", "--resume --steps 3"),
              ::testing::Not(HasSubstr("warning")));
  EXPECT_EQ(count_cached("=99"), chosen);
  EXPECT_THAT(train_beside("wrong", "run", "--resume --steps 4"), HasSubstr("dropped"));
  EXPECT_EQ(count_cached("=99"), 0);
  // The checkpoint now names the plans that replaced them.
  EXPECT_THAT(train_beside("wrong", "run", "--resume --steps 5"),
              ::testing::Not(HasSubstr("warning")));
}

TEST_F(FlawedPlans, AnEngineThatEndsTheContextIsLeftOutWhenTheCommandIsRunAgain) {
  const auto attempt = [&] {
    return try_simulated(kMicroRun + std::string(" --steps 1 --precision fp32 --out run --resume"),
                         "DDPM_SIMULATED_FAULT=illegal-address");
  };
  // Once for each library, and not once for each shape.
  for (const char* candidate : {"'algorithm=99", "'engine=99"}) {
    const Finished faulted = attempt();
    EXPECT_EQ(faulted.status, 1);
    EXPECT_THAT(faulted.err,
                ::testing::ContainsRegex(
                    candidate + std::string("[^\n]*faulted[^\n]*Run the same command again")));
  }
  const Finished last = attempt();
  EXPECT_EQ(last.status, 0) << last.err;
  EXPECT_EQ(count_cached("=99"), 0);
}

TEST_F(FlawedPlans, AnEngineThatEndsTheProcessIsLeftOutWhenTheCommandIsRunAgain) {
  const auto attempt = [&] {
    return try_simulated(kMicroRun + std::string(" --steps 1 --precision fp32 --out run --resume"),
                         "DDPM_SIMULATED_FAULT=crash");
  };
  // Being killed in one trial proves little, so it takes two for an engine to be left out
  // everywhere.
  for (int crash = 0; crash < 4; ++crash) EXPECT_NE(attempt().status, 0);
  const Finished last = attempt();
  EXPECT_EQ(last.status, 0) << last.err;
  EXPECT_THAT(last.err, HasSubstr("never finished"));
}

TEST_F(FlawedPlans, ProductsOfPatchesTakeThePlaceOfFallbackEngines) {
  Json config = parse_json(read_file(folder / "micro.json"), "micro.json");
  config["downsample_padding"] = 0;
  write_file(folder / "micro.json", config.dump());
  train_beside("none", "card");
  EXPECT_EQ(count_cached("products of patches"), 1);
  EXPECT_EQ(count_cached("engine=0"), 0);
  train("--steps 2 --device cpu --precision fp32 --out cpu");
  EXPECT_LT(relative_error(state_at("card", 2, "adam_m"), state_at("cpu", 2, "adam_m")), 1e-4);
}

TEST_F(FlawedPlans, LibrariesOfOtherVersionsAreRefusedAtTheStart) {
  for (const auto& [version, message] : {std::pair{"cudnn=90100", "cuDNN 9.1.0 was loaded"},
                                         {"cublas=110503", "cuBLASLt 11.5.3 was loaded"},
                                         {"cudnn-cuda=11080", "cuDNN for CUDA 11"},
                                         {"cudnn-graph=90100", "different versions"}}) {
    const Finished run = try_simulated("bench sample --model micro.json",
                                       "DDPM_SIMULATED_VERSION=" + std::string(version));
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, ::testing::AllOf(HasSubstr(message), HasSubstr("LD_LIBRARY_PATH")));
  }
}

TEST_F(FlawedPlans, WeightGradientsThatAreSummedInBf16AreNotTaken) {
  const ScopedVariable card("DDPM_SIMULATED_CARD", "a100");
  train_beside("none", "run", "--precision bf16");
  EXPECT_GT(count_cached("weight_gradient"), 5);
  EXPECT_EQ(count_cached("engine=47"), 0);
}

// A batch of 25 makes sums that lose a term in the stand-in's algorithm 66. A trial would find so
// gross an error and warn, but the algorithm is not even tried.
TEST_F(FlawedPlans, CublasAlgorithm66IsTakenOnlyWhereItHasNoKnownFault) {
  EXPECT_THAT(train_beside("none", "run", "--precision bf16 --batch 25"),
              ::testing::Not(HasSubstr("warning")));
  EXPECT_GT(count_cached("x25)"), 0);
  EXPECT_GT(count_cached("algorithm=66"), 0);
}

}  // namespace
}  // namespace ddpm::test
