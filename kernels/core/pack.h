// Moving V neighbouring values at once: 16-byte accesses on a GPU, vector registers on the CPU.
#pragma once

#include <type_traits>

#include "kernels/core/dtype.h"
#include "kernels/core/portable.h"

#ifdef __CUDACC__
#include <cuda_pipeline_primitives.h>
#endif

namespace ddpm {

constexpr int kPack = 8;  // 16 bytes of bf16

template <int V>
struct Pack {
  float values[V];

  DDPM_BOTH float& operator[](int i) { return values[i]; }
  DDPM_BOTH float operator[](int i) const { return values[i]; }
};

template <class T, int V>
constexpr bool kIsPaired = sizeof(T) == 2 && !std::is_integral_v<T> && V % 4 == 0;

// Both devices access memory through this type, so UBSan reports what would fault on a GPU.
template <class T, int V, bool = kIsPaired<T, V>>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Stored {
  T values[V];
};

// As pairs, or a GPU's compiler gives each value a register of its own.
template <class T, int V>
struct alignas(2 * V < 16 ? 2 * V : 16) Stored<T, V, true> {
  uint32_t pairs[V / 2];
};

template <int V, class T>
DDPM_BOTH Stored<T, V> fetch(const T* from) {
  return *reinterpret_cast<const Stored<T, V>*>(from);
}

template <int V, class T, bool kPaired>
DDPM_BOTH void put(T* to, const Stored<T, V, kPaired>& stored) {
#ifdef __CUDA_ARCH__
  // nvcc splits a struct's copy into words, and does not always join them again.
  if constexpr (kPaired && V == kPack) {
    const auto& [a, b, c, d] = stored.pairs;
    if (__isGlobal(to)) return __stwb(reinterpret_cast<uint4*>(to), {a, b, c, d});
  } else if constexpr (std::is_same_v<T, float> && V % 4 == 0) {
    if (__isGlobal(to)) {
      DDPM_UNROLL
      for (int i = 0; i < V; i += 4) {
        const float* four = stored.values + i;
        __stwb(reinterpret_cast<float4*>(to + i), {four[0], four[1], four[2], four[3]});
      }
      return;
    }
  }
#endif
  *reinterpret_cast<Stored<T, V>*>(to) = stored;
}

// Two values of bf16 or f16 in one word.
template <class T>
DDPM_BOTH uint32_t pair_of(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (std::is_same_v<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return uint32_t{T(high).bits} << 16 | T(low).bits;
#endif
}

// Starts a copy from device memory to shared memory. It takes no register, so a thread can have
// all of its copies in flight at once. Before Ampere, and on the CPU, it is an ordinary copy.
template <int V, class T>
DDPM_BOTH void start_copy(T* shared, const T* from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  static_assert(sizeof(T) * V % 16 == 0);
  for (size_t i = 0; i < V; i += 16 / sizeof(T)) __pipeline_memcpy_async(shared + i, from + i, 16);
#else
  put(shared, fetch<V>(from));
#endif
}

// Waits for this thread's own copies.
DDPM_BOTH void finish_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __pipeline_commit();
  __pipeline_wait_prior(0);
  asm volatile("" ::: "memory");  // no read of shared memory may move above the wait
#endif
}

template <int V, class T, bool kPaired>
DDPM_BOTH Pack<V> widen(const Stored<T, V, kPaired>& stored) {
  Pack<V> pack;
  if constexpr (!kPaired) {
    DDPM_UNROLL
    for (int i = 0; i < V; ++i) pack[i] = static_cast<float>(stored.values[i]);
  } else if constexpr (std::is_same_v<T, bf16>) {
    DDPM_UNROLL_ON_GPU
    for (int i = 0; i < V / 2; ++i) {
#ifdef __CUDA_ARCH__
      asm("shl.b32 %0, %1, 16;" : "=f"(pack[2 * i]) : "r"(stored.pairs[i]));
      asm("and.b32 %0, %1, 0xffff0000;" : "=f"(pack[2 * i + 1]) : "r"(stored.pairs[i]));
#else
      pack[2 * i] = same_bits<float>(stored.pairs[i] << 16);
      pack[2 * i + 1] = same_bits<float>(stored.pairs[i] & 0xffff0000U);
#endif
    }
  } else {
    DDPM_UNROLL
    for (int i = 0; i < V; ++i) {
      T half;
      half.bits = static_cast<uint16_t>(stored.pairs[i / 2] >> (i % 2 * 16));
      pack[i] = static_cast<float>(half);
    }
  }
  return pack;
}

template <int V, class T>
DDPM_BOTH Pack<V> load(const T* from) {
  return widen(fetch<V>(from));
}

template <int V, class T>
DDPM_BOTH void store(T* to, const Pack<V>& pack) {
  Stored<T, V> stored;
  if constexpr (kIsPaired<T, V>) {
    DDPM_UNROLL_ON_GPU
    for (int i = 0; i < V / 2; ++i) stored.pairs[i] = pair_of<T>(pack[2 * i], pack[2 * i + 1]);
  } else {
    DDPM_UNROLL
    for (int i = 0; i < V; ++i) stored.values[i] = static_cast<T>(pack[i]);
  }
  put(to, stored);
}

// For operands whose type, f32, bf16 or f16, is only known at run time. Every thread takes the same
// branch, so it costs a memory-bound kernel nothing.
template <int V>
DDPM_BOTH Pack<V> load(Input from, int64_t at) {
  if (from.type == DType::f32) return load<V>(from.as<float>() + at);
  return from.type == DType::bf16 ? load<V>(from.as<bf16>() + at) : load<V>(from.as<f16>() + at);
}

template <int V>
DDPM_BOTH void store(Output to, int64_t at, const Pack<V>& pack) {
  if (to.type == DType::f32) {
    store(to.as<float>() + at, pack);
  } else if (to.type == DType::bf16) {
    store(to.as<bf16>() + at, pack);
  } else {
    store(to.as<f16>() + at, pack);
  }
}

// One value of such an operand.
DDPM_BOTH float load_one(Input from, int64_t at) { return load<1>(from, at)[0]; }
DDPM_BOTH void store_one(Output to, int64_t at, float value) { store(to, at, Pack<1>{value}); }

// The pack whose i-th value is `value(i)`.
template <int V, class Value>
DDPM_BOTH Pack<V> pack_of(Value&& value) {
  Pack<V> pack;
  DDPM_UNROLL
  for (int i = 0; i < V; ++i) pack[i] = value(i);
  return pack;
}

}  // namespace ddpm
