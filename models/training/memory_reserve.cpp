#include "models/training/memory_reserve.h"

#include <sys/mman.h>

#include <atomic>
#include <new>

namespace ddpm {
namespace {

constexpr size_t kReserveBytes = 32 << 20;
std::atomic<void*> reserved_memory = nullptr;

// It is never touched, so it counts only where allocations can fail: against a limit.
bool set_memory_aside() {
  if (reserved_memory != nullptr) return true;
  void* memory =
      mmap(nullptr, kReserveBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory != MAP_FAILED) reserved_memory = memory;
  return memory != MAP_FAILED;
}

bool release_reserve() {
  void* memory = reserved_memory.exchange(nullptr);
  return memory != nullptr && munmap(memory, kReserveBytes) == 0;
}

}  // namespace

MemoryReserve::MemoryReserve() : is_held_(std::get_new_handler() == nullptr && set_memory_aside()) {
  if (!is_held_) return;
  std::set_new_handler([] {
    if (!release_reserve()) throw std::bad_alloc();
  });
}

MemoryReserve::~MemoryReserve() {
  if (!is_held_) return;
  std::set_new_handler(nullptr);
  release_reserve();
}

bool MemoryReserve::renew() const { return !is_held_ || set_memory_aside(); }

}  // namespace ddpm
