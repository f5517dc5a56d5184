// The choosing of plans and the cache of choices, with made-up plans on the CPU.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include "kernels/products/epilogue.h"
#include "kernels/tuning/autotuner.h"
#include "kernels/tuning/timer.h"
#include "tests/support/devices.h"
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
  Memory allocate(size_t bytes) override { return {std::malloc(bytes + 1), std::free}; }
  Memory allocate_staging(size_t /*bytes*/) override { return nullptr; }
  size_t free_bytes() const override { return 0; }
  size_t peak_bytes() const override { return 0; }
  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void upload_async(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void zero(void* /*to*/, size_t /*bytes*/) override {}
  void synchronize() override {
    if (is_broken) throw Error("an illegal address");
  }
  void use_stream(StreamId next) override { current = next; }
  void* stream() const override { return &streams[static_cast<int>(current)]; }
  std::shared_ptr<Event> mark(bool /*timed*/) override { return std::make_shared<Reading>(clock); }
  void wait_for(const Event& /*event*/) override {}
  std::function<void()> capture(std::function<void()> work) override {
    return [this, work, is_first = true]() mutable {
      clock += std::exchange(is_first, false) ? 50 : 0;  // to upload the graph
      work();
    };
  }
  void annotate(const std::string& /*name*/, const std::function<void()>& work) override { work(); }
  Libraries& libraries() override { throw Error("no libraries"); }

  double clock = 0;
  bool is_broken = false;
  StreamId current = StreamId::main;
  mutable char streams[kStreamCount] = {};
};

// Each candidate has a cost in milliseconds. A negative one stands for a refusal to run.
class PlanChoice : public ::testing::Test {
 protected:
  using Costs = std::vector<std::pair<std::string, double>>;

  // It writes 64 ones, give or take its error.
  struct MadeUpPlan final : Plan<Workspace> {
    MadeUpPlan(PlanChoice& of, double milliseconds) : test(of), cost(milliseconds) {}
    size_t workspace_bytes() const override { return test.workspace_by_cost[cost]; }
    void run(const Workspace& /*workspace*/) const override {
      if (test.act_by_cost.contains(cost)) test.act_by_cost[cost]();
      if (cost < 0) throw Error("cannot run");
      test.device.clock += cost;
      std::ranges::fill(test.result, 1 + test.error_by_cost[cost]);
      streams.insert(test.device.current);
    }

    PlanChoice& test;
    double cost;
    mutable std::set<StreamId> streams;
  };

  struct MadeUpTrial final : Trial {
    MadeUpTrial(PlanChoice& of, Candidates<Workspace> all)
        : Trial(of.device), test(of), groups(std::move(all)) {
      operands = {
          {reinterpret_cast<std::byte*>(test.result.data()), sizeof test.result, DType::f32, true}};
    }
    Candidates<Workspace> candidates(const std::string& /*variant*/) override { return groups; }
    std::vector<Reference> references() override {
      ++test.references_made;
      return {{.result = operands[0],
               .limit = 1e-4,
               .places = sample_places(64, 64),
               .values = std::vector(64, 1.0),
               .written = 64}};
    }

    PlanChoice& test;
    Candidates<Workspace> groups;
  };

  static constexpr float kWrong = 1, kLessAccurate = 0.001F;

  CandidateGroup<Workspace> group(const Costs& costs, int wanted = 8, bool last_resort = false) {
    std::vector<Candidate<Workspace>> list;
    for (const auto& entry : costs) {
      list.push_back({entry.first,
                      [this, entry] { return std::make_shared<MadeUpPlan>(*this, entry.second); }});
    }
    return {[list] { return list; }, wanted, last_resort};
  }

  // As a new process would. Returns the name of the choice.
  std::string choose(const Candidates<Workspace>& candidates, const PlanChoices& preferred = {},
                     const std::string& key = "key") {
    device.is_broken = false;
    Autotuner autotuner(device, cache, "machine");
    autotuner.prefer(preferred);
    const Case work = {.kernel = "made up",
                       .shapes = key,
                       .variants = {{"library", true}},
                       .prepare = [&] { return std::make_unique<MadeUpTrial>(*this, candidates); },
                       .workspace_limit = 1000};
    ::testing::internal::CaptureStderr();
    const std::shared_ptr<void> listen(
        nullptr, [&](void*) { warnings = ::testing::internal::GetCapturedStderr(); });
    plan = std::static_pointer_cast<const MadeUpPlan>(autotuner.choose(work, key).plan);
    choices = autotuner.choices();
    return choices.at(key);
  }

  ClockedDevice device;
  TempFolder folder;
  ChoiceCache cache{folder.path() / "plans"};
  std::array<float, 64> result = {};
  std::shared_ptr<const MadeUpPlan> plan;
  PlanChoices choices;
  std::map<double, float> error_by_cost;
  std::map<double, size_t> workspace_by_cost;
  std::map<double, std::function<void()>> act_by_cost;
  int references_made = 0;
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
  error_by_cost[1] = kWrong;
  EXPECT_THROW(choose({group({{"fast", 1}})}), Error);
  EXPECT_EQ(choose({group({{"fast", 1}}), group({{"slow", 9}}, 8, true)}), "slow");
  EXPECT_EQ(
      warnings,
      "warning: the plan 'fast' is dropped for 'key': its error is 100%: element 0 is 2, not 1.\n");
}

TEST_F(PlanChoice, LessAccuratePlanRanksLastAndTakesNoPlace) {
  error_by_cost[1] = error_by_cost[2] = kLessAccurate;
  EXPECT_EQ(choose({group({{"a", 1}, {"sound", 9}, {"b", 2}, {"faster", 8}, {"late", 7}}, 2)}),
            "faster");
  EXPECT_EQ(warnings, "");
}

TEST_F(PlanChoice, LessAccuratePlanIsBetterThanNoneOrALastResort) {
  error_by_cost[1] = error_by_cost[2] = kLessAccurate;
  EXPECT_EQ(choose({group({{"a", 2}, {"b", 1}}), group({{"naive", 900}}, 8, true)}), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("'b' is the best for 'key', though"));
}

TEST_F(PlanChoice, StoredChoicesAreKeptUnlessWrong) {
  const Candidates<Workspace> candidates = {group({{"a", 1}, {"b", 2}})};
  cache.publish("key", "a");
  error_by_cost[1] = kLessAccurate;
  EXPECT_EQ(choose(candidates), "a");
  EXPECT_EQ(choose(candidates, {{"key", "a"}}), "a");
  error_by_cost[1] = kWrong;
  EXPECT_EQ(choose(candidates, {{"key", "a"}}), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("'a' is dropped"));
  EXPECT_EQ(cache.find("key"), "b");
}

TEST_F(PlanChoice, ReferenceIsWorkedOutAgainOnlyWhenTheBitsChange) {
  const Candidates<Workspace> candidates = {group({{"a", 1}, {"b", 2}})};
  choose(candidates);
  choose(candidates);
  choose(candidates, {{"key", "a"}});
  EXPECT_EQ(references_made, 1);
  error_by_cost[1] = 1e-6F;  // as after a change of driver
  EXPECT_EQ(choose(candidates), "a");
  choose(candidates);
  EXPECT_EQ(references_made, 2);
}

TEST_F(PlanChoice, WorkspaceOverTheBudgetIsRefusedInStoredChoicesToo) {
  workspace_by_cost = {{1, 1001}, {2, 1000}};
  cache.publish("key", "hungry");
  EXPECT_EQ(choose({group({{"hungry", 1}, {"modest", 2}, {"slow", 3}})}, {{"key", "hungry"}}),
            "modest");
  EXPECT_EQ(cache.find("key"), "modest");
}

TEST_F(PlanChoice, EngineThatFaultsIsLeftOutOfEveryShapeFromThenOn) {
  act_by_cost[1] = [&] { device.is_broken = true; };
  EXPECT_THAT(
      [&] {
        choose({group({{"engine=58 k=1", 1}, {"engine=3", 2}})});
      },
      ::testing::ThrowsMessage<BrokenDevice>(::testing::HasSubstr("'engine=58 k=1' faulted")));
  EXPECT_EQ(choose({group({{"engine=58 k=2", 1}, {"engine=3", 2}})}, {}, "another shape"),
            "engine=3");
  EXPECT_THAT(warnings, ::testing::HasSubstr("left out"));
}

TEST_F(PlanChoice, CandidateThatEndedItsProcessIsLeftOut) {
  const Candidates<Workspace> candidates = {group({{"crashes", 1}, {"b", 2}})};
  act_by_cost[1] = [] { _exit(1); };
  const pid_t child = fork();
  if (child == 0) choose(candidates);
  waitpid(child, nullptr, 0);
  act_by_cost.clear();
  EXPECT_EQ(choose(candidates), "b");
  EXPECT_THAT(warnings, ::testing::HasSubstr("'crashes' never finished"));
  // It may only have been killed, so a checkpoint that names it keeps its bits.
  EXPECT_EQ(choose(candidates, {{"key", "crashes"}}), "crashes");
}

TEST_F(PlanChoice, ProcessThatFinishesTimingSecondTakesTheFirstsChoice) {
  const auto rival_finishes = [&] {
    cache.publish("key", "b");
    return std::vector<Candidate<Workspace>>();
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

using Timer = OnEachDevice;

// Only the simulator's clock is exact enough to show it.
TEST_P(Timer, LeavesOutAGraphsFirstLaunch) {
  const DeviceArray values(*device, DType::f32, std::vector<double>(1024));
  const auto work = [&] { device->zero(values.data(), 4096); };
  const LaunchOperand operand = {static_cast<std::byte*>(values.data()), 4096, DType::f32, true};
  if (observed("zero", {operand}, work).empty()) GTEST_SKIP() << "not the simulator";
  const double each = milliseconds_each(*device, work);
  EXPECT_NEAR(each, milliseconds_of(*device, work), 1e-6);
  EXPECT_GT(milliseconds_of(*device, device->capture(work)), 5 * each);
}

INSTANTIATE_TEST_SUITE_P(, Timer, ::testing::Values("cuda"), device_test_name);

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
