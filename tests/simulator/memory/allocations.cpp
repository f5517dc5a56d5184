#include "tests/simulator/memory/allocations.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

namespace simulator {
namespace {

constexpr uint64_t kAddressSpace = uint64_t{1} << 42;
constexpr uint64_t kGap = 1 << 20;  // on each side, so that an overrun finds no neighbour
const auto kPage = static_cast<uint64_t>(getpagesize());

struct Heap {
  uint64_t begin, next;
  std::map<uint64_t, Allocation> allocations;  // by the start of the gap before
  std::map<int, uint64_t> used;                // by device
};

uint64_t whole_pages(uint64_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

void on_segmentation_fault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const uint64_t address = address_of(info->si_addr);
  const Allocation* near = allocation_near(address);
  if (near == nullptr) return;  // the instruction faults again, now with no handler
  const bool in_use = near->host_sees() && near->bytes && near->holds(address, 1);
  report(fmt::format("the host touches {}: {}",
                     in_use ? "memory that the device may still be using" : "device memory",
                     describe_address(address)),
         host_call_site(/*in_signal_handler=*/true));
}

// Never destroyed, since a program may free memory while it exits.
Heap& heap() {
  static Heap& instance = *[] {
    void* range =
        mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(range != MAP_FAILED, "cannot reserve addresses for the card: is ulimit -v set?");
    struct sigaction action {};
    action.sa_sigaction = on_segmentation_fault;
    action.sa_flags = SA_SIGINFO | SA_RESETHAND;
    sigaction(SIGSEGV, &action, nullptr);
    return new Heap{address_of(range), address_of(range), {}, {}};
  }();
  return instance;
}

template <class T>
std::shared_ptr<T> zeroed(uint64_t count) {
  return {static_cast<T*>(std::calloc(count, sizeof(T))), std::free};
}

// The same pages twice: at `address` for the host, where they can be guarded, and for the device.
std::shared_ptr<std::byte> map_for_both(uint64_t address, uint64_t size) {
  const int file = memfd_create("simulated", MFD_CLOEXEC);
  require(ftruncate(file, static_cast<off_t>(size)) == 0, "cannot make memory for the host");
  void* hosts =
      mmap(pointer_to(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  void* devices = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (hosts == MAP_FAILED || devices == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(devices), [=](std::byte* bytes) {
            munmap(bytes, size);
            (void)mmap(hosts, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
          }};
}

}  // namespace

uint64_t free_bytes(int device) { return (card().memory_mib << 20) - heap().used[device]; }

Allocation* allocate(uint64_t size, Allocation::Kind kind, int device) {
  if (size > free_bytes(device)) return nullptr;
  const uint64_t start = heap().next, span = whole_pages(size) + 2 * kGap;
  require(start + span <= heap().begin + kAddressSpace, "the simulator has run out of addresses");
  Allocation made{start + kGap, size, kind, device, nullptr, zeroed<Line>(size / kLineBytes + 1)};
  made.bytes = made.host_sees() ? map_for_both(made.address, size) : zeroed<std::byte>(size);
  if (!made.bytes || !made.lines) return nullptr;
  // The host's own writes cannot be seen, and variables start at zero.
  for (uint64_t i = 0; kind != Allocation::kDevice && i <= size / kLineBytes; ++i) {
    made.lines.get()[i].initialised = ~uint64_t{0};
  }
  heap().next += span;
  if (kind != Allocation::kPinned) heap().used[device] += size;
  return &(heap().allocations[start] = made);
}

void release(Allocation& allocation) {
  if (allocation.kind != Allocation::kPinned) heap().used[allocation.device] -= allocation.size;
  allocation.bytes = nullptr;
  allocation.lines = nullptr;
}

Allocation* allocation_near(uint64_t address) {
  if (address < heap().begin || address >= heap().next) return nullptr;
  return &std::prev(heap().allocations.upper_bound(address))->second;
}

std::string describe_address(uint64_t address) {
  const Allocation* near = allocation_near(address);
  if (near == nullptr) return fmt::format("address {:#x}, which is not device memory", address);
  const std::string whole =
      fmt::format("{} allocation of {} bytes", near->bytes ? "an" : "a freed", near->size);
  const uint64_t offset = address - near->address;
  if (address < near->address) return fmt::format("{} bytes before {}", -offset, whole);
  if (offset < near->size) return fmt::format("byte {} of {}", offset, whole);
  return fmt::format("{} bytes past the end of {}", offset - near->size, whole);
}

void guard_from_host(uint64_t begin, uint64_t end, int protection) {
  const Allocation& allocation = *allocation_near(begin);
  const bool to_the_end = end == allocation.address + allocation.size;
  const uint64_t first = whole_pages(begin);
  const uint64_t last = to_the_end ? whole_pages(end) : end / kPage * kPage;
  if (allocation.bytes && first < last) mprotect(pointer_to(first), last - first, protection);
}

}  // namespace simulator
