// Running one kernel body on either device. A body is a struct whose call operator is DDPM_BOTH.
// Put it in a .cu file: nvcc builds both paths from it, a C++ compiler only the CPU's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/portable.h"

#ifdef __CUDACC__
#include <cuda_runtime.h>
#endif

namespace ddpm {

constexpr int kWarp = 32;
constexpr int kMaxBlockThreads = 512;

// Threads that share memory. On a GPU every thread runs the body, and code outside `phase`, `sum`
// and `maximum` must come out the same for all of them. On the CPU the body runs once, and each
// of those three is a loop over the threads, so sanitizers see the real index arithmetic.
struct Block {
  int64_t index;
  int threads;
  std::byte* shared;        // 16-byte aligned
  bool* reduced = nullptr;  // the CPU notes here that `sum` or `maximum` was called

  // Calls `work(thread)` for every thread, then waits for all of them.
  template <class Work>
  DDPM_BOTH void phase(Work&& work) const {
#ifdef __CUDA_ARCH__
    work(static_cast<int>(threadIdx.x));
    __syncthreads();
#else
    // Odd blocks run backwards, so that relying on the threads' order fails here too.
    for (int i = 0; i < threads; ++i) work(index % 2 == 0 ? i : threads - 1 - i);
#endif
  }

  // Σ value(thread), added in a fixed order. `threads` must be a multiple of kWarp.
  template <class Value>
  DDPM_BOTH float sum(Value&& value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }

  template <class Value>
  DDPM_BOTH float maximum(Value&& value) const {
    return reduce(value, [](float a, float b) { return greater(a, b); });
  }

 private:
  template <class Value, class Combine>
  DDPM_BOTH float reduce(Value& value, Combine combine) const {
#ifdef __CUDA_ARCH__
    float result = value(static_cast<int>(threadIdx.x));
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      result = combine(result, __shfl_xor_sync(0xffffffffU, result, distance));
    }
    __shared__ float of_warp[kMaxBlockThreads / kWarp];
    if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = result;
    __syncthreads();
    result = of_warp[0];
    for (int warp = 1; warp < threads / kWarp; ++warp) result = combine(result, of_warp[warp]);
    __syncthreads();
#else
    if (reduced != nullptr) *reduced = true;
    float result = value(0);
    for (int thread = 1; thread < threads; ++thread) result = combine(result, value(thread));
#endif
    return result;
  }
};

// 32 threads that share nothing but their sums, so none waits for another warp. It is to a Block
// as `each_lane` is to `phase`.
struct Warp {
  int64_t index;

  template <class Work>
  DDPM_BOTH void each_lane(Work&& work) const {
#ifdef __CUDA_ARCH__
    work(static_cast<int>(threadIdx.x % kWarp));
#else
    for (int lane = 0; lane < kWarp; ++lane) work(lane);
#endif
  }

  template <class Value>
  DDPM_BOTH float sum(Value&& value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }

  template <class Value>
  DDPM_BOTH float maximum(Value&& value) const {
    return reduce(value, [](float a, float b) { return greater(a, b); });
  }

 private:
  template <class Value, class Combine>
  DDPM_BOTH static float reduce(Value& value, Combine combine) {
#ifdef __CUDA_ARCH__
    float result = value(static_cast<int>(threadIdx.x % kWarp));
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      result = combine(result, __shfl_xor_sync(0xffffffffU, result, distance));
    }
#else
    float result = value(0);
    for (int lane = 1; lane < kWarp; ++lane) result = combine(result, value(lane));
#endif
    return result;
  }
};

struct Grid {
  int64_t blocks;
  int threads = 256;  // at most kMaxBlockThreads
  size_t shared_bytes = 0;
};

namespace detail {

constexpr size_t kSharedBytesOfAnyCard = 32 << 10;  // a launch has to ask for more

// The card's limit, less room for `reduce`'s array.
inline size_t most_shared_bytes(const Device& device) { return device.shared_memory_bytes - 1024; }

#ifdef __CUDACC__
inline void check_launch(cudaError_t status) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or a later call would take the blame
  throw Error(std::string("a CUDA kernel could not be launched: ") + cudaGetErrorString(status));
}

// The newest architecture that this file is compiled for, among those that the card runs.
static inline int compiled_capability(const Device& device) {
  int newest = 0;
  for (const int architecture : {__CUDA_ARCH_LIST__}) {
    if (architecture / 10 <= device.capability) newest = greater(newest, architecture / 10);
  }
  return newest;
}

// Under programmatic dependent launch, a kernel's blocks take their places while the kernel before
// still runs. This waits for that kernel's results, and lets the next one take its places.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// kernel<<<grid>>>(arguments), for a kernel that begins with `await_earlier_kernels`.
template <class... Parameters>
void launch_kernel(Device& device, void (*kernel)(Parameters...), const Grid& grid,
                   std::type_identity_t<Parameters>... arguments) {
  // First, because it selects the GPU that the attribute is set on.
  auto* stream = static_cast<cudaStream_t>(device.stream());
  if (grid.shared_bytes > kSharedBytesOfAnyCard) {
    // Always the most, so that no launch lowers another's allowance.
    const size_t most = greater(most_shared_bytes(device), grid.shared_bytes);
    check_launch(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      static_cast<int>(most)));
  }
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  // Graphs keep this attribute from CUDA 12.3 on.
  const bool is_early =
      device.uses_dependent_launch && compiled_capability(device) >= 90 && CUDART_VERSION >= 12030;
  const cudaLaunchConfig_t launch = {static_cast<unsigned>(grid.blocks),
                                     static_cast<unsigned>(grid.threads),
                                     grid.shared_bytes,
                                     stream,
                                     &early,
                                     is_early ? 1U : 0U};
  check_launch(cudaLaunchKernelEx(&launch, kernel, arguments...));
}

template <class Body>
__global__ void __launch_bounds__(256)
    each_element(const __grid_constant__ Body body, int64_t count) {
  await_earlier_kernels();
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

// A body may say how many of its threads a multiprocessor must hold, which caps their registers.
template <class Body, class = int>
constexpr int kResidentThreads = 0;
template <class Body>
constexpr int kResidentThreads<Body, std::decay_t<decltype(Body::kResidentThreads)>> =
    Body::kResidentThreads;

template <class Body>
__global__ void __launch_bounds__(greater(kResidentThreads<Body>, kMaxBlockThreads),
                                  kResidentThreads<Body> > 0 ? 1 : 0)
    each_block(const __grid_constant__ Body body) {
  extern __shared__ __align__(16) std::byte block_memory[];
  await_earlier_kernels();
  body(Block{blockIdx.x, static_cast<int>(blockDim.x), block_memory});
}

template <class Body>
__global__ void __launch_bounds__(256) each_warp(const __grid_constant__ Body body, int64_t count) {
  await_earlier_kernels();
  const int64_t i = int64_t{blockIdx.x} * (256 / kWarp) + threadIdx.x / kWarp;
  if (i < count) body(Warp{i});
}
#else
[[noreturn]] inline void not_built_for_gpu() {
  throw Error("this kernel was compiled without nvcc, so it cannot run on a GPU");
}
#endif

}  // namespace detail

// Calls `body(i)` for every i in [0, count), in any order.
template <class Body>
void for_each(Device& device, int64_t count, const Body& body) {
  if (count == 0) return;
  if (device.is_cuda()) {
#ifdef __CUDACC__
    return detail::launch_kernel(device, detail::each_element<Body>, {ceil_div(count, 256)}, body,
                                 count);
#else
    detail::not_built_for_gpu();
#endif
  }
#ifdef _OPENMP
#pragma omp parallel for num_threads(device.threads) if (count > 2048) firstprivate(body)
#endif
  for (int64_t i = 0; i < count; ++i) body(i);
}

// Calls `body(warp)` for `count` warps, in any order.
template <class Body>
void for_each_warp(Device& device, int64_t count, const Body& body) {
  if (count == 0) return;
  if (device.is_cuda()) {
#ifdef __CUDACC__
    return detail::launch_kernel(device, detail::each_warp<Body>, {ceil_div(count, 256 / kWarp)},
                                 body, count);
#else
    detail::not_built_for_gpu();
#endif
  }
#ifdef _OPENMP
#pragma omp parallel for num_threads(device.threads) if (count > 64) firstprivate(body)
#endif
  for (int64_t i = 0; i < count; ++i) body(Warp{i});
}

// Calls `body(block)` for every block of the grid, in any order.
template <class Body>
void for_each_block(Device& device, const Grid& grid, const Body& body) {
  if (grid.blocks == 0) return;
  // The CPU checks these too, so that a grid which no GPU would take fails without one.
  if (grid.threads < 1 || grid.threads > kMaxBlockThreads || grid.blocks > INT32_MAX) {
    throw Error("a grid needs 1 to 512 threads a block and fewer than 2^31 blocks");
  }
  const bool asks_for_memory = grid.shared_bytes > detail::kSharedBytesOfAnyCard;
  if (device.tuning.for_gpu && asks_for_memory &&
      grid.shared_bytes > detail::most_shared_bytes(device)) {
    throw Error("a block may have " + std::to_string(detail::most_shared_bytes(device)) +
                " bytes of shared memory on this card, not " + std::to_string(grid.shared_bytes));
  }
  if (device.is_cuda()) {
#ifdef __CUDACC__
    return detail::launch_kernel(device, detail::each_block<Body>, grid, body);
#else
    detail::not_built_for_gpu();
#endif
  }
  bool reduced = false;
#ifdef _OPENMP
#pragma omp parallel num_threads(device.threads) if (grid.blocks > 1) reduction(|| : reduced)
#endif
  {
    // All ones is NaN: reading shared memory that nothing wrote spoils the result.
    std::vector<std::byte> shared(grid.shared_bytes, std::byte{0xff});
#ifdef _OPENMP
#pragma omp for
#endif
    for (int64_t i = 0; i < grid.blocks; ++i) body(Block{i, grid.threads, shared.data(), &reduced});
  }
  // A GPU would shuffle with threads that do not exist, and drop the last warp's part.
  if (device.tuning.for_gpu && reduced && grid.threads % kWarp != 0) {
    throw Error("a block's sum or maximum needs whole warps of 32 threads, not " +
                std::to_string(grid.threads));
  }
}

}  // namespace ddpm
