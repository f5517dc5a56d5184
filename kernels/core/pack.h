// Moving V neighbouring values at once: 16-byte accesses on a GPU, vector registers on the CPU.
#pragma once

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

// Both devices access memory through this type, so UBSan reports what would fault on a GPU.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Stored {
  T values[V];
};

// As pairs, or a GPU's compiler gives each value a register of its own.
template <>
struct alignas(16) Stored<bf16, kPack> {
  uint32_t pairs[kPack / 2];
};

template <int V, class T>
DDPM_BOTH Stored<T, V> fetch(const T* from) {
  return *reinterpret_cast<const Stored<T, V>*>(from);
}

template <int V, class T>
DDPM_BOTH void put(T* to, const Stored<T, V>& stored) {
  *reinterpret_cast<Stored<T, V>*>(to) = stored;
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

template <int V, class T>
DDPM_BOTH Pack<V> widen(const Stored<T, V>& stored) {
  Pack<V> pack;
  DDPM_UNROLL
  for (int i = 0; i < V; ++i) pack[i] = static_cast<float>(stored.values[i]);
  return pack;
}

DDPM_BOTH Pack<kPack> widen(const Stored<bf16, kPack>& stored) {
  Pack<kPack> pack;
  DDPM_UNROLL_ON_GPU
  for (int i = 0; i < kPack / 2; ++i) {
    pack[2 * i] = same_bits<float>(stored.pairs[i] << 16);
    pack[2 * i + 1] = same_bits<float>(stored.pairs[i] & 0xffff0000U);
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
  DDPM_UNROLL
  for (int i = 0; i < V; ++i) stored.values[i] = static_cast<T>(pack[i]);
  put(to, stored);
}

DDPM_BOTH void store(bf16* to, const Pack<kPack>& pack) {
  Stored<bf16, kPack> stored;
  DDPM_UNROLL_ON_GPU
  for (int i = 0; i < kPack / 2; ++i) {
    const float low = pack[2 * i], high = pack[2 * i + 1];
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(stored.pairs[i]) : "f"(high), "f"(low));
#else
    stored.pairs[i] = uint32_t{bf16(high).bits} << 16 | bf16(low).bits;
#endif
  }
  put(to, stored);
}

// For operands whose type, f32 or bf16, is only known at run time. Every thread takes the same
// branch, so it costs a memory-bound kernel nothing.
template <int V>
DDPM_BOTH Pack<V> load(Input from, int64_t at) {
  return from.type == DType::f32 ? load<V>(from.as<float>() + at) : load<V>(from.as<bf16>() + at);
}

template <int V>
DDPM_BOTH void store(Output to, int64_t at, const Pack<V>& pack) {
  if (to.type == DType::f32) {
    store(to.as<float>() + at, pack);
  } else {
    store(to.as<bf16>() + at, pack);
  }
}

// The pack whose i-th value is `value(i)`.
template <int V, class Value>
DDPM_BOTH Pack<V> pack_of(Value&& value) {
  Pack<V> pack;
  DDPM_UNROLL
  for (int i = 0; i < V; ++i) pack[i] = value(i);
  return pack;
}

}  // namespace ddpm
