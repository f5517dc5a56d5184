// Moving V neighbouring values at once: 16-byte accesses on a GPU, vector registers on the CPU.
#pragma once

#include "kernels/core/dtype.h"
#include "kernels/core/portable.h"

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

template <int V, class T>
DDPM_BOTH Stored<T, V> fetch(const T* from) {
  return *reinterpret_cast<const Stored<T, V>*>(from);
}

template <int V, class T>
DDPM_BOTH void put(T* to, const Stored<T, V>& stored) {
  *reinterpret_cast<Stored<T, V>*>(to) = stored;
}

template <int V, class T>
DDPM_BOTH Pack<V> widen(const Stored<T, V>& stored) {
  Pack<V> pack;
  DDPM_UNROLL
  for (int i = 0; i < V; ++i) pack[i] = static_cast<float>(stored.values[i]);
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
