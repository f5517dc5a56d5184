// A program that was built on one machine and started on an older one, as happens on clusters, says
// so instead of dying of an illegal instruction.
#include <unistd.h>

#include <cstdio>

#ifdef __x86_64__
namespace {

// It runs before every other initialiser, and itself uses only what every x86-64 CPU has.
[[gnu::constructor(101), gnu::target("arch=x86-64")]] void require_instructions_of_the_build() {
  __builtin_cpu_init();
  const char* missing = nullptr;
#ifdef __XOP__
  if (!__builtin_cpu_supports("xop")) missing = "XOP";
#endif
#ifdef __AVX512BF16__
  if (!__builtin_cpu_supports("avx512bf16")) missing = "AVX512-BF16";
#endif
#ifdef __AVX512VBMI2__
  if (!__builtin_cpu_supports("avx512vbmi2")) missing = "AVX512-VBMI2";
#endif
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512f")) missing = "AVX-512";
#endif
#ifdef __AVX2__
  if (!__builtin_cpu_supports("avx2")) missing = "AVX2";
#endif
  if (missing == nullptr) return;
  std::fprintf(stderr,
               "ddpm: this program was built for a CPU with %s, which this one lacks: build it on "
               "this machine, or for any with AVX2 by -DDDPM_NATIVE=OFF\n",
               missing);
  _exit(1);
}

}  // namespace
#endif
