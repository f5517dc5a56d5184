#include "tests/simulator/runtime/ordering.h"

#include <sys/mman.h>

#include <deque>

#include "tests/simulator/runtime/call.h"

namespace simulator {
namespace {

struct Timeline {
  uint64_t length = 0;
  std::deque<Footprint> recent;  // the last of its work, which the host has not waited for
};

struct History {
  std::vector<Timeline> timelines;
  Moment host;
};

// Keeps the host off pinned and managed memory that the work uses, or lets it back.
void guard(const Footprint& footprint, bool in_use) {
  for (const auto* ranges : {&footprint.read, &footprint.written}) {
    const int protection = ranges == &footprint.read ? PROT_READ : PROT_NONE;
    for (const Range& range : *ranges) {
      if (!allocation_near(range.begin)->host_sees()) continue;
      guard_from_host(range.begin, range.end, in_use ? protection : PROT_READ | PROT_WRITE);
    }
  }
}

}  // namespace

void Moment::follow(const Moment& other) {
  ended.resize(std::max(ended.size(), other.ended.size()));
  for (size_t i = 0; i < other.ended.size(); ++i) ended[i] = std::max(ended[i], other.ended[i]);
  picoseconds = std::max(picoseconds, other.picoseconds);
}

int new_timeline() {
  std::vector<Timeline>& timelines = lasting<History>().timelines;
  timelines.emplace_back();
  return static_cast<int>(timelines.size()) - 1;
}

void run_work(const Work& work, int device, int timeline, Moment& moment) {
  History& history = lasting<History>();
  moment.follow(history.host);
  std::vector<const Footprint*> unordered;
  for (size_t i = 0; i < history.timelines.size(); ++i) {
    const auto& [length, recent] = history.timelines[i];
    for (uint64_t n = length - moment.ended_on(i); n > 0; --n) {
      unordered.push_back(&recent[recent.size() - n]);
    }
  }
  std::string name = work.name;
  if (work.declared) {
    name += fmt::format(", in the launch \"{}\"", work.declared->name);
    for (const Declaration::Operand& operand : work.declared->operands) {
      if (operand.is_new) GlobalMemory::forget_contents(operand.range);
    }
  }
  GlobalMemory memory(device, work.declared.get(), std::move(unordered));
  Counts counts;
  try {
    work.run(memory, counts);
  } catch (const Fault& thrown) {
    report(thrown.what, fmt::format("{}  in {}\n{}", thrown.where, name, host_call_site()));
  }
  for (const auto& [label, count] : kCountNames) total_counts.*count += counts.*count;
  guard(history.timelines[timeline].recent.emplace_back(memory.footprint(name)), /*in_use=*/true);
  moment.ended.resize(history.timelines.size());
  moment.ended[timeline] = ++history.timelines[timeline].length;
  moment.picoseconds += static_cast<uint64_t>(counts.milliseconds() * 1e9);
}

const Moment& host_moment() { return lasting<History>().host; }

void host_waits_for(const Moment& moment) {
  History& history = lasting<History>();
  history.host.follow(moment);
  for (size_t i = 0; i < history.timelines.size(); ++i) {
    auto& [length, recent] = history.timelines[i];
    for (; recent.size() > length - history.host.ended_on(i); recent.pop_front()) {
      guard(recent.front(), /*in_use=*/false);
    }
  }
  flush_kernel_output();
}

}  // namespace simulator
