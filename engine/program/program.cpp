#include "engine/program.h"

#include <algorithm>
#include <unordered_map>

#include "engine/program/internals.h"
#include "engine/program/memory_plan.h"
#include "engine/program/recording.h"
#include "engine/program/streams.h"
#include "kernels/core/check.h"

namespace ddpm {

struct Program::State {
  std::shared_ptr<Device> device = current_device();
  std::vector<RecordedLaunch> launches;
  StreamPlan streams;
  std::unordered_map<const Storage*, size_t> buffer_of;
  std::vector<Lifetime> buffers;
  MemoryPlan memory;

  Device::Memory arena;
  std::vector<BoundLaunch> bound;
  std::function<void()> replay;

  void find_lifetimes() {
    for (int i = 0; i < std::ssize(launches); ++i) {
      for (const Touch& touch : launches[i].touches) {
        if (touch.storage->temporary_of == 0) continue;
        const auto [entry, is_new] = buffer_of.try_emplace(touch.storage, buffers.size());
        if (is_new) buffers.push_back({touch.storage->bytes, i, i});
        int& last = buffers[entry->second].last;
        last = std::max(last, streams.runs_until[i]);
      }
    }
  }

  // Gives each launch its addresses, once the arena exists.
  void bind() {
    bound.clear();
    std::vector<std::vector<Touch>> used(buffers.size());  // so far, by buffer
    for (const RecordedLaunch& recorded : launches) {
      bound.emplace_back(recorded.launch, [&](const Tensor& tensor) {
        Storage* storage = TensorInternals::storage(tensor).get();
        const auto buffer = buffer_of.find(storage);
        if (buffer == buffer_of.end()) return std::pair{TensorInternals::address(tensor), false};
        const size_t begin = TensorInternals::offset(tensor);
        const Touch touch = {storage, begin, begin + tensor.bytes(), /*writes=*/true};
        const bool is_new = !conflict(used[buffer->second], {touch});
        used[buffer->second].push_back(touch);
        auto* place = static_cast<std::byte*>(arena.get()) + memory.offsets[buffer->second];
        return std::pair{place + begin, is_new};
      });
    }
  }

  void start(int i) {
    LaunchInfo& info = launches[i].launch.info;
    device->annotate(info.name, [&] { bound[i].start(*device, info); });
  }

  // What a GPU captures: each launch on its stream, with events as the graph's edges.
  void run_on_streams() {
    std::vector<std::shared_ptr<Event>> done(launches.size());
    for (int i = 0; i < std::ssize(launches); ++i) {
      const StreamId stream = launches[i].launch.info.stream;
      if (stream != StreamId::main) {
        const auto fork = device->mark(false);
        device->use_stream(stream);
        device->wait_for(*fork);
      }
      for (int awaited : streams.waits[i]) device->wait_for(*done[awaited]);
      start(i);
      if (stream != StreamId::main) {
        done[i] = device->mark(false);
        device->use_stream(StreamId::main);
      }
    }
    for (int awaited : streams.waits.back()) device->wait_for(*done[awaited]);
  }

  void run_all() {
    if (device->is_cuda() || !device->tuning.for_gpu) return run_on_streams();
    for (int i : streams.latest_order) start(i);
  }
};

Program::Program(const std::function<void()>& record)
    : Program(ProgramInternals::make(record_launches(record))) {}

Program ProgramInternals::make(std::vector<RecordedLaunch> launches) {
  auto state = std::make_unique<Program::State>();
  state->launches = std::move(launches);
  return Program(std::move(state));
}

const BoundLaunch& ProgramInternals::bound(Program& program, size_t index) {
  program.prepare();
  return program.state_->bound.at(index);
}

Program::Program(std::unique_ptr<State> state) : state_(std::move(state)) {
  state_->streams = plan_streams(state_->launches);
  state_->find_lifetimes();
  state_->memory = plan_memory(state_->buffers);
}

Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

void Program::prepare() {
  State& state = *state_;
  if (state.replay) return;
  state.arena = state.device->allocate(std::max(state.memory.arena_bytes, kArenaAlignment));
  state.bind();
  state.replay = state.device->capture([&state] { state.run_all(); });
}

void Program::run() {
  prepare();
  state_->replay();
}

void Program::walk(
    const std::function<void(const LaunchInfo&, const std::function<void()>& run)>& visit) {
  prepare();
  for (int i = 0; i < std::ssize(state_->launches); ++i) {
    visit(state_->launches[i].launch.info, [&] { state_->start(i); });
  }
}

std::vector<LaunchInfo> Program::launches() const {
  std::vector<LaunchInfo> infos;
  infos.reserve(state_->launches.size());
  for (const auto& recorded : state_->launches) infos.push_back(recorded.launch.info);
  return infos;
}

size_t Program::arena_bytes() const { return state_->memory.arena_bytes; }

std::string Program::listing() const {
  constexpr const char* kStreamNames[kStreamCount] = {"main", "side", "all-reduce", "transfer"};
  std::vector<double> live_change(state_->launches.size() + 1);
  for (const Lifetime& buffer : state_->buffers) {
    live_change[buffer.first] += static_cast<double>(buffer.bytes);
    live_change[buffer.last + 1] -= static_cast<double>(buffer.bytes);
  }
  std::string text = fmt::format("{:>5} {:<10} {:<28} {:>9} {:>9} {:>9}  {}\n", "#", "stream",
                                 "launch", "GFLOP", "MB moved", "MB live", "shapes");
  double live = 0;
  for (size_t i = 0; i < state_->launches.size(); ++i) {
    const LaunchInfo& info = state_->launches[i].launch.info;
    live += live_change[i];
    text += fmt::format("{:>5} {:<10} {:<28} {:>9.3f} {:>9.3f} {:>9.1f}  {}\n", i,
                        kStreamNames[static_cast<int>(info.stream)],
                        info.variant.empty() ? info.name : info.name + "/" + info.variant,
                        info.flops / 1e9, info.bytes / 1e6, live / 1e6, info.shapes);
    for (int more = 2; more <= info.count; ++more) {
      text += fmt::format("{:>15}  and its launch {} of {}\n", "", more, info.count);
    }
  }
  return text;
}

}  // namespace ddpm
