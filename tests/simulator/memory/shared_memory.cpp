#include "tests/simulator/memory/shared_memory.h"

namespace simulator {

SharedMemory::SharedMemory(const std::vector<Range>& arrays)
    : bytes_(arrays.back().end), cells_(arrays.back().end) {
  for (const Range& array : arrays) {
    for (uint64_t i = array.begin; i < array.end; ++i) cells_[i].write.is_in_bounds = true;
  }
}

inline bool SharedMemory::races(const Visit& visit, int thread) const {
  if (visit.time < barrier_) return false;
  if (visit.warp != thread / 32) return true;
  return visit.lane != thread % 32 && visit.time >= warp_barriers_[thread / 32];
}

inline SharedMemory::Cell SharedMemory::visited(Cell cell, uint64_t address, Access access,
                                                int thread) const {
  const auto refuse_race = [&](const Visit& other, const char* did) {
    const std::string who = other.lane == kSeveral
                                ? "another thread"
                                : fmt::format("thread {}", other.warp * 32 + other.lane);
    fault("race on shared memory: {} {} the same byte, with no barrier between", who, did);
  };
  if (!cell.write.is_in_bounds) fault("out of bounds: shared memory at {:#x}", address);
  const bool is_set = cell.write.time >= block_start_;
  if (is_set && cell.write.is_in_flight) {
    fault("race on shared memory: a cp.async to the same byte has not been waited for");
  }
  if (races(cell.write, thread) && !(access == kAtomic && cell.write.is_atomic)) {
    refuse_race(cell.write, "writes");
  }
  if (access == kWrite && races(cell.read, thread)) refuse_race(cell.read, "reads");
  if (access != kWrite && !is_set)
    fault(
        "uninitialised memory: a read of shared memory that no thread has written yet; is a "
        "barrier missing?");

  Visit& visit = access == kRead ? cell.read : cell.write;
  const bool joins = races(visit, thread);
  const int warp = joins && visit.warp != thread / 32 ? kSeveral : thread / 32;
  visit = {now_,
           static_cast<uint64_t>(warp),
           static_cast<uint64_t>(joins ? kSeveral : thread % 32),
           access == kAtomic,
           false,
           true,
           false};
  return cell;
}

std::byte* SharedMemory::touch(uint64_t address, uint64_t size, Access access, int thread) {
  if (address + size > cells_.size()) fault("out of bounds: shared memory at {:#x}", address);
  Cell before{}, after{};
  for (uint64_t i = address; i < address + size; ++i) {
    // Neighbouring bytes nearly always have one history.
    if (i == address || std::memcmp(&cells_[i], &before, sizeof before) != 0) {
      before = cells_[i];
      after = visited(before, i, access, thread);
    }
    cells_[i] = after;
  }
  return &bytes_[address];
}

void SharedMemory::start_copy(uint64_t address, uint64_t size, int thread) {
  touch(address, size, kWrite, thread);
  for (uint64_t i = address; i < address + size; ++i) cells_[i].write.is_in_flight = true;
}

std::byte* SharedMemory::land_copy(uint64_t address, uint64_t size, int thread) {
  for (uint64_t i = address; i < address + size; ++i) cells_[i].write.is_in_flight = false;
  return touch(address, size, kWrite, thread);
}

}  // namespace simulator
