// What the rungs of chapter 9 share: how a rung is launched, and the tensor cores' instructions.
#pragma once

#include "kernels/products/variants.h"

using ddpm::bf16;

// Each block computes kTile × kTile results.
constexpr int kTile = 32;

// y[m, n] = x[m, k]·w[n, k]ᵀ. The grid has m / kTile rows of n / kTile blocks.
using Rung = void(const bf16* x, const bf16* w, bf16* y, int n, int k);

template <Rung* kKernel, int kBlockThreads>
void run_rung(ddpm::Device& device, const ddpm::MatmulCall& call) {
  const auto& [problem, operands] = call;
  const dim3 grid(problem.n / kTile, problem.m / kTile);
  kKernel<<<grid, kBlockThreads, 0, static_cast<cudaStream_t>(device.stream())>>>(
      static_cast<const bf16*>(operands.a), static_cast<const bf16*>(operands.b),
      static_cast<bf16*>(operands.c), problem.n, problem.k);
}

// A rung takes only the plainest product, in whole tiles, so that it needs no bounds checks.
inline bool rung_serves(const ddpm::Device& device, const ddpm::MatmulCall& call) {
  const ddpm::MatmulProblem& p = call.problem;
  const bool is_plain = p.batch == 1 && p.alpha == 1 && !p.bias && !p.addend && p.join == 0;
  const bool is_bf16 = p.input_type == ddpm::DType::bf16 && p.output_type == ddpm::DType::bf16;
  const bool is_dense = !p.a.transposed && p.b.transposed && p.a.row_stride == p.k &&
                        p.b.row_stride == p.k && p.c.row_stride == p.n && p.alignment >= 16;
  const bool is_whole = p.m % kTile == 0 && p.n % kTile == 0 && p.k % kTile == 0;
  return device.capability >= 80 && is_plain && is_bf16 && is_dense && is_whole;
}

// Makes a kernel one more variant of the library's matrix product.
template <Rung* kKernel, int kBlockThreads>
bool register_rung(const char* name) {
  ddpm::register_variant(ddpm::kernels::matmul,
                         {name, run_rung<kKernel, kBlockThreads>, rung_serves});
  return true;
}

// One lane's share of a 16 × 16 matrix of bf16: two values in each of four registers.
struct Fragment {
  unsigned pairs[4];
};

// The whole warp calls this, to load a 16 × 16 matrix from shared memory. Each lane passes the
// address of eight values: those in row `lane % 16`, from column `lane / 16 * 8`.
__device__ inline Fragment load_fragment(const bf16* eight_values) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(eight_values)))
               : "memory");
  return f;
}

// The whole warp calls this: sums += a·bᵀ, all 16 × 16. One mma.sync does half of the columns.
__device__ inline void multiply_add(float (&sums)[8], const Fragment& a, const Fragment& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* c = sums + 4 * half;
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[half]),
          "r"(b.pairs[half + 2]));
  }
}

// Where a lane's sums[s] lies in the warp's 16 × 16 results.
__device__ inline int row_of_sum(int lane, int s) { return lane / 4 + s / 2 % 2 * 8; }
__device__ inline int column_of_sum(int lane, int s) { return lane % 4 * 2 + s % 2 + s / 4 * 8; }
