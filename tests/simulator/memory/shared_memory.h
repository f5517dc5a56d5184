// A block's shared memory. Each byte remembers its last writer and its readers, and two accesses
// race unless one thread made both or a barrier lies between them.
#pragma once

#include "tests/simulator/memory/global_memory.h"

namespace simulator {

class SharedMemory {
 public:
  // Addresses between the arrays are out of bounds.
  explicit SharedMemory(const std::vector<Range>& arrays);

  // Returns the bytes, or throws a Fault.
  std::byte* touch(uint64_t address, uint64_t size, Access access, int thread);
  // Between these two, a `cp.async` may land at any time, so nothing may touch the bytes.
  void start_copy(uint64_t address, uint64_t size, int thread);
  std::byte* land_copy(uint64_t address, uint64_t size, int thread);

  void start_block() { block_start_ = barrier_ = ++now_; }
  void pass_barrier() { barrier_ = ++now_; }
  void pass_warp_barrier(int warp) { warp_barriers_[warp] = ++now_; }

 private:
  // One thread, or else several of one warp, or of several warps.
  struct Visit {
    uint64_t time : 48;
    uint64_t warp : 6, lane : 6;
    uint64_t is_atomic : 1, is_in_flight : 1, is_in_bounds : 1, unused : 1;
  };
  struct Cell {
    Visit write, read;
  };
  static constexpr int kSeveral = 32;

  bool races(const Visit& visit, int thread) const;
  Cell visited(Cell cell, uint64_t address, Access access, int thread) const;

  std::vector<std::byte> bytes_;
  std::vector<Cell> cells_;
  uint64_t now_ = 0, block_start_ = 0, barrier_ = 0;
  std::array<uint64_t, 32> warp_barriers_{};
};

}  // namespace simulator
