#include "engine/program/recording.h"

#include <atomic>

#include "engine/program/bound_launch.h"
#include "engine/program/planning_device.h"
#include "kernels/core/check.h"

namespace ddpm {

struct Recording {
  uint64_t id;
  std::vector<RecordedLaunch> launches;
  std::unique_ptr<DeferredLaunch> deferred = {};
  std::shared_ptr<const Case> whole = {};
};

namespace {

thread_local Recording* this_threads_recording = nullptr;

class Declarations : public Operands {
 public:
  explicit Declarations(LaunchInfo& info) : info_(info) {}

  std::vector<Touch> touches;
  std::string shapes;

 private:
  void* use(const Tensor& tensor, Access access, size_t bytes_moved) override {
    if (!tensor) return nullptr;
    Storage& storage = *TensorInternals::storage(tensor);
    DDPM_REQUIRE(storage.is_on_current_device(), "{}: a tensor is on {}, not on the current {}",
                 info_.name, storage.device->name(), current_device()->name());
    DDPM_REQUIRE(storage.temporary_of == 0 || storage.temporary_of == active_recording(),
                 "{}: a tensor is a temporary of another program: call keep() on it there",
                 info_.name);
    const size_t begin = TensorInternals::offset(tensor);
    touches.push_back({&storage, begin, begin + tensor.bytes(), access == kWrite});
    info_.bytes += static_cast<double>(bytes_moved);
    if (bytes_moved > largest_) {
      largest_ = bytes_moved;
      shapes = describe(tensor);
    }
    return nullptr;
  }

  LaunchInfo& info_;
  size_t largest_ = 0;
};

}  // namespace

bool conflict(const std::vector<Touch>& a, const std::vector<Touch>& b) {
  for (const Touch& x : a) {
    for (const Touch& y : b) {
      if (x.storage == y.storage && (x.writes || y.writes) && x.begin < y.end && y.begin < x.end) {
        return true;
      }
    }
  }
  return false;
}

uint64_t active_recording() { return this_threads_recording ? this_threads_recording->id : 0; }

void submit(Launch launch) {
  Declarations declared(launch.info);
  launch.bind(declared);
  if (this_threads_recording == nullptr)
    return BoundLaunch(launch).start(*current_device(), launch.info);
  if (launch.info.shapes.empty()) launch.info.shapes = declared.shapes;
  if (!current_device()->tuning.overlap) launch.info.stream = StreamId::main;

  if (deferred_launch() && conflict(deferred_launch()->touches, declared.touches))
    flush_deferred_launch();
  if (const auto& whole = this_threads_recording->whole) launch.info.cases.push_back(whole);
  if (auto* planner = dynamic_cast<PlanningDevice*>(current_device().get())) {
    planner->launches.push_back(launch.info);
  }

  auto& launches = this_threads_recording->launches;
  auto place = launches.end();
  while (launch.as_early_as_possible && place != launches.begin() &&
         !conflict(std::prev(place)->touches, declared.touches)) {
    --place;
  }
  launches.insert(place, {std::move(launch), std::move(declared.touches)});
}

std::vector<RecordedLaunch> record_launches(const std::function<void()>& record) {
  DDPM_REQUIRE(this_threads_recording == nullptr, "a Program cannot be recorded inside another");
  static std::atomic<uint64_t> recordings = 0;
  Recording recording{++recordings, {}};
  struct Stop {
    ~Stop() { this_threads_recording = nullptr; }
  } const stop;
  this_threads_recording = &recording;
  record();
  flush_deferred_launch();
  return std::move(recording.launches);
}

std::vector<Touch> touches_of(const Launch& launch) {
  LaunchInfo info = {launch.info.name};
  Declarations declared(info);
  launch.bind(declared);
  return declared.touches;
}

std::unique_ptr<DeferredLaunch>& deferred_launch() { return this_threads_recording->deferred; }

void flush_deferred_launch() {
  const std::unique_ptr<DeferredLaunch> deferred = std::move(deferred_launch());
  if (!deferred) return;
  auto whole = std::exchange(this_threads_recording->whole, nullptr);
  for (Launch& launch : deferred->release()) submit(std::move(launch));
  this_threads_recording->whole = std::move(whole);
}

PausedRecording::PausedRecording() : paused_(std::exchange(this_threads_recording, nullptr)) {}
PausedRecording::~PausedRecording() { this_threads_recording = paused_; }

CaseScope::CaseScope(std::shared_ptr<const Case> whole) {
  if (this_threads_recording) this_threads_recording->whole = std::move(whole);
}

CaseScope::~CaseScope() {
  if (this_threads_recording) this_threads_recording->whole = nullptr;
}

}  // namespace ddpm
