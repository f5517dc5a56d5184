// A kernel is a name and a few variants that compute the same thing from the same arguments.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "kernels/core/device.h"

namespace ddpm {

// What a launch observer has counted, by name.
using LaunchCounters = std::map<std::string, double>;

template <class Args>
struct Offer;  // kernels/core/products.h

// As a variant's `serves`, for one that launches a CUDA kernel.
template <class Args>
bool on_a_gpu(const Device& device, const Args& /*args*/) {
  return device.is_cuda();
}

template <class Args>
struct Variant {
  const char* name = nullptr;
  void (*run)(Device&, const Args&) = nullptr;
  // Whether it can take these shapes; null means always. It must not look at addresses: every
  // tensor starts on a 16-byte boundary.
  bool (*serves)(const Device&, const Args&) = nullptr;

  // Of a convolution or a product, in place of `run`: for a variant that plans ahead, needs a
  // workspace, or has several settings to be timed.
  Offer<Args> (*offer)(Device&, const Args&) = nullptr;
  // It is the device's library. "plain" asks for it, and the others are measured against it.
  bool is_library = false;
  // It rounds sums of its operands to their type before it multiplies them, and so has the limit of
  // error of kernels that round on the way.
  bool rounds_factors = false;

  bool exists() const { return run != nullptr || offer != nullptr; }
  bool can_run(const Device& device, const Args& args) const {
    return exists() && (serves == nullptr || serves(device, args));
  }
};

struct VariantName {
  std::string kernel, variant;

  bool operator==(const VariantName&) const = default;
};

// These are made at their first use, which may come from another file's static initialiser.
namespace detail {

// By the kernel's name.
template <class Args>
auto& registered_variants() {
  static std::map<std::string, std::deque<Variant<Args>>, std::less<>> all;
  return all;
}

inline std::vector<VariantName>& registered_names() {
  static std::vector<VariantName> all;
  return all;
}

}  // namespace detail

template <class Args>
struct Kernel {
  const char* name;
  std::array<Variant<Args>, 8> variants;  // the fastest first; "plain" serves everything

  // This kernel, with one more variant ahead of the others.
  constexpr Kernel preferring(const Variant<Args>& first) const {
    if (variants.back().name != nullptr) throw Error(std::string(name) + ": too many variants");
    Kernel result = {name, {first}};
    for (size_t i = 1; i < variants.size(); ++i) result.variants[i] = variants[i - 1];
    return result;
  }

  // This kernel, with one more variant after the others. It runs only where it is asked for.
  constexpr Kernel followed_by(const Variant<Args>& last) const {
    Kernel result = *this;
    size_t count = 0;
    while (variants.at(count).name != nullptr) ++count;
    result.variants[count] = last;
    return result;
  }

  // Those that can run: its own in their order, and then any that were registered.
  std::vector<const Variant<Args>*> serving(const Device& device, const Args& args) const {
    std::vector<const Variant<Args>*> found;
    const auto add = [&](const auto& list) {
      for (const Variant<Args>& variant : list) {
        if (variant.can_run(device, args)) found.push_back(&variant);
      }
    };
    add(variants);
    const auto& registered = detail::registered_variants<Args>();
    if (const auto more = registered.find(name); more != registered.end()) add(more->second);
    return found;
  }

  bool is_registered(const std::string& variant) const {
    for (const Variant<Args>& own : variants) {
      if (own.exists() && variant == own.name) return false;
    }
    return true;
  }

  // Among those that can run: the one that the device's tuning asks for, else the one that was
  // timed as the fastest, else the first.
  const Variant<Args>& choose(const Device& device, const Args& args,
                              const std::string& fastest = {}) const {
    const std::vector<const Variant<Args>*> able = serving(device, args);
    if (able.empty()) throw Error(std::string(name) + ": no variant serves these shapes");
    for (const std::string& wanted : {device.tuning.request({name, "all"}), fastest}) {
      for (const Variant<Args>* variant : able) {
        if (wanted == variant->name) return *variant;
      }
    }
    return *able[0];
  }

  void operator()(Device& device, const Args& args, const std::string& fastest = {}) const {
    const Variant<Args>& variant = choose(device, args, fastest);
    if (variant.run == nullptr) throw Error(std::string(name) + ": launch it through its op");
    variant.run(device, args);
  }
};

// Gives one of the library's kernels another variant, for the whole process. Call it before
// anything is recorded: a static initialiser may. The variant runs where the tuning asks for it,
// and for a convolution, a product, attention or GroupNorm on a GPU, wherever it passes its check
// and is the fastest.
template <class Args>
void register_variant(const Kernel<Args>& kernel, const Variant<Args>& variant) {
  const std::string name = variant.name != nullptr ? variant.name : "";
  auto& registered = detail::registered_variants<Args>()[kernel.name];
  bool is_taken = name == "plain";
  for (const auto& known : kernel.variants) is_taken |= known.exists() && name == known.name;
  for (const auto& known : registered) is_taken |= name == known.name;
  if (is_taken || name.empty() || name.find_first_of(" =\n") != std::string::npos) {
    throw Error(std::string(kernel.name) + ": a variant needs one new word as its name, not \"" +
                name + "\"");
  }
  if (!variant.exists())
    throw Error(std::string(kernel.name) + ": " + name + " has nothing to run");
  registered.push_back(variant);
  detail::registered_names().push_back({kernel.name, name});
}

}  // namespace ddpm
