// What lets one function body compile for both the CPU and CUDA.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define DDPM_BOTH __host__ __device__ __forceinline__
#else
#define DDPM_BOTH inline __attribute__((always_inline))
#endif

// For a short loop over a pack. A GPU unrolls it, so that arrays stay in registers; GCC keeps it
// a loop, which it then turns into single vector instructions.
#if defined(__CUDA_ARCH__)
#define DDPM_UNROLL _Pragma("unroll")
#elif defined(_OPENMP) && !defined(__clang__)
#define DDPM_UNROLL _Pragma("omp simd")
#else
#define DDPM_UNROLL
#endif

// The first is for a short loop that the CPU must not vectorise. The second is for a long loop that
// only reads memory: a GPU thread then has several loads in flight. The third is for a loop that
// seldom turns twice, and is not worth the set-up of an unrolled one.
#ifdef __CUDA_ARCH__
#define DDPM_UNROLL_ON_GPU _Pragma("unroll")
#define DDPM_LOADS_AHEAD _Pragma("unroll 4")
#define DDPM_STAY_A_LOOP _Pragma("unroll 1")
#else
#define DDPM_UNROLL_ON_GPU
#define DDPM_LOADS_AHEAD
#define DDPM_STAY_A_LOOP
#endif

namespace ddpm {

template <class T>
DDPM_BOTH constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DDPM_BOTH constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T, class U>
DDPM_BOTH constexpr T ceil_div(T a, U b) {
  return static_cast<T>((a + b - 1) / b);
}

template <class T, class U>
DDPM_BOTH constexpr T round_up(T a, U multiple) {
  return static_cast<T>(ceil_div(a, multiple) * multiple);
}

}  // namespace ddpm
