#include "engine/program/streams.h"

#include <algorithm>
#include <array>
#include <deque>

namespace ddpm {
namespace {

// More would overlap more, and hold more memory.
constexpr int kSideWindow = 8;

bool touches_temporaries(const RecordedLaunch& launch) {
  return std::ranges::any_of(launch.touches,
                             [](const Touch& touch) { return touch.storage->temporary_of != 0; });
}

std::vector<int> latest_order_of(const std::vector<StreamId>& streams,
                                 const std::vector<std::vector<int>>& waits) {
  std::vector<int> order;
  std::array<std::deque<int>, kStreamCount> queued;
  const auto satisfy = [&](const auto& self, int launch) -> void {
    for (int awaited : waits[launch]) {
      auto& queue = queued[static_cast<int>(streams[awaited])];
      while (!queue.empty() && queue.front() <= awaited) {
        const int next = queue.front();
        queue.pop_front();
        self(self, next);
        order.push_back(next);
      }
    }
  };
  const int count = static_cast<int>(streams.size());
  for (int i = 0; i < count; ++i) {
    if (streams[i] == StreamId::main) {
      satisfy(satisfy, i);
      order.push_back(i);
    } else {
      queued[static_cast<int>(streams[i])].push_back(i);
    }
  }
  satisfy(satisfy, count);
  return order;
}

}  // namespace

StreamPlan plan_streams(const std::vector<RecordedLaunch>& launches) {
  const int count = static_cast<int>(launches.size());
  std::vector<StreamId> streams(count);
  for (int i = 0; i < count; ++i) streams[i] = launches[i].launch.info.stream;

  StreamPlan plan{std::vector<std::vector<int>>(count + 1), std::vector<int>(count), {}};
  for (int i = 0; i < count; ++i) {
    plan.runs_until[i] = i;
    if (streams[i] == StreamId::main) continue;
    const bool windowed = streams[i] == StreamId::side || touches_temporaries(launches[i]);
    int join = i + 1;
    for (; join < count; ++join) {
      const bool depends =
          streams[join] != streams[i] && conflict(launches[i].touches, launches[join].touches);
      if (streams[join] == StreamId::main && (depends || (windowed && join > i + kSideWindow)))
        break;
      if (depends) plan.waits[join].push_back(i);
    }
    plan.waits[join].push_back(i);
    plan.runs_until[i] = join - 1;
  }
  plan.latest_order = latest_order_of(streams, plan.waits);
  return plan;
}

}  // namespace ddpm
