// Choosing and describing cards, and the few errors that are a status instead of a report.
#include "tests/simulator/runtime/call.h"

using namespace simulator;

static bool has_card(int index) { return index >= 0 && index < std::max(shared_card_count(), 1); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = std::max(shared_card_count(), 1);
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = current_card;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  if (!has_card(device)) return last_error = cudaErrorInvalidDevice;
  current_card = device;
  return cudaSuccess;
}
cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!has_card(device)) return last_error = cudaErrorInvalidDevice;
  cudaDeviceProp& out = *properties = {};
  std::strncpy(out.name, card().name, sizeof out.name - 1);
  out.major = card().capability / 10;
  out.minor = card().capability % 10;
  out.totalGlobalMem = card().memory_mib << 20;
  out.l2CacheSize = static_cast<int>(card().l2_mib << 20);
  out.multiProcessorCount = card().multiprocessors;
  out.maxThreadsPerMultiProcessor = card().threads_per_multiprocessor;
  out.sharedMemPerMultiprocessor = card().shared_bytes_per_multiprocessor;
  out.sharedMemPerBlockOptin = card().most_shared_bytes;
  out.sharedMemPerBlock = kDefaultSharedBytes;
  out.totalConstMem = out.regsPerBlock = out.regsPerMultiprocessor = 64 << 10;
  out.maxThreadsPerBlock = kMostBlockThreads;
  std::ranges::copy(kMostBlock, out.maxThreadsDim);
  std::ranges::copy(kMostGrid, out.maxGridSize);
  out.warpSize = 32;
  out.concurrentKernels = out.unifiedAddressing = out.managedMemory = out.canMapHostMemory = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp all{};
  const cudaError_t status = cudaGetDeviceProperties(&all, device);
  const std::map<cudaDeviceAttr, size_t> known = {
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin},
      {cudaDevAttrL2CacheSize, all.l2CacheSize},
      {cudaDevAttrWarpSize, all.warpSize}};
  require(known.contains(attribute), "unknown attribute of a card: {}",
          static_cast<int>(attribute));
  *value = static_cast<int>(known.at(attribute));
  return status;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  std::tie(*lowest, *highest) = std::pair(0, -5);
  return cudaSuccess;
}
cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess                 ? "no error"
         : error == cudaErrorMemoryAllocation ? "out of memory"
         : error == cudaErrorIllegalAddress   ? "an illegal memory access was encountered"
         : error == cudaErrorInvalidDevice    ? "invalid device ordinal"
                                              : "capture was not joined";
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
