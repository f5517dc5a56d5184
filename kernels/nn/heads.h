// Reorders [batch, tokens, parts, heads, width] into [batch, heads, tokens, parts, width], or
// back, so that attention with several heads is a larger batch of attention with one.
// Bytes: one read and one write.
#pragma once

#include "kernels/core/kernel.h"

namespace ddpm::kernels {

struct RegroupHeads {
  int batch, tokens, parts, heads, width;
  bool split;  // false: merge
  Input x;
  Output out;
};
extern const Kernel<RegroupHeads> regroup_heads;

}  // namespace ddpm::kernels
