#include "engine/ops/randomness.h"

#include "engine/storage.h"
#include "kernels/core/check.h"
#include "kernels/nn/tick.h"

namespace ddpm {

Randomness::Randomness(uint64_t seed) : seed_(seed), clock_(zeroed_records<Clock>(1)) {}

void Randomness::set_clock(uint32_t step, uint32_t first_image) const {
  const Clock clock = {step, first_image};
  clock_.upload(&clock);
}

void Randomness::tick() const {
  DDPM_REQUIRE(clock_, "an absent Randomness has no clock to move on");
  launch(kernels::tick, [own = *this](Operands& use) {
    return kernels::Tick{RandomnessInternals::clock(use, own)};
  });
}

Randomness Randomness::take(uint32_t streams) {
  Randomness taken = *this;
  stream_ += streams;
  return taken;
}

Randomness Randomness::skip_images(uint32_t images) const {
  Randomness further = *this;
  further.image_offset_ += images;
  return further;
}

}  // namespace ddpm
