// The choosing of plans and the cache of choices, with made-up plans on the CPU.
#include <gmock/gmock.h>

#include "kernels/products/epilogue.h"
#include "kernels/tuning/plan_chooser.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"
#include "tests/support/operands.h"

namespace ddpm::test {
namespace {

// A CPU whose clock moves only when a made-up plan says so.
class ClockedDevice final : public Device {
 public:
  struct Reading final : Event {
    explicit Reading(double now) : time(now) {}
    void synchronize() override {}
    double milliseconds_since(const Event& earlier) override {
      return time - dynamic_cast<const Reading&>(earlier).time;
    }
    double time;
  };

  bool is_cuda() const override { return false; }
  std::string name() const override { return "clocked"; }
  Memory allocate(size_t /*bytes*/) override { return nullptr; }
  Memory allocate_staging(size_t /*bytes*/) override { return nullptr; }
  size_t free_bytes() const override { return 0; }
  size_t peak_bytes() const override { return 0; }
  void upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void download(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void upload_async(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void zero(void* /*to*/, size_t /*bytes*/) override {}
  void synchronize() override {}
  void use_stream(StreamId next) override { current = next; }
  void* stream() const override { return &streams[static_cast<int>(current)]; }
  std::shared_ptr<Event> mark(bool /*timed*/) override { return std::make_shared<Reading>(clock); }
  void wait_for(const Event& /*event*/) override {}
  std::function<void()> capture(std::function<void()> work) override { return work; }
  void annotate(const std::string& /*name*/, const std::function<void()>& work) override { work(); }
  Libraries& libraries() override { throw Error("no libraries"); }

  double clock = 0, last_cost = 0;
  StreamId current = StreamId::main;
  mutable char streams[kStreamCount] = {};
};

// A negative cost stands for a plan that the library refuses to run.
struct MadeUpPlan final : MatmulPlan {
  MadeUpPlan(ClockedDevice& on, double milliseconds) : device(on), cost(milliseconds) {}
  size_t workspace_bytes() const override { return 0; }
  void run(const MatmulOperands& /*operands*/) const override {
    if (cost < 0) throw Error("cannot run");
    device.clock += cost;
    device.last_cost = cost;
    streams.insert(device.current);
  }

  ClockedDevice& device;
  double cost;
  mutable std::set<StreamId> streams;
};

class PlanChoice : public ::testing::Test {
 protected:
  using Costs = std::vector<std::pair<std::string, double>>;

  CandidateGroup<MatmulOperands> group(const Costs& costs, int wanted = 8,
                                       bool last_resort = false) {
    std::vector<Candidate<MatmulOperands>> list;
    for (const auto& entry : costs) {
      list.push_back({entry.first, [this, entry] {
                        return std::make_shared<MadeUpPlan>(device, entry.second);
                      }});
    }
    return {[list] { return list; }, wanted, last_resort};
  }

  // As a new process would. Returns the name of the choice.
  std::string choose(const Candidates<MatmulOperands>& candidates,
                     const PlanChoices& preferred = {}) {
    PlanChooser chooser(device, cache);
    chooser.prefer(preferred);
    const auto judge = [&](const std::function<void()>& run) {
      run();
      return Verdict{verdict_by_cost[device.last_cost], "it is made up"};
    };
    ::testing::internal::CaptureStderr();
    try {
      plan = std::static_pointer_cast<const MadeUpPlan>(
          chooser.choose<MatmulOperands>({"key", candidates, {}, judge}).plan);
    } catch (const Error&) {
      warnings = ::testing::internal::GetCapturedStderr();
      throw;
    }
    warnings = ::testing::internal::GetCapturedStderr();
    choices = chooser.choices();
    return choices.at("key");
  }

  ClockedDevice device;
  TempFolder folder;
  ChoiceCache cache{folder.path() / "plans"};
  std::shared_ptr<const MadeUpPlan> plan;
  PlanChoices choices;
  std::map<double, Verdict::Kind> verdict_by_cost;
  std::string warnings;
};

TEST_F(PlanChoice, TakesTheFastestOfTheFirstThatWork) {
  EXPECT_EQ(choose({group({{"a", 3}, {"broken", -1}, {"b", 2}, {"too late", 1}}, 2),
                    group({{"not needed", 1}}, 8, true)}),
            "b");
  EXPECT_EQ(plan->cost, 2);
}

TEST_F(PlanChoice, TurnsToTheLastResortAndThenFails) {
  EXPECT_THAT(
      [&] {
        choose({group({{"broken", -1}})});
      },
      ::testing::ThrowsMessage<Error>(::testing::HasSubstr("cannot run")));
  EXPECT_EQ(choose({group({{"broken", -1}}), group({{"slow", 9}}, 8, true)}), "slow");
}

TEST_F(PlanChoice, LaterRunKeepsTheCachedChoiceAndWarmsItOnEveryStream) {
  EXPECT_EQ(choose({group({{"a", 1}, {"b", 2}})}), "a");
  device.use_stream(StreamId::side);
  EXPECT_EQ(choose({group({{"a", 2}, {"b", 1}})}), "a");
  EXPECT_EQ(std::ssize(plan->streams), kStreamCount);
  EXPECT_EQ(device.current, StreamId::side);
}

TEST_F(PlanChoice, CheckpointOutranksTheCacheAndKeepsItsOtherChoices) {
  cache.publish("key", "a");
  const PlanChoices stored{{"key", "b"}, {"planned later", "c"}};
  EXPECT_EQ(choose({group({{"a", 1}, {"b", 2}})}, stored), "b");
  EXPECT_EQ(choices, stored);
  EXPECT_EQ(cache.find("key"), "a");
}

TEST_F(PlanChoice, StaleChoicesAreReplacedWithAWarning) {
  cache.publish("key", "gone");
  EXPECT_EQ(choose({group({{"a", 2}, {"b", 1}})}, {{"key", "gone too"}}), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("rounding"));
  EXPECT_EQ(cache.find("key"), "b");
}

TEST_F(PlanChoice, WrongPlanIsDroppedWithAWarningEvenIfNoneIsLeft) {
  verdict_by_cost[1] = Verdict::kWrong;
  EXPECT_THROW(choose({group({{"fast", 1}})}), Error);
  EXPECT_EQ(choose({group({{"fast", 1}}), group({{"slow", 9}}, 8, true)}), "slow");
  EXPECT_EQ(warnings, "warning: the plan 'fast' is dropped for 'key': it is made up.\n");
}

TEST_F(PlanChoice, LessAccuratePlanRanksLastAndTakesNoPlace) {
  verdict_by_cost[1] = verdict_by_cost[2] = Verdict::kLessAccurate;
  EXPECT_EQ(choose({group({{"a", 1}, {"sound", 9}, {"b", 2}, {"faster", 8}, {"late", 7}}, 2)}),
            "faster");
  EXPECT_EQ(warnings, "");
}

TEST_F(PlanChoice, LessAccuratePlanIsBetterThanNoneOrALastResort) {
  verdict_by_cost[1] = verdict_by_cost[2] = Verdict::kLessAccurate;
  EXPECT_EQ(choose({group({{"a", 2}, {"b", 1}}), group({{"naive", 900}}, 8, true)}), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("'b' is the best for 'key', though"));
}

TEST_F(PlanChoice, StoredChoicesAreKeptUnlessWrong) {
  const Candidates<MatmulOperands> candidates = {group({{"a", 1}, {"b", 2}})};
  cache.publish("key", "a");
  verdict_by_cost[1] = Verdict::kLessAccurate;
  EXPECT_EQ(choose(candidates), "a");
  EXPECT_EQ(choose(candidates, {{"key", "a"}}), "a");
  verdict_by_cost[1] = Verdict::kWrong;
  EXPECT_EQ(choose(candidates, {{"key", "a"}}), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("'a' is dropped"));
  EXPECT_EQ(cache.find("key"), "b");
}

TEST_F(PlanChoice, ProcessThatFinishesTimingSecondTakesTheFirstsChoice) {
  const auto rival_finishes = [&] {
    cache.publish("key", "b");
    return std::vector<Candidate<MatmulOperands>>();
  };
  EXPECT_EQ(choose({group({{"a", 1}, {"b", 2}}), {rival_finishes, 1}}), "b");
  EXPECT_EQ(plan->cost, 2);
}

TEST_F(PlanChoice, DamagedCacheFileIsReplaced) {
  cache.publish("key", "a");
  const std::vector<std::filesystem::path> files(
      std::filesystem::directory_iterator(folder.path() / "plans"), {});
  ASSERT_EQ(files.size(), 1U);
  std::ofstream(files[0]) << "ke";
  EXPECT_EQ(cache.find("key"), std::nullopt);
  EXPECT_EQ(cache.publish("key", "b"), "b");
  EXPECT_EQ(cache.find("key"), "b");
}

TEST_F(PlanChoice, CacheThatCannotBeWrittenWarnsOnce) {
  write_file(folder / "plans", "a file where the folder should be");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(cache.publish("key", "a"), "a");
  EXPECT_EQ(cache.publish("other", "b"), "b");
  warnings = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, ::testing::HasSubstr("DDPM_CACHE_DIR"));
  EXPECT_EQ(std::count(warnings.begin(), warnings.end(), '\n'), 1);
}

TEST_F(PlanChoice, CacheFolderFollowsTheEnvironment) {
  const ScopedVariable home("HOME", "/home");
  const ScopedVariable no_xdg("XDG_CACHE_HOME", "");
  const ScopedVariable no_own("DDPM_CACHE_DIR", std::nullopt);
  EXPECT_EQ(ChoiceCache::default_folder(), "/home/.cache/ddpm/plans");
  const ScopedVariable xdg("XDG_CACHE_HOME", "/xdg");
  EXPECT_EQ(ChoiceCache::default_folder(), "/xdg/ddpm/plans");
  const ScopedVariable own("DDPM_CACHE_DIR", "/own");
  EXPECT_EQ(ChoiceCache::default_folder(), "/own/plans");
}

TEST(UnfusedEpilogue, AddsBiasAndResidualAndSkipsGaps) {
  const auto device = open_device();
  const DeviceArray result(*device, DType::bf16, {1, 2, -1, 3, 4, -1, -1, 5, 6, -1, 7, 8});
  const DeviceArray residual(*device, DType::bf16, result.values());
  const DeviceArray bias(*device, DType::bf16, {10, 20});
  add_epilogue(*device,
               {{result.data(), DType::bf16}, residual.data(), bias.data(), 2, 2, 2, {3, 7}});
  EXPECT_EQ(result.values(), (std::vector<double>{12, 24, -1, 16, 28, -1, -1, 20, 32, -1, 24, 36}));
}

}  // namespace
}  // namespace ddpm::test
