// A kernel is a name and a few variants that compute the same thing from the same arguments.
#pragma once

#include <array>
#include <string>

#include "kernels/core/device.h"

namespace ddpm {

template <class Args>
struct Variant {
  const char* name = nullptr;
  void (*run)(Device&, const Args&) = nullptr;
  // Whether it can take these shapes; null means always. It must not look at addresses: every
  // tensor starts on a 16-byte boundary.
  bool (*serves)(const Device&, const Args&) = nullptr;

  bool can_run(const Device& device, const Args& args) const {
    return run != nullptr && (serves == nullptr || serves(device, args));
  }
};

template <class Args>
struct Kernel {
  const char* name;
  std::array<Variant<Args>, 6> variants;  // the fastest first; "plain" last, serving everything

  // This kernel, with one more variant ahead of the others.
  constexpr Kernel preferring(const Variant<Args>& first) const {
    if (variants.back().run != nullptr) throw Error(std::string(name) + ": too many variants");
    Kernel result = {name, {first}};
    for (size_t i = 1; i < variants.size(); ++i) result.variants[i] = variants[i - 1];
    return result;
  }

  // The variant that the device's tuning asks for if it can run, or else the first that can.
  const Variant<Args>& choose(const Device& device, const Args& args) const {
    const auto& wanted = device.tuning.variants;
    const auto wish = wanted.contains(name) ? wanted.find(name) : wanted.find("all");
    const Variant<Args>* chosen = nullptr;
    for (const auto& variant : variants) {
      if (!variant.can_run(device, args)) continue;
      if (chosen == nullptr || (wish != wanted.end() && wish->second == variant.name)) {
        chosen = &variant;
      }
    }
    if (chosen == nullptr) throw Error(std::string(name) + ": no variant serves these shapes");
    return *chosen;
  }

  void operator()(Device& device, const Args& args) const {
    choose(device, args).run(device, args);
  }
};

}  // namespace ddpm
