// Device memory as one piece of work sees it: every access is checked here.
#pragma once

#include "tests/simulator/memory/allocations.h"

namespace simulator {

enum Access { kRead, kWrite, kAtomic };

struct Range {
  uint64_t begin, end;
};

// What a launch says that it will touch.
struct Declaration {
  struct Operand {
    Range range;
    bool is_written;
    bool is_new;  // whatever it holds was left by another tensor
  };
  std::string name;
  std::vector<Operand> operands;
};

// What a piece of work did touch, in order of address.
struct Footprint {
  std::string name;
  std::vector<Range> read, written;
};

class GlobalMemory {
 public:
  // `unordered` is the earlier work that nothing makes this one wait for. `declared` may be null.
  GlobalMemory(int device, const Declaration* declared, std::vector<const Footprint*> unordered);

  // These return the bytes, or throw a Fault. A thread's access lies within one line.
  std::byte* touch(uint64_t address, uint64_t size, Access access);
  std::byte* touch_range(uint64_t address, uint64_t size, Access access);
  // Bytes that were uninitialised stay so, and only using them is a fault.
  void copy(uint64_t to, uint64_t from, uint64_t size);
  static void forget_contents(Range range);

  // Warps take turns, from one barrier to the next, and blocks run one after another.
  void start_block();
  void pass_barrier() { barrier_turn_ = turn_ + 1; }
  static void start_turn() { ++turn_; }
  void fence();

  Footprint footprint(std::string name);

 private:
  // Addresses that have passed the checks which hold for the whole piece of work.
  struct Window {
    Range range = {0, 0};
    uint64_t address = 0;  // of the allocation
    std::byte* bytes = nullptr;
    Line* lines = nullptr;

    bool holds(uint64_t first, uint64_t size) const {
      return first >= range.begin && first < range.end && size <= range.end - first;
    }
    Line& line_at(uint64_t first) const { return lines[(first - address) / kLineBytes]; }
  };

  const Window& window_for(uint64_t address, uint64_t size, Access access);
  Window open_window(uint64_t address, uint64_t size, Access access) const;
  void catch_up(Line& line, uint64_t address);
  void mark(Line& line, uint64_t address, uint64_t bits, Access access);
  void examine(const Line& line, uint64_t address, uint64_t bits, Access access) const;

  static inline uint64_t turn_ = 0;
  uint64_t first_turn_, block_turn_, barrier_turn_;
  bool block_has_fenced_ = false, block_has_used_atomics_ = false;
  int device_;
  const Declaration* declared_;
  std::vector<const Footprint*> unordered_;
  std::vector<Window> windows_[2];  // for reading and for writing, the last used at the back
  std::vector<std::pair<uint64_t, Line*>> touched_;
  std::vector<Line*> touched_by_block_;
};

}  // namespace simulator
