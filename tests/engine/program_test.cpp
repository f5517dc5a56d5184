// Recording, planning and replay.
#include "engine/program.h"

#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "engine/adam.h"
#include "engine/optim/all_reduce.h"
#include "engine/program/memory_fit.h"
#include "engine/program/memory_plan.h"
#include "engine/program/planning_device.h"
#include "engine/program/streams.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// Has work for the side stream, forks, and more temporaries than fit side by side in its arena.
struct ResidualNet {
  static constexpr int kBlocks = 6, kWidth = 16;

  ResidualNet() {
    for (int i = 0; i < kBlocks; ++i) {
      norms.emplace_back(parameters, "norm" + std::to_string(i), kWidth, 4);
      convs.emplace_back(parameters, "conv" + std::to_string(i), kWidth, kWidth);
    }
    parameters.initialize(1);
  }

  Tensor loss(const Tensor& x) const {
    Tensor h = cast(x, current_device()->activation_type());
    for (int i = 0; i < kBlocks; ++i) h = convs[i](norms[i](h, {.silu = true}), {.residual = h});
    return mean(h * h);
  }

  Parameters parameters;
  std::vector<GroupNorm> norms;
  std::vector<Conv2d> convs;
};

Tensor residual_net_input(int batch = 2) {
  return Tensor::randn({batch, 6, 6, ResidualNet::kWidth}, 3);
}

class Programs : public WithDevice {
 protected:
  enum How { kAtOnce, kReplayed, kWalked };

  static std::vector<float> weights_after_three_steps(How how) {
    const ResidualNet net;
    const Adam adam(net.parameters, {.warmup = 2, .max_norm = 1});
    const Tensor x = residual_net_input();
    const auto step = [&] {
      net.loss(x).backward();
      adam.step();
    };
    Program program(step);
    for (int i = 0; i < 3; ++i) {
      if (how == kAtOnce) step();
      if (how == kReplayed) program.run();
      if (how == kWalked) program.walk([](const LaunchInfo&, const auto& run) { run(); });
    }
    EXPECT_EQ(adam.updates(), 3);
    return net.parameters.values().to_vector();
  }
};

TEST_P(Programs, ReplayGivesTheBitsOfRunningAtOnceWithOrWithoutOverlap) {
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    if (precision == Precision::bf16 && !has_bf16(*device)) continue;
    device->precision = precision;
    device->tuning.overlap = true;
    const std::vector<float> expected = weights_after_three_steps(kAtOnce);
    EXPECT_NE(expected, ResidualNet().parameters.values().to_vector());
    EXPECT_EQ(weights_after_three_steps(kReplayed), expected);
    EXPECT_EQ(weights_after_three_steps(kWalked), expected);
    device->tuning.overlap = false;
    EXPECT_EQ(weights_after_three_steps(kReplayed), expected);
  }
}

TEST_P(Programs, OnlyOverlapUsesTheSideStream) {
  const ResidualNet net;
  for (const bool overlap : {true, false}) {
    device->tuning.overlap = overlap;
    const Program program([&] { net.loss(residual_net_input()).backward(); });
    EXPECT_EQ(std::ranges::count(program.launches(), StreamId::side, &LaunchInfo::stream) > 0,
              overlap);
  }
}

TEST_P(Programs, NothingRunsBeforeRunAndEachRunReadsItsInputsAfresh) {
  const Tensor x = Tensor::from({1, 2}, {2});
  Tensor y;
  Program program([&] { y = (2 * x + 1).keep(); });
  const std::vector<float> marker = {-1, -1}, next = {10, 20};
  y.upload(marker.data());
  program.prepare();
  EXPECT_EQ(y.to_vector(), marker);
  program.run();
  EXPECT_EQ(y.to_vector(), (std::vector<float>{3, 5}));
  x.upload(next.data());
  Program moved = std::move(program);
  moved.run();
  EXPECT_EQ(y.to_vector(), (std::vector<float>{21, 41}));
}

TEST_P(Programs, AReplayAddsToAGradientOnlyIfThereWasOneWhenItWasRecorded) {
  const Tensor x = Tensor::from({3}, {1}).requires_grad();
  const auto backward = [&] { sum(x * x).backward(); };
  const auto gradient_after_two_runs = [&](Program& program) {
    program.run();
    program.run();
    return x.grad().item();
  };
  Program overwriting(backward);
  EXPECT_EQ(gradient_after_two_runs(overwriting), 6);
  Program adding(backward);
  EXPECT_EQ(gradient_after_two_runs(adding), 18);
  EXPECT_EQ(gradient_after_two_runs(overwriting), 6);
  x.zero_grad();
  Program overwriting_again(backward);
  EXPECT_EQ(gradient_after_two_runs(overwriting_again), 6);
}

TEST_P(Programs, ATickGivesEachReplayTheNextStepsNumbers) {
  const Tensor x = Tensor::randn({2, 16, 8}, 1), gamma = Tensor::randn({8}, 2).requires_grad();
  Tensor y;
  const auto both_passes = [&](const Randomness& randomness) {
    gamma.zero_grad();
    y = group_norm(x, gamma, Tensor::zeros({8}), 2, 1e-5F,
                   {.dropout = 0.5F, .randomness = randomness})
            .keep();
    y.backward(x);
  };
  const Randomness set_by_hand(7), ticking(7);
  std::vector<std::vector<float>> outputs, gradients;
  for (const uint32_t step : {4, 5, 6}) {
    set_by_hand.set_clock(step, 9);
    both_passes(set_by_hand);
    outputs.push_back(y.to_vector());
    gradients.push_back(gamma.grad().to_vector());
  }
  EXPECT_NE(outputs[0], outputs[1]);

  ticking.set_clock(3, 9);
  ticking.tick();
  Program program([&] {
    both_passes(ticking);
    ticking.tick();
  });
  for (size_t run = 0; run < outputs.size(); ++run) {
    program.run();
    EXPECT_EQ(y.to_vector(), outputs[run]) << run;
    EXPECT_EQ(gamma.grad().to_vector(), gradients[run]) << run;
  }
  EXPECT_REFUSED(Randomness().tick(), "absent");
}

TEST_P(Programs, TemporariesShareTheArena) {
  const Tensor x = Tensor::zeros({1024});
  const Program program([&] {
    Tensor y = x;
    for (int i = 0; i < 10; ++i) y = silu(y);
  });
  EXPECT_EQ(program.arena_bytes(), 2 * x.bytes());
  EXPECT_EQ(program.launches().at(9).bytes, 2 * x.bytes());
  EXPECT_NE(program.listing().find(device->tuning.for_gpu ? "silu/packed" : "silu/rows"),
            std::string::npos);
}

TEST_P(Programs, MisuseIsNamedAndEndsTheRecording) {
  const Tensor x = Tensor::from({4}, {1});
  Tensor temporary;
  const Program program([&] { temporary = silu(x); });
  EXPECT_REFUSED(temporary.item(), "call keep()");
  EXPECT_REFUSED(temporary.keep(), "while its program records");
  EXPECT_REFUSED(Program([&] { silu(temporary); }), "silu: a tensor is a temporary of another");
  EXPECT_REFUSED(Program([] { const Program inner([] {}); }), "inside another");
  EXPECT_EQ((x + x).item(), 8);
  const DeviceScope elsewhere(open_device({.name = "cpu"}));
  EXPECT_REFUSED(silu(x), "not on the current");
}

DDPM_ON_EACH_DEVICE(Programs);

// One of two ranks whose gradients are always the same.
class TwinRank final : public ProcessGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 2; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 2; }
  void attach(Device&) override {}
  void all_reduce(float* values, int64_t count) override {
    for (int64_t i = 0; i < count; ++i) values[i] *= 2;
  }
  int64_t maximum(int64_t value) override { return value; }
  std::vector<std::byte> gather(std::span<const std::byte>) override { return {}; }
  std::string broadcast(std::string text) override { return text; }
  [[noreturn]] void abort(int) override { throw Error("aborted"); }
};

TEST(SumOverRanks, EachBucketFollowsItsLastWriterAndPrecedesItsReaders) {
  for (const bool for_gpu : {false, true}) {
    const DeviceScope scope(open_device({.name = "cpu"}));
    current_device()->tuning.for_gpu = for_gpu;
    const ResidualNet net;
    const Tensor x = residual_net_input(), gradients = net.parameters.gradients();
    net.loss(x).backward();
    const std::vector<float> expected = (2 * gradients).to_vector();
    net.parameters.zero_grad();

    TwinRank group;
    Tensor read_afterwards;
    Program program([&] {
      net.loss(x).backward();
      all_reduce(group, gradients, 1000);  // buckets cut across the parameters
      read_afterwards = (1 * gradients).keep();
    });
    program.run();
    EXPECT_EQ(read_afterwards.to_vector(), expected);

    const std::vector<LaunchInfo> launches = program.launches();
    const auto first_bucket =
        std::ranges::find(launches, StreamId::all_reduce, &LaunchInfo::stream);
    EXPECT_EQ(
        std::ranges::count(first_bucket, launches.end(), "conv_weight_gradient", &LaunchInfo::name),
        ResidualNet::kBlocks - 1);
  }
}

void prepare_residual_net(int batch) {
  const ResidualNet net;
  const Tensor x = residual_net_input(batch);
  Program([&] { net.loss(x).backward(); }).prepare();
}

// Passes all else on to the CPU.
class CountingDevice final : public Device {
 public:
  int allocations = 0;

  CountingDevice() { threads = cpu_->threads; }

  bool is_cuda() const override { return false; }
  std::string name() const override { return "counting device"; }
  Memory allocate(size_t bytes) override {
    ++allocations;
    *held_ += bytes;
    peak_ = std::max(peak_, *held_);
    const Memory memory = cpu_->allocate(bytes);
    return {memory.get(), [memory, held = held_, bytes](void*) { *held -= bytes; }};
  }
  Memory allocate_staging(size_t bytes) override { return allocate(bytes); }
  size_t free_bytes() const override { return cpu_->free_bytes(); }
  size_t peak_bytes() const override { return peak_; }
  void upload(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void upload_async(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { cpu_->copy(to, from, bytes); }
  void zero(void* to, size_t bytes) override { cpu_->zero(to, bytes); }
  void synchronize() override {}
  void use_stream(StreamId) override {}
  void* stream() const override { return nullptr; }
  std::shared_ptr<Event> mark(bool timed) override { return cpu_->mark(timed); }
  void wait_for(const Event&) override {}
  std::function<void()> capture(std::function<void()> work) override { return work; }
  void annotate(const std::string&, const std::function<void()>& work) override { work(); }
  Libraries& libraries() override { return cpu_->libraries(); }

 private:
  std::shared_ptr<Device> cpu_ = open_device({.name = "cpu"});
  std::shared_ptr<size_t> held_ = std::make_shared<size_t>(0);
  size_t peak_ = 0;
};

TEST(ProgramMemory, RunAllocatesNothingOnTheDevice) {
  const auto counter = std::make_shared<CountingDevice>();
  const DeviceScope scope(counter);
  const ResidualNet net;
  const Adam adam(net.parameters);
  Program program([&] {
    net.loss(residual_net_input()).backward();
    adam.step();
  });
  program.prepare();
  const int before = counter->allocations;
  program.run();
  program.run();
  EXPECT_EQ(counter->allocations, before);
  EXPECT_EQ(adam.updates(), 2);
}

TEST(ProgramMemory, PlannedBytesAreWhatIsThenAllocated) {
  const auto counter = std::make_shared<CountingDevice>();
  const DeviceScope scope(counter);
  const size_t planned = planned_bytes([] { prepare_residual_net(8); });
  EXPECT_EQ(counter->allocations, 0);
  prepare_residual_net(8);
  EXPECT_EQ(counter->peak_bytes(), planned);
}

TEST(ProgramMemory, TheLargestFittingBatchIsFound) {
  const size_t for_five = planned_bytes([] { prepare_residual_net(5); });
  EXPECT_EQ(largest_fitting_batch(64, for_five, prepare_residual_net), 5);
  EXPECT_EQ(largest_fitting_batch(64, for_five - 1, prepare_residual_net), 4);
  EXPECT_EQ(largest_fitting_batch(3, for_five, prepare_residual_net), 3);
  EXPECT_EQ(largest_fitting_batch(64, 100, prepare_residual_net), 0);

  const auto huge = [](int batch) { silu(Tensor::zeros({batch, 1 << 28})); };
  const auto record_huge = [&](int batch) { const Program program([&] { huge(batch); }); };
  EXPECT_EQ(largest_fitting_batch(100, size_t{1} << 50, record_huge), 7);
  EXPECT_EQ(describe_shortage(1, [&] { record_huge(8); }), "needs a tensor of over 2^31 elements");
}

TEST(ProgramMemory, ThePlanningDeviceListsConvolutionsAndRunsNothing) {
  const auto planner = std::make_shared<PlanningDevice>();
  const DeviceScope scope(planner);
  const Tensor x = Tensor::zeros({256, 256, 256, 64}), filter = Tensor::zeros({32, 3, 3, 64});
  Program program([&] { conv2d(x, filter, {}); });
  program.prepare();
  EXPECT_EQ(planner->peak_bytes(), x.bytes() + filter.bytes() + x.bytes() / 2);
  EXPECT_EQ(planner->convolutions().at(0).shape, (ConvShape{256, 256, 256, 64, 32, 3, 1, 1, 1}));
  EXPECT_EQ(program.launches().at(0).flops, 2.0 * 256 * 256 * 256 * 64 * 32 * 9);
  EXPECT_REFUSED(program.run(), "nothing can run");
}

// RapidCheck would draw a new seed for each run. RC_PARAMS can still give another.
[[maybe_unused]] const int kSeedWasSet = setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);

int any_below(int limit) { return *rc::gen::resize(100, rc::gen::inRange(0, limit)); }

TEST(MemoryPlanning, BuffersThatAreAliveTogetherNeverOverlap) {
  EXPECT_TRUE(rc::check([] {
    // Short programs make lifetimes meet end to end; long ones span the planner's periods.
    const int launches = *rc::gen::element(4, 40, 1000);
    std::vector<Lifetime> buffers(any_below(80));
    size_t total = 0;
    for (Lifetime& buffer : buffers) {
      const int first = any_below(launches);
      buffer = {size_t{1} + any_below(5000), first, first + any_below(1 + launches / 2)};
      total += buffer.bytes + kArenaAlignment;
    }
    const MemoryPlan plan = plan_memory(buffers);
    RC_ASSERT(plan.arena_bytes <= total);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const size_t begin = plan.offsets[i], end = begin + buffers[i].bytes;
      RC_ASSERT(begin % kArenaAlignment == 0 && end <= plan.arena_bytes);
      for (size_t j = 0; j < i; ++j) {
        if (buffers[i].last < buffers[j].first || buffers[j].last < buffers[i].first) continue;
        RC_ASSERT(end <= plan.offsets[j] || plan.offsets[j] + buffers[j].bytes <= begin);
      }
    }
  }));
}

// finishes_before[j][i]: launch i is sure to have finished when j starts. The program's end counts
// as one more launch on the main stream. These are the edges that a GPU's graph gets.
std::vector<std::vector<bool>> guaranteed_order(std::vector<StreamId> streams,
                                                const StreamPlan& plan) {
  streams.push_back(StreamId::main);
  std::vector finishes_before(streams.size(), std::vector<bool>(streams.size()));
  for (int j = 0; j < std::ssize(streams); ++j) {
    for (int i = 0; i < j; ++i) {
      const bool awaited = std::ranges::count(plan.waits[j], i) > 0;
      if (!awaited && streams[i] != streams[j] && streams[i] != StreamId::main) continue;
      finishes_before[j][i] = true;
      for (int k = 0; k < i; ++k) {
        if (finishes_before[i][k]) finishes_before[j][k] = true;
      }
    }
  }
  return finishes_before;
}

bool share_written_bytes(const RecordedLaunch& a, const RecordedLaunch& b) {
  for (const Touch& x : a.touches) {
    for (const Touch& y : b.touches) {
      const bool overlap = std::max(x.begin, y.begin) < std::min(x.end, y.end);
      if (x.storage == y.storage && overlap && (x.writes || y.writes)) return true;
    }
  }
  return false;
}

TEST(StreamPlanning, OrdersEveryConflictAndKeepsSideWorksBuffersAlive) {
  EXPECT_TRUE(rc::check([] {
    std::vector<Storage> storages(1 + any_below(30));
    for (Storage& storage : storages) storage.temporary_of = any_below(2);
    const int count = any_below(60);
    std::vector<RecordedLaunch> launches(count);
    std::vector<StreamId> streams;
    for (RecordedLaunch& launch : launches) {
      streams.push_back(std::array{StreamId::main, StreamId::main, StreamId::side,
                                   StreamId::all_reduce}[any_below(4)]);
      launch.launch.info.stream = streams.back();
      launch.touches.resize(1 + any_below(3));
      for (Touch& touch : launch.touches) {
        const size_t begin = any_below(3);
        touch = {&storages[any_below(std::ssize(storages))], begin, begin + 1 + any_below(2),
                 any_below(2) == 1};
      }
    }

    const StreamPlan plan = plan_streams(launches);
    const auto finishes_before = guaranteed_order(streams, plan);
    std::vector<int> every_launch(count), place(count);
    std::iota(every_launch.begin(), every_launch.end(), 0);
    RC_ASSERT(std::ranges::is_permutation(plan.latest_order, every_launch));
    for (int i = 0; i < count; ++i) place[plan.latest_order[i]] = i;

    for (int j = 0; j <= count; ++j) {
      for (int i = 0; i < j; ++i) {
        // After `runs_until`, a launch's temporaries may be given to another.
        const bool needed = j > plan.runs_until[i] || share_written_bytes(launches[i], launches[j]);
        const bool ordered = finishes_before[j][i];
        RC_ASSERT(ordered || !needed);
        if (ordered && j < count) RC_ASSERT(place[i] < place[j]);
      }
    }
  }));
}

}  // namespace
}  // namespace ddpm::test
