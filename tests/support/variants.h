// The names of kernels' variants, so that a new variant is tested without an edit to any test.
#pragma once

#include <set>
#include <string>

#include "kernels/core/kernel.h"

namespace ddpm::test {

template <class... Args>
std::set<std::string> variant_names(const Kernel<Args>&... kernels) {
  std::set<std::string> names;
  const auto add = [&](const auto& kernel) {
    for (const auto& variant : kernel.variants) {
      if (variant.exists()) names.insert(variant.name);
    }
  };
  (add(kernels), ...);
  return names;
}

}  // namespace ddpm::test
