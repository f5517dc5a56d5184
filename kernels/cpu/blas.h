// The one BLAS routine that we need, and the passes that go before and after it.
#pragma once

#include <cstdint>
#include <string>

#include "kernels/core/dtype.h"

namespace ddpm::cpu {

struct BlasMatrix {
  const float* data;
  int64_t leading;  // elements between columns
  bool transposed = false;
};

// result[rows × columns] = alpha · left · right, added to the old result if `accumulate`.
// Column-major, on the calling thread. Call it inside `for_each_task`.
void gemm(int64_t rows, int64_t columns, int64_t depth, float alpha, const BlasMatrix& left,
          const BlasMatrix& right, bool accumulate, float* result, int64_t result_leading);

// With the kind of CPU that it chose its code for.
std::string blas_version();

// OpenBLAS maps this much for each thread that calls it, and spins for ever where it cannot.
constexpr size_t kBlasBufferBytes = size_t{129} << 20;

// Under a `ulimit` on memory, maps those buffers now, and returns for how many threads. Unless
// `threads` was asked for by number, it takes fewer to leave room for the model.
int reserve_blas_buffers(int threads, bool was_asked_for);

template <class T>
void widen(const T* __restrict from, float* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

// result = sums + bias + addend, rounded once. Bias and addend may be null, and the addend may be
// the result.
template <class T>
void finish(const float* sums, const T* bias, const T* addend, T* result, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    float value = sums[i];
    if (bias) value += static_cast<float>(bias[i]);
    if (addend) value += static_cast<float>(addend[i]);
    result[i] = static_cast<T>(value);
  }
}

// Adds the later slices of a split sum to the first, always in the same order.
inline void add_slices(float* first, int64_t slices, int64_t slice_stride, int64_t count) {
  for (int64_t slice = 1; slice < slices; ++slice) {
    const float* other = first + slice * slice_stride;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) first[i] += other[i];
  }
}

// An optional operand, moved on by `offset` elements.
template <class T>
const T* optional_at(const void* operand, bool present, int64_t offset) {
  return present ? static_cast<const T*>(operand) + offset : nullptr;
}

}  // namespace ddpm::cpu
