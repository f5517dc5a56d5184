#include "kernels/nn/embedding.h"

#include <cmath>

#include "kernels/core/parallel.h"

namespace ddpm::kernels {
namespace {

struct SinusoidalBody : Sinusoidal {
  static void run(Device& device, const Sinusoidal& args) {
    for_each(device, int64_t{args.rows} * args.width, SinusoidalBody{args});
  }

  DDPM_BOTH void operator()(int64_t at) const {
    const int half = width / 2, column = static_cast<int>(at % width);
    if (column == 2 * half) {
      out[at] = 0;
      return;
    }
    // An angle reaches 1000, where a float's spacing is 6e-5.
    const double frequency = exp(-9.210340371976184 * (column % half) / (half - frequency_shift));
    const int64_t row = at / width;
    const double position = positions.type == DType::i32
                                ? static_cast<double>(positions.as<int32_t>()[row])
                                : positions.as<float>()[row];
    const double angle = position * frequency;
    out[at] = static_cast<float>((column < half) == cosines_first ? cos(angle) : sin(angle));
  }
};

struct LookupBody : Lookup {
  static void run(Device& device, const Lookup& args) {
    for_each(device, int64_t{args.rows} * args.width, LookupBody{args});
  }

  DDPM_BOTH void operator()(int64_t at) const {
    const int64_t entry = indices[at / width];
    out[at] = entry >= 0 && entry < entries ? table[entry * width + at % width] : NAN;
  }
};

struct LookupBackwardBody : LookupBackward {
  static void run(Device& device, const LookupBackward& args) {
    for_each(device, int64_t{args.entries} * args.width, LookupBackwardBody{args});
  }

  DDPM_BOTH void operator()(int64_t at) const {
    const int64_t entry = at / width, column = at % width;
    float sum = accumulate ? d_table[at] : 0;
    for (int64_t n = 0; n < rows; ++n) {
      if (indices[n] == entry) sum += dy[n * width + column];
    }
    d_table[at] = sum;
  }
};

}  // namespace

constinit const Kernel<Sinusoidal> sinusoidal = {"sinusoidal", {{{"plain", SinusoidalBody::run}}}};
constinit const Kernel<Lookup> lookup = {"lookup", {{{"plain", LookupBody::run}}}};
constinit const Kernel<LookupBackward> lookup_backward = {"lookup_backward",
                                                          {{{"plain", LookupBackwardBody::run}}}};

}  // namespace ddpm::kernels
