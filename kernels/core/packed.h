// A kernel written once over packs of V values has two variants: "packed", and "plain" with V = 1.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"

namespace ddpm {

// `Body<V>` derives from `Args`, and has `run(device)` and a `packable()` that says whether rows
// and counts divide by V.
template <class Args, template <int> class Body, int V = kPack>
constexpr Kernel<Args> packed_kernel(const char* name) {
  return {name,
          {{{"packed", [](Device& device, const Args& args) { Body<V>{args}.run(device); },
             [](const Device&, const Args& args) { return Body<V>{args}.packable(); }},
            {"plain", [](Device& device, const Args& args) { Body<1>{args}.run(device); }}}}};
}

// The kernel, with a variant "rows" for the CPU's vectors ahead of its others.
template <class Args>
constexpr Kernel<Args> with_rows(const Kernel<Args>& kernel,
                                 std::type_identity_t<void (*)(Device&, const Args&)> run) {
  return kernel.preferring(
      {"rows", run, [](const Device& device, const Args&) { return !device.tuning.for_gpu; }});
}

// The variant that is written as textbook CUDA. A build without nvcc does not have it.
template <class Args>
constexpr Variant<Args> simple_variant([[maybe_unused]] void (*run)(Device&, const Args&)) {
#ifdef __CUDACC__
  return {"simple", run, on_a_gpu<Args>};
#else
  return {};
#endif
}

}  // namespace ddpm
