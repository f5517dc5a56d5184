#include "tests/simulator/memory/global_memory.h"

namespace simulator {
namespace {

constexpr const char* kAccessNames[] = {"read", "write", "atomic"};

uint64_t bits_of_bytes(uint64_t address, uint64_t size) {
  return ~uint64_t{0} >> (kLineBytes - size) << address % kLineBytes;
}

// Calls `use(address, size)` for each part of the range that lies in one line.
template <class Use>
void each_line(uint64_t address, uint64_t size, const Use& use) {
  for (const uint64_t end = address + size; address < end;) {
    const uint64_t part = std::min(end - address, kLineBytes - address % kLineBytes);
    use(address, part);
    address += part;
  }
}

void append_ranges(std::vector<Range>& ranges, uint64_t line_address, uint64_t bits) {
  while (bits != 0) {
    const int first = std::countr_zero(bits), count = std::countr_one(bits >> first);
    const uint64_t begin = line_address + first;
    if (ranges.empty() || ranges.back().end != begin) ranges.push_back({begin, begin});
    ranges.back().end += count;
    bits &= ~bits_of_bytes(first, count);
  }
}

// Shrinks `window` to the gap of `ranges` that holds `wanted`. False if there is none.
bool shrink_to_gap(Range& window, Range wanted, const std::vector<Range>& ranges) {
  const auto next = std::ranges::upper_bound(ranges, wanted.begin, {}, &Range::end);
  if (next != ranges.begin()) window.begin = std::max(window.begin, std::prev(next)->end);
  if (next != ranges.end()) window.end = std::min(window.end, next->begin);
  return window.end >= wanted.end;
}

}  // namespace

GlobalMemory::GlobalMemory(int device, const Declaration* declared,
                           std::vector<const Footprint*> unordered)
    : first_turn_(++turn_),
      block_turn_(turn_),
      barrier_turn_(turn_),
      device_(device),
      declared_(declared),
      unordered_(std::move(unordered)) {
  for (std::vector<Window>& windows : windows_) windows.emplace_back();
}

GlobalMemory::Window GlobalMemory::open_window(uint64_t address, uint64_t size,
                                               Access access) const {
  const auto refuse = [&](const std::string& kind, const std::string& more = "") {
    fault("{}: a {}-byte {} at {}{}", kind, size, kAccessNames[access], describe_address(address),
          more);
  };
  const Allocation* in = allocation_near(address);
  if (in != nullptr && !in->bytes) refuse("freed memory");
  if (in == nullptr || !in->holds(address, size)) refuse("out of bounds");
  if (!in->host_sees() && in->device != device_) refuse("another card's memory");
  Range window = {in->address, in->address + in->size};
  const Range wanted = {address, address + size};

  if (declared_ != nullptr && in->kind != Allocation::kVariable) {
    const auto operand = std::ranges::find_if(declared_->operands, [&](const auto& each) {
      return each.range.begin <= wanted.begin && wanted.end <= each.range.end &&
             (each.is_written || access == kRead);
    });
    if (operand == declared_->operands.end()) refuse("outside the declared operands");
    window = {std::max(window.begin, operand->range.begin),
              std::min(window.end, operand->range.end)};
  }
  for (const Footprint* other : unordered_) {
    const bool was_written = !shrink_to_gap(window, wanted, other->written);
    if (was_written || (access != kRead && !shrink_to_gap(window, wanted, other->read))) {
      refuse("race between streams", fmt::format(". Nothing orders it after the {} by {}",
                                                 was_written ? "write" : "read", other->name));
    }
  }
  return {window, in->address, in->bytes.get(), in->lines.get()};
}

inline const GlobalMemory::Window& GlobalMemory::window_for(uint64_t address, uint64_t size,
                                                            Access access) {
  constexpr size_t kMostWindows = 32;
  std::vector<Window>& windows = windows_[access != kRead];
  if (windows.back().holds(address, size)) [[likely]]
    return windows.back();
  for (Window& window : windows) {
    if (!window.holds(address, size)) continue;
    std::swap(window, windows.back());
    return windows.back();
  }
  if (windows.size() == kMostWindows) windows.clear();
  return windows.emplace_back(open_window(address, size, access));
}

// What "this warp" did at the line's last turn now counts as someone else's doing.
void GlobalMemory::catch_up(Line& line, uint64_t address) {
  if (line.turn < first_turn_) {
    line = {.initialised = line.initialised};
    touched_.emplace_back(address - address % kLineBytes, &line);
  }
  if (line.turn < block_turn_) touched_by_block_.push_back(&line);
  const Line::Who who = line.turn < block_turn_     ? Line::kOtherBlocks
                        : line.turn < barrier_turn_ ? Line::kBeforeTheBarrier
                                                    : Line::kOtherWarps;
  for (int nearer = 0; nearer < who; ++nearer) {
    line.by[who].read |= std::exchange(line.by[nearer].read, 0);
    line.by[who].written |= std::exchange(line.by[nearer].written, 0);
  }
  line.turn = turn_;
}

inline void GlobalMemory::mark(Line& line, uint64_t address, uint64_t bits, Access access) {
  if (line.turn != turn_) catch_up(line, address);
  const Line::Touched &warps = line.by[Line::kOtherWarps], &blocks = line.by[Line::kOtherBlocks];
  const uint64_t suspect = warps.written | blocks.written |
                           (access != kRead ? warps.read | blocks.read : 0) |
                           (access != kWrite ? ~line.initialised : 0);
  if ((suspect & bits) != 0) [[unlikely]]
    examine(line, address, bits, access);
  if (access == kRead) {
    line.by[Line::kThisWarp].read |= bits;
    return;
  }
  line.by[Line::kThisWarp].written |= bits;
  line.initialised |= bits;
  line.published = access == kAtomic ? line.published | bits : line.published & ~bits;
  block_has_used_atomics_ |= access == kAtomic;
}

void GlobalMemory::examine(const Line& line, uint64_t address, uint64_t bits, Access access) const {
  const auto refuse = [&](const char* kind, uint64_t guilty, const std::string& more) {
    if (guilty == 0) return;
    fault("{}: a {} at {}{}", kind, kAccessNames[access],
          describe_address(address - address % kLineBytes + std::countr_zero(guilty)), more);
  };
  // The one way for blocks to hand data on: each writes, fences, and counts itself with an atomic.
  const bool may_take = access == kAtomic || (block_has_fenced_ && block_has_used_atomics_);
  const uint64_t exposed = bits & ~(may_take ? line.published : 0);
  for (const Line::Who who : {Line::kOtherBlocks, Line::kOtherWarps}) {
    const char* kind = who == Line::kOtherBlocks ? "race between blocks" : "race between warps";
    refuse(kind, exposed & line.by[who].written, ", which another one writes");
    // Loops around atomicCAS read their first guess plainly.
    if (access == kWrite) refuse(kind, exposed & line.by[who].read, ", which another one reads");
  }
  if (access != kWrite) refuse("uninitialised memory", bits & ~line.initialised, "");
}

std::byte* GlobalMemory::touch(uint64_t address, uint64_t size, Access access) {
  const Window& window = window_for(address, size, access);
  mark(window.line_at(address), address, bits_of_bytes(address, size), access);
  return window.bytes + (address - window.address);
}

std::byte* GlobalMemory::touch_range(uint64_t address, uint64_t size, Access access) {
  const Window& window = window_for(address, size, access);
  each_line(address, size, [&](uint64_t first, uint64_t part) {
    mark(window.line_at(first), first, bits_of_bytes(first, part), access);
  });
  return window.bytes + (address - window.address);
}

void GlobalMemory::copy(uint64_t to, uint64_t from, uint64_t size) {
  if (to != from && to < from + size && from < to + size) fault("a copy's two ranges overlap");
  const Window source = window_for(from, size, kRead);
  std::vector<Range> unset;
  each_line(from, size, [&](uint64_t first, uint64_t part) {
    Line& line = source.line_at(first);
    if (line.turn != turn_) catch_up(line, first);
    line.by[Line::kThisWarp].read |= bits_of_bytes(first, part);
    append_ranges(unset, first - first % kLineBytes,
                  bits_of_bytes(first, part) & ~line.initialised);
  });
  std::memmove(touch_range(to, size, kWrite), source.bytes + (from - source.address), size);
  for (const Range& range : unset)
    forget_contents({range.begin - from + to, range.end - from + to});
}

void GlobalMemory::forget_contents(Range range) {
  const Allocation* in = allocation_near(range.begin);
  if (in == nullptr || !in->bytes || in->host_sees()) return;
  const uint64_t end = std::clamp(in->address + in->size, range.begin, range.end);
  each_line(range.begin, end - range.begin, [&](uint64_t first, uint64_t part) {
    in->lines.get()[(first - in->address) / kLineBytes].initialised &= ~bits_of_bytes(first, part);
  });
}

void GlobalMemory::start_block() {
  block_turn_ = barrier_turn_ = turn_ + 1;
  block_has_fenced_ = block_has_used_atomics_ = false;
  touched_by_block_.clear();
}

void GlobalMemory::fence() {
  block_has_fenced_ = true;
  for (Line* line : touched_by_block_) {
    for (int who = 0; who < Line::kOtherBlocks; ++who) line->published |= line->by[who].written;
  }
}

Footprint GlobalMemory::footprint(std::string name) {
  Footprint footprint{std::move(name), {}, {}};
  if (!std::ranges::is_sorted(touched_)) std::ranges::stable_sort(touched_);
  for (const auto& [address, line] : touched_) {
    Line::Touched all{};
    for (const Line::Touched& part : line->by) {
      all = {all.read | part.read, all.written | part.written};
    }
    append_ranges(footprint.read, address, all.read);
    append_ranges(footprint.written, address, all.written);
  }
  return footprint;
}

}  // namespace simulator
