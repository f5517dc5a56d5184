// A program that was built on one machine and started on an older one, as happens on clusters, says
// so instead of dying of an illegal instruction. The Python package asks a library of this file
// alone, before it loads the engine.
#include <unistd.h>

#include <cstdio>

#ifdef __x86_64__
#define DDPM_ON_ANY_CPU gnu::target("arch=x86-64")
#else
#define DDPM_ON_ANY_CPU
#endif

#define DDPM_NEED(feature, name) \
  if (!__builtin_cpu_supports(feature)) missing = name

// Why this CPU cannot run the build, or else null.
extern "C" [[DDPM_ON_ANY_CPU]] const char* ddpm_cpu_refusal() {
  const char* missing = nullptr;
#ifdef __x86_64__
  __builtin_cpu_init();
#endif
#ifdef __SSE4A__
  DDPM_NEED("sse4a", "SSE4a");
#endif
#ifdef __XOP__
  DDPM_NEED("xop", "XOP");
#endif
#if defined(__AVX512FP16__) && !defined(__clang__)
  DDPM_NEED("avx512fp16", "AVX512-FP16");
#endif
#if defined(__AVXVNNI__) && !defined(__clang__)
  DDPM_NEED("avxvnni", "AVX-VNNI");
#endif
#ifdef __AVX512BF16__
  DDPM_NEED("avx512bf16", "AVX512-BF16");
#endif
#ifdef __GFNI__
  DDPM_NEED("gfni", "GFNI");
#endif
#ifdef __AVX512VBMI2__
  DDPM_NEED("avx512vbmi2", "AVX512-VBMI2");
#endif
#ifdef __AVX512VNNI__
  DDPM_NEED("avx512vnni", "AVX512-VNNI");
#endif
#ifdef __AVX512VL__
  DDPM_NEED("avx512vl", "AVX512-VL");
#endif
#ifdef __AVX512F__
  DDPM_NEED("avx512f", "AVX-512");
#endif
#ifdef __FMA__
  DDPM_NEED("fma", "FMA");
#endif
#ifdef __AVX2__
  DDPM_NEED("avx2", "AVX2");
#endif
  if (missing == nullptr) return nullptr;
  static char text[256];
  std::snprintf(text, sizeof text,
                "was built for a CPU with %s, which this one lacks: build it on this machine, or "
                "for any with AVX2 by",
                missing);
  return text;
}

#ifndef DDPM_ONLY_ANSWERS
namespace {

// It runs before every other initialiser.
[[gnu::constructor(101), DDPM_ON_ANY_CPU]] void require_instructions_of_the_build() {
  const char* refusal = ddpm_cpu_refusal();
  if (refusal == nullptr) return;
  std::fprintf(stderr, "ddpm: this program %s -DDDPM_NATIVE=OFF\n", refusal);
  _exit(1);
}

}  // namespace
#endif
