// Faults planted in kernels: `kernel_faults NAME` has one, and `kernel_faults NAME mended` has not.
// The comment "here: NAME" marks the line that the report must give.
#include <cuda_pipeline.h>

#include <cassert>
#include <string>

constexpr int kThreads = 64;
constexpr unsigned kAll = 0xffffffffU;

__global__ void past_the_end(float* x, bool mended) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < (mended ? 100 : 101)) x[i] = 1;  // here: past_the_end
}

__global__ void past_a_shared_array(float* x, bool mended) {
  __shared__ float tile[kThreads], next[kThreads];
  next[threadIdx.x] = 2;
  tile[(threadIdx.x + 1) % (mended ? kThreads : 100)] = 1;  // here: past_a_shared_array
  __syncthreads();
  if (blockIdx.x == 0) x[threadIdx.x] = tile[threadIdx.x] + next[kThreads - 1 - threadIdx.x];
}

__global__ void misaligned(float* x, bool mended) {
  if (blockIdx.x + threadIdx.x > 0) return;
  *reinterpret_cast<float4*>(x + (mended ? 4 : 2)) = {1, 2, 3, 4};  // here: misaligned
}

__global__ void uninitialised(float* x, bool mended) {
  if (blockIdx.x + threadIdx.x == 0) x[0] = x[mended ? 49 : 50];  // here: uninitialised
}

__global__ void uninitialised_shared(float* x, bool mended) {
  __shared__ float tile[kThreads];
  // What the first block wrote is not there for the second.
  if (mended || blockIdx.x == 0) tile[threadIdx.x] = static_cast<float>(threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) x[blockIdx.x] = tile[5];  // here: uninitialised_shared
}

__global__ void read_before_barrier(float* x, bool mended) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (mended) __syncthreads();
  if (threadIdx.x == 40) x[blockIdx.x] = tile[3];  // here: read_before_barrier
}

__global__ void write_before_barrier(float* x, bool mended) {
  __shared__ volatile float tile[kThreads];
  tile[threadIdx.x] = static_cast<float>(threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0) x[blockIdx.x] = tile[40];
  if (mended) __syncthreads();
  tile[threadIdx.x] = 0;  // here: write_before_barrier
}

__global__ void missing_syncwarp(float* x, bool mended) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x] = static_cast<float>(threadIdx.x);
  if (mended) __syncwarp();
  if (threadIdx.x == 0) x[blockIdx.x] = tile[1];  // here: missing_syncwarp
}

__global__ void missing_copy_wait(float* x, bool mended) {
  __shared__ float tile[kThreads];
  __pipeline_memcpy_async(&tile[threadIdx.x], &x[threadIdx.x % 50], sizeof(float));
  __pipeline_commit();
  mended ? __pipeline_wait_prior(0) : __pipeline_wait_prior(1);
  __syncthreads();
  if (threadIdx.x == 0) x[60 + blockIdx.x] = tile[40];  // here: missing_copy_wait
}

__global__ void blocks_add(float* x, bool mended) {
  if (threadIdx.x > 0) return;
  if (mended) atomicAdd(x, 1);
  if (!mended) *x += 1;  // here: blocks_add
}

__global__ void warps_add(float* x, bool mended) {
  if (threadIdx.x == 0) x[blockIdx.x] += 1;
  if (mended) __syncthreads();
  if (threadIdx.x == 32) x[blockIdx.x] += 1;  // here: warps_add
}

__global__ void lanes_store(float* x, bool mended) {
  if (threadIdx.x < 2) x[blockIdx.x] = mended ? 7 : threadIdx.x;  // here: lanes_store
}

// The last block to finish adds up what all have left.
__device__ unsigned finished_blocks;
__global__ void missing_fence(float* x, bool mended) {
  if (threadIdx.x > 0) return;
  x[blockIdx.x] = 1;
  if (mended) __threadfence();
  if (atomicAdd(&finished_blocks, 1) == 1) x[2] = x[0] + x[1];  // here: missing_fence
}

__global__ void absent_lanes(float* x, bool mended) {
  float value = x[threadIdx.x % 50];
  if (threadIdx.x < 16)
    value = __shfl_xor_sync(mended ? 0xffff : kAll, value, 1);  // here: absent_lanes
  __syncthreads();
  if (threadIdx.x == 0) x[60 + blockIdx.x] = value;
}

__global__ void two_barriers(float* /*x*/, bool mended) {
  if (mended || threadIdx.x < 32) asm volatile("bar.sync 0;");
  if (mended || threadIdx.x >= 32) asm volatile("bar.sync 1;");  // here: two_barriers
  __syncthreads();
}

__global__ void unknown_instruction(float* x, bool mended) {
  if (mended || threadIdx.x > 0) return;
  unsigned sum = 0;
  asm volatile("dp4a.u32.u32 %0, %1, %1, %1;"
               : "=r"(sum)
               : "r"(blockIdx.x));  // here: unknown_instruction
  x[blockIdx.x] = static_cast<float>(sum);
}

__global__ void unknown_call(float* /*x*/, bool mended) {
  if (!mended) *static_cast<volatile int*>(malloc(4)) = 1;  // here: unknown_call
}

__global__ void failed_assertion(float* /*x*/, bool mended) {
  assert(mended || threadIdx.x != 5);  // here: failed_assertion
}

__global__ void missing_dependency_wait(float* x, bool mended) {
#if __CUDA_ARCH__ >= 900
  if (mended) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (blockIdx.x == 0) x[threadIdx.x] = mended ? 1 : 2;  // here: missing_dependency_wait
}

int main(int count, char** words) {
  float* x = nullptr;  // half of it is set
  cudaMalloc(&x, 100 * sizeof(float));
  cudaMemset(x, 0, 50 * sizeof(float));
#define RUN_IF_NAMED(kernel)            \
  if (words[1] == std::string(#kernel)) \
  return kernel<<<2, kThreads>>>(x, count > 2), cudaDeviceSynchronize()
  RUN_IF_NAMED(past_the_end);
  RUN_IF_NAMED(past_a_shared_array);
  RUN_IF_NAMED(misaligned);
  RUN_IF_NAMED(uninitialised);
  RUN_IF_NAMED(uninitialised_shared);
  RUN_IF_NAMED(read_before_barrier);
  RUN_IF_NAMED(write_before_barrier);
  RUN_IF_NAMED(missing_syncwarp);
  RUN_IF_NAMED(missing_copy_wait);
  RUN_IF_NAMED(blocks_add);
  RUN_IF_NAMED(warps_add);
  RUN_IF_NAMED(lanes_store);
  RUN_IF_NAMED(missing_fence);
  RUN_IF_NAMED(absent_lanes);
  RUN_IF_NAMED(two_barriers);
  RUN_IF_NAMED(unknown_instruction);
  RUN_IF_NAMED(unknown_call);
  RUN_IF_NAMED(failed_assertion);
  if (words[1] != std::string("missing_dependency_wait")) return 2;
  cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch = {2, kThreads, 0, nullptr, &early, 1};
  cudaLaunchKernelEx(&launch, missing_dependency_wait, x, count > 2);
  return cudaDeviceSynchronize();
}
