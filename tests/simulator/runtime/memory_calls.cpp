// Allocating, copying and filling. Each waits for just as much as NVIDIA's documents promise.
#include "tests/simulator/runtime/call.h"

using namespace simulator;
namespace {

cudaError_t allocate_for(const char* name, void** pointer, size_t size, Allocation::Kind kind) {
  const Call call;
  forbid_during_capture(name);
  const Allocation* made = size == 0 ? nullptr : allocate(size, kind, current_card);
  *pointer = made ? pointer_to(made->address) : nullptr;
  return made || size == 0 ? cudaSuccess : last_error = cudaErrorMemoryAllocation;
}

cudaError_t release_for(const char* name, void* pointer, bool pinned) {
  const Call call;
  if (pointer == nullptr) return cudaSuccess;
  forbid_during_capture(name);
  Allocation* found = allocation_near(address_of(pointer));
  require(found && found->bytes && found->address == address_of(pointer) &&
              (found->kind == Allocation::kPinned) == pinned,
          "{} cannot free {}", name, describe_address(address_of(pointer)));
  const int callers = std::exchange(current_card, found->device);
  cudaDeviceSynchronize();
  current_card = callers;
  release(*found);
  return cudaSuccess;
}

bool is_on_device(const void* pointer) {
  const Allocation* in = allocation_near(address_of(pointer));
  return in != nullptr && in->kind != Allocation::kPinned;
}

void check_direction(const void* pointer, bool wants_device) {
  const Allocation* in = allocation_near(address_of(pointer));
  require((in != nullptr && in->host_sees()) || is_on_device(pointer) == wants_device,
          "a copy's direction is wrong: it takes {} for the {}'s",
          describe_address(address_of(pointer)), wants_device ? "device" : "host");
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return allocate_for("cudaMalloc", pointer, size, Allocation::kDevice);
}
cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate_for("cudaMallocManaged", pointer, size, Allocation::kManaged);
}
cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return allocate_for("cudaMallocHost", pointer, size, Allocation::kPinned);
}
cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return cudaMallocHost(pointer, size);
}
cudaError_t cudaFree(void* pointer) { return release_for("cudaFree", pointer, false); }
cudaError_t cudaFreeHost(void* pointer) { return release_for("cudaFreeHost", pointer, true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Call call;
  *free = free_bytes(current_card);
  *total = card().memory_mib << 20;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Call call;
  if (size == 0) return cudaSuccess;
  if (kind != cudaMemcpyDefault) {
    check_direction(to, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice);
    check_direction(from, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice);
  }
  const uint64_t target = address_of(to), source = address_of(from);
  const bool to_pageable = !allocation_near(target), from_pageable = !allocation_near(source);
  enqueue(stream, {"a copy", [=](GlobalMemory& memory, Counts& counts) {
                     counts.global_sectors = size / 16;
                     if (!to_pageable && !from_pageable) return memory.copy(target, source, size);
                     std::memmove(to_pageable ? to : memory.touch_range(target, size, kWrite),
                                  from_pageable ? from : memory.touch_range(source, size, kRead),
                                  size);
                   }});
  return to_pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

// From pageable memory it returns once the bytes are staged, and between devices at once.
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  const Call call;
  const Allocation *target = allocation_near(address_of(to)),
                   *source = allocation_near(address_of(from));
  if (!source) cudaStreamSynchronize(nullptr);
  cudaMemcpyAsync(to, from, size, kind, nullptr);
  const bool waits = (target && target->host_sees()) || (source && source->host_sees());
  return waits ? cudaStreamSynchronize(nullptr) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  if (size == 0) return cudaSuccess;
  enqueue(stream, {"a memset", [=](GlobalMemory& memory, Counts& counts) {
                     counts.global_sectors = size / 32;
                     std::memset(memory.touch_range(address_of(to), size, kWrite), value, size);
                   }});
  return cudaSuccess;
}
cudaError_t cudaMemset(void* to, int value, size_t size) {
  const Call call;
  cudaMemsetAsync(to, value, size, nullptr);
  return is_on_device(to) ? cudaSuccess : cudaStreamSynchronize(nullptr);
}
