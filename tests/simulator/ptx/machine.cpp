#include "tests/simulator/ptx/machine.h"

namespace simulator {

std::byte* Warp::memory(int lane, Address address, uint64_t size, Access access) {
  const uint64_t at = address.offset;
  if ((at & (size - 1)) != 0) {
    fault("misaligned: a {}-byte access at {}", size,
          address.space == Space::global ? describe_address(at) : fmt::format("offset {}", at));
  }
  if (address.space == Space::global) {
    check_has_waited(lane);
    return block->global.touch(at, size, access);
  }
  if (address.space == Space::shared) return block->shared.touch(at, size, access, thread(lane));
  const uint64_t each = local.size() / kLanes;
  if (address.space == Space::local && at + size <= each) return &local[lane * each + at];
  if (address.space == Space::param && access == kRead && at + size <= block->parameters.size()) {
    return &block->parameters[at];
  }
  fault("out of bounds: offset {} of a thread's own variables or arguments", static_cast<int>(at));
}

void Request::count(Counts& counts) {
  if (sector_count_ > 0) {
    if (!ascends) std::sort(sectors_, sectors_ + sector_count_);
    counts.global_sectors += std::unique(sectors_, sectors_ + sector_count_) - sectors_;
    counts.global_requests += 1;
  }
  counts.shared_requests += shared_lanes_ != 0;
  // A pass over the 32 banks serves 128 bytes: all the lanes, or a half or a quarter of them.
  const uint32_t words = std::max<uint32_t>(size_ / 4, 1), group = kLanes / words;
  for (uint32_t first = 0; shared_lanes_ != 0 && first < kLanes; first += group) {
    uint32_t wanted[kLanes][kLanes];
    uint8_t passes[kLanes] = {}, most = 1;
    each_lane(shared_lanes_ & kAllLanes >> (kLanes - group) << first, [&](int lane) {
      const uint32_t word = words_[lane], bank = word % kLanes;
      if (std::count(wanted[bank], wanted[bank] + passes[bank], word) > 0) return;
      wanted[bank][passes[bank]++] = word;
      most = std::max(most, passes[bank]);
    });
    counts.shared_conflicts += most - 1;
  }
}

}  // namespace simulator
