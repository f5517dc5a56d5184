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
