// Device memory. The addresses that a program gets lie in a range that the host cannot touch, and
// are never used twice. The bytes are elsewhere, beside a record of who has touched them.
#pragma once

#include "tests/simulator/card.h"
#include "tests/simulator/numbers.h"

namespace simulator {

constexpr uint64_t kLineBytes = 64;

// What is known of 64 bytes, with a bit for each.
struct Line {
  struct Touched {
    uint64_t read, written;
  };
  enum Who { kThisWarp, kOtherWarps, kBeforeTheBarrier, kOtherBlocks };

  uint64_t initialised;
  uint64_t turn;       // when `by` was last brought up to date
  Touched by[4];       // within one piece of work
  uint64_t published;  // written by an atomic, or before a fence
};

struct Allocation {
  enum Kind { kDevice, kVariable, kPinned, kManaged };

  uint64_t address, size;
  Kind kind;
  int device;
  std::shared_ptr<std::byte> bytes;  // null once freed
  std::shared_ptr<Line> lines;

  bool host_sees() const { return kind == kPinned || kind == kManaged; }
  bool holds(uint64_t first, uint64_t count) const {
    return count <= size && first - address <= size - count;
  }
};

// Null when the card is full.
Allocation* allocate(uint64_t size, Allocation::Kind kind, int device);
void release(Allocation& allocation);
uint64_t free_bytes(int device);

// The allocation, live or freed, that `address` lies in or near. Null for a host address.
Allocation* allocation_near(uint64_t address);
// "8 bytes past the end of an allocation of 400 bytes"
std::string describe_address(uint64_t address);

// Sets what the host may do, as for mprotect, with the whole pages of a range that it can see.
void guard_from_host(uint64_t begin, uint64_t end, int protection);

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void* pointer_to(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace simulator
