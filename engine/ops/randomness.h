// How a launch gets at a Randomness.
#pragma once

#include "engine/ops.h"
#include "engine/program.h"
#include "kernels/core/random.h"

namespace ddpm {

struct RandomnessInternals {
  static RandomKey key(Operands& use, const Randomness& from) {
    return {from.seed_, use.read(from.clock_).as<Clock>(), from.stream_, from.image_offset_};
  }
  // For the launch that moves the clock on.
  static Clock* clock(Operands& use, const Randomness& from) {
    return use.update(from.clock_).as<Clock>();
  }
};

}  // namespace ddpm
