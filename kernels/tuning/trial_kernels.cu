#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"
#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

constexpr uint64_t kDigestFactor = 0x9e3779b97f4a7c15U;

template <class T>
struct TrialNoise {
  T* values;
  uint32_t seed;
  float spread, mean;

  DDPM_BOTH void operator()(int64_t i) const {
    values[i] = static_cast<T>(mean + spread * noise_at(seed, i));
  }
};

template <class T>
struct TrialNan {
  T* values;

  DDPM_BOTH void operator()(int64_t i) const { values[i] = static_cast<T>(same_bits<float>(~0U)); }
};

// Part p of P stands for elements p, p + P, p + 2P and so on.
template <class T>
struct TrialSummary {
  const T* values;
  int64_t count, part_count;
  Summary* parts;

  DDPM_BOTH void operator()(int64_t part) const {
    uint32_t finite = 0;
    uint64_t digest = 0;
    for (int64_t i = part; i < count; i += part_count) {
      const auto bits = same_bits<uint32_t>(static_cast<float>(values[i]));
      finite += (bits & 0x7f800000U) != 0x7f800000U;
      digest = digest * kDigestFactor + bits;
    }
    parts[part] = {finite, digest};
  }
};

struct TrialGather {
  Input values;
  const int64_t* places;
  float* out;

  DDPM_BOTH void operator()(int64_t i) const { out[i] = load<1>(values, places[i])[0]; }
};

// Calls `launch(address)`, and returns the `count` values that it writes there.
template <class T, class Launch>
std::vector<T> results_of(Device& device, int64_t count, const Launch& launch) {
  std::vector<T> results(count);
  const Device::Memory memory = device.allocate(count * sizeof(T));
  launch(static_cast<T*>(memory.get()));
  device.download(results.data(), memory.get(), count * sizeof(T));
  return results;
}

}  // namespace

void fill_with_noise(Device& device, Output values, int64_t count, uint32_t seed, float spread,
                     float mean) {
  with_float_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, count, TrialNoise<T>{static_cast<T*>(values.data), seed, spread, mean});
  });
}

double stored_noise(DType type, uint32_t seed, int64_t index, float spread) {
  const float value = spread * noise_at(seed, index);
  if (type == DType::f16) return static_cast<float>(f16(value));
  return type == DType::bf16 ? static_cast<float>(bf16(value)) : value;
}

void fill_with_nan(Device& device, Output values, int64_t count) {
  with_float_type(values.type, [&](auto real) {
    using T = decltype(real);
    for_each(device, count, TrialNan<T>{static_cast<T*>(values.data)});
  });
}

Summary summarize(Device& device, Input values, int64_t count) {
  const int64_t part_count = lesser<int64_t>(ceil_div(count, 64), 1 << 16);
  const auto launch = [&](Summary* parts) {
    with_float_type(values.type, [&](auto real) {
      using T = decltype(real);
      for_each(device, part_count,
               TrialSummary<T>{static_cast<const T*>(values.data), count, part_count, parts});
    });
  };
  Summary whole;
  for (const Summary& part : results_of<Summary>(device, part_count, launch)) {
    whole = {whole.finite + part.finite,
             whole.digest * kDigestFactor + (part.digest ^ part.digest >> 32)};
  }
  return whole;
}

std::vector<float> gather(Device& device, Input values, const std::vector<int64_t>& places) {
  const Device::Memory on_device = device.allocate(places.size() * sizeof(int64_t));
  device.upload(on_device.get(), places.data(), places.size() * sizeof(int64_t));
  const auto count = static_cast<int64_t>(places.size());
  return results_of<float>(device, count, [&](float* out) {
    for_each(device, count, TrialGather{values, static_cast<const int64_t*>(on_device.get()), out});
  });
}

}  // namespace ddpm
