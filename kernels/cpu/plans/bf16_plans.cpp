// The same algorithms on AVX-512's bf16 instructions. They are compiled for those instructions
// whatever the build's target is, and chosen when the program runs.
#include "kernels/cpu/plans/plans.h"

#ifdef __x86_64__

// What other files share must be included here, before the target changes. Otherwise the linker
// could give them this file's copy of an inline function.
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/prefetcher.h"
#include "kernels/cpu/tasks.h"

#define DDPM_TARGET_IS_AVX512_BF16
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512bw,avx512dq,avx512vl,avx512bf16"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512bw,avx512dq,avx512vl,avx512bf16")
#endif

#include "kernels/cpu/panels.h"
#include "kernels/cpu/winograd/winograd.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace ddpm::cpu {

// Intel's cores have the instructions too, but run them no faster than fp32's.
bool has_fast_bf16() { return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"); }

std::shared_ptr<const ConvPlan> plan_winograd_in_bf16(const ConvProblem& problem, int threads) {
  return winograd::plan<bf16, Bf16Word, winograd::F23>(problem, threads);
}

std::shared_ptr<const MatmulPlan> plan_panels_in_bf16(const MatmulProblem& problem, int threads) {
  return plan_panels_of<Bf16Word, bf16>(problem, threads);
}

}  // namespace ddpm::cpu

#else

namespace ddpm::cpu {

bool has_fast_bf16() { return false; }

std::shared_ptr<const ConvPlan> plan_winograd_in_bf16(const ConvProblem&, int) {
  throw Error("bf16 products need an x86 CPU");
}

std::shared_ptr<const MatmulPlan> plan_panels_in_bf16(const MatmulProblem&, int) {
  throw Error("bf16 products need an x86 CPU");
}

}  // namespace ddpm::cpu

#endif
