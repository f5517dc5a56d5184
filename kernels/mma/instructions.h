// The three instructions that a tensor-core kernel is made of. Only nvcc reads this folder's
// headers, but for mma.h and geometry.h.
//
//   cp.async   device memory → shared memory, 16 bytes a thread, through no register
//   ldmatrix   shared memory → registers, laid out as mma wants them
//   mma.sync   a warp multiplies small matrices of 16-bit floats, and adds in fp32
//
// Everything here works on blocks of 16 × 16, which the 32 lanes of a warp hold between them.
#pragma once

#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"

#define DDPM_DEVICE __device__ __forceinline__

namespace ddpm::mma {

using detail::await_earlier_kernels, detail::launch_kernel;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kIsTuring = true;  // no cp.async, no bf16, and an mma half as deep
#else
constexpr bool kIsTuring = false;
#endif

// bf16 or f16. Only the multiplication needs to know which.
using Half = uint16_t;

DDPM_DEVICE unsigned lane() { return threadIdx.x % kWarp; }
DDPM_DEVICE unsigned warp() { return threadIdx.x / kWarp; }

// threadIdx.x, read anew. What follows from it is worked out here, and not once ahead of a loop
// that has no register to spare for it.
DDPM_DEVICE unsigned thread_now() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

// A block of an operand, as four matrices of 8 × 8. A lane has two neighbours of each.
struct Fragment {
  uint32_t pairs[4];
};

// A block of the result. Lane 4g + t has columns 2t, 2t + 1, 2t + 8 and 2t + 9 of rows g and g + 8.
struct Sums {
  float values[8];

  DDPM_DEVICE static int row(int i, unsigned of = lane()) { return of / 4 + i / 2 % 2 * 8; }
  DDPM_DEVICE static int column(int i, unsigned of = lane()) {
    return of % 4 * 2 + i % 2 + i / 4 * 8;
  }

  // That is how a left operand lies too, so one product can feed the next through registers.
  template <class T>
  DDPM_DEVICE Fragment as_left_operand() const {
    return {{pair_of<T>(values[0], values[1]), pair_of<T>(values[2], values[3]),
             pair_of<T>(values[4], values[5]), pair_of<T>(values[6], values[7])}};
  }
};

// Calls `use(f16{})` or `use(bf16{})`. A kernel does this once, around its whole loop, so that it
// serves both types and the loop has no branch for them.
template <class Use>
DDPM_DEVICE void with_half_type(DType type, Use&& use) {
  if constexpr (!kIsTuring) {
    if (type == DType::bf16) return use(bf16{});
  }
  use(f16{});
}

// sums += a · b. One instruction makes 16 × 8 of the sums, and on Turing only half of their terms.
template <class T>
DDPM_DEVICE void multiply_add(Sums& sums, const Fragment& a, const Fragment& b) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    float* c = sums.values + 4 * side;
    const uint32_t *x = a.pairs, *y = b.pairs + 2 * side;
    if constexpr (kIsTuring) {
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(x[2 * k]), "r"(x[2 * k + 1]), "r"(y[k]));
      }
    } else if constexpr (std::is_same_v<T, f16>) {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    } else {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    }
  }
}

// The instructions below name shared memory by its own 32-bit addresses, which count bytes.
DDPM_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Lane 8m + r gives the address of row r of matrix m: 16 bytes of shared memory.
template <bool kTransposed>
DDPM_DEVICE Fragment load_matrices(uint32_t row) {
  Fragment f;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
                 : "r"(row)
                 : "memory");
  }
  return f;
}

// Starts to copy 16 bytes. Unless `is_inside`, it reads nothing and writes zeros.
DDPM_DEVICE void copy_async(uint32_t shared, const Half* from, bool is_inside) {
  if constexpr (!kIsTuring) {
    asm volatile(
        "{ .reg .pred outside; setp.eq.u32 outside, %2, 0;\n"
        "  cp.async.cg.shared.global [%0], [%1], 16, outside; }"
        :
        : "r"(shared), "l"(__cvta_generic_to_global(from)), "r"(int{is_inside})
        : "memory");
  }
}

// As one instruction: its four words, stored one by one, would each meet bank conflicts.
DDPM_DEVICE void store_chunk(uint32_t shared, uint4 chunk) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z), "r"(chunk.w)
               : "memory");
}

// Two values.
DDPM_DEVICE void store_pair(uint32_t shared, uint32_t pair) {
  asm volatile("st.shared.u32 [%0], %1;" : : "r"(shared), "r"(pair) : "memory");
}

// Closes a group of this thread's copies.
DDPM_DEVICE void commit_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until every thread of the block has at most kGroups groups in flight.
template <int kGroups>
DDPM_DEVICE void await_copies() {
  if constexpr (!kIsTuring) asm volatile("cp.async.wait_group %0;" ::"n"(kGroups) : "memory");
  __syncthreads();
}

}  // namespace ddpm::mma
