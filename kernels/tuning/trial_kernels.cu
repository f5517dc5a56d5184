#include "kernels/core/parallel.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

template <class T>
struct TrialNoise {
  T* values;
  uint32_t seed;

  DDPM_BOTH void operator()(int64_t i) const { values[i] = static_cast<T>(noise_at(seed, i)); }
};

template <class T>
struct TrialNan {
  T* values;

  DDPM_BOTH void operator()(int64_t i) const { values[i] = static_cast<T>(same_bits<float>(~0U)); }
};

template <class T>
struct TrialSummary {
  const T* values;
  int64_t count;
  PartSummary* parts;
  int part_count;

  DDPM_BOTH void operator()(int64_t part) const {
    PartSummary summary = {parts[part].sample_at};
    summary.sample = static_cast<float>(values[summary.sample_at]);
    for (int64_t i = part; i < count; i += part_count) {
      const auto bits = same_bits<uint32_t>(static_cast<float>(values[i]));
      summary.finite += (bits & 0x7f800000U) != 0x7f800000U;
      summary.digest = summary.digest * 0x9e3779b97f4a7c15U + bits;
    }
    parts[part] = summary;
  }
};

}  // namespace

void fill_with_noise(Device& device, Output values, int64_t count, uint32_t seed) {
  with_float_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, count, TrialNoise<T>{static_cast<T*>(values.data), seed});
  });
}

void fill_with_nan(Device& device, Output values, int64_t count) {
  with_float_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, count, TrialNan<T>{static_cast<T*>(values.data)});
  });
}

void summarize(Device& device, Input values, int64_t count, PartSummary* parts, int part_count) {
  with_float_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, part_count,
             TrialSummary<T>{static_cast<const T*>(values.data), count, parts, part_count});
  });
}

}  // namespace ddpm
