#include "kernels/tuning/accuracy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kernels/tuning/trial_kernels.h"

namespace ddpm {
namespace {

constexpr double kGrossError = 0.03;
constexpr int64_t kFewestSamples = 64;  // fewer say little, and get the benefit of the doubt

Accuracy accuracy_of(const Distance& distance, double limit) {
  const double error = std::max(distance.overall(), distance.at_worst());
  const auto kind = error <= limit         ? Accuracy::kAccurate
                    : error <= kGrossError ? Accuracy::kLessAccurate
                                           : Accuracy::kWrong;
  return {kind, error, limit,
          fmt::format("its error is {:.3g}%: {}", 100 * error, distance.worst_element())};
}

// Calls `use(actual, expected, place)` for each value that either side changed.
template <class Stored, class Use>
void each_changed(const Reference& reference, const std::vector<std::byte>& actual,
                  const Use& use) {
  for (size_t at = 0; at + sizeof(Stored) <= actual.size(); at += sizeof(Stored)) {
    const auto is_unchanged = [&](const std::vector<std::byte>& side) {
      return std::memcmp(&side[at], &reference.before[at], sizeof(Stored)) == 0;
    };
    if (is_unchanged(actual) && is_unchanged(reference.after)) continue;
    const auto value = [&](const std::vector<std::byte>& side) {
      Stored stored;
      std::memcpy(&stored, &side[at], sizeof stored);
      return static_cast<float>(stored);
    };
    use(value(actual), value(reference.after), static_cast<int64_t>(at / sizeof(Stored)));
  }
}

Accuracy compare_all(Device& device, const Reference& reference) {
  const DType type = reference.result.type;
  std::vector<std::byte> actual(reference.result.bytes);
  device.download(actual.data(), reference.result.address, actual.size());
  Accuracy accuracy = {.limit = reference.limit};
  if (is_float(type)) {
    Distance distance(type, /*roundings=*/2);
    with_float_type(type, [&]<class Stored>(Stored) {
      each_changed<Stored>(reference, actual, std::bind_front(&Distance::add, &distance));
    });
    distance.expect_at_least(reference.least_size * std::sqrt(reference.result.count()),
                             reference.least_size);
    accuracy = accuracy_of(distance, reference.limit);
  } else if (type == DType::u8) {
    // Structs of floats and counters. Each word is measured against itself. Read as a float, a
    // small integer is a denormal, which is in proportion to it.
    each_changed<float>(reference, actual, [&](float value, float expected, int64_t place) {
      Distance distance;
      distance.add(value, expected, place);
      const Accuracy of_word = accuracy_of(distance, reference.limit);
      if (of_word.is_worse_than(accuracy)) accuracy = of_word;
    });
  } else if (actual != reference.after) {
    const size_t at = std::ranges::mismatch(actual, reference.after).in1 - actual.begin();
    accuracy = Accuracy::wrong(fmt::format("element {} differs", at / size_of(type)));
  }
  return accuracy;
}

Accuracy compare_samples(Device& device, const Reference& reference) {
  const Input result = {reference.result.address, reference.result.type};
  const int64_t finite = summarize(device, result, reference.result.count()).finite;
  if (finite != reference.written) {
    return Accuracy::wrong(fmt::format("it writes {} numbers, not {}", finite, reference.written));
  }
  const std::vector<float> actual = gather(device, result, reference.places);
  Distance distance(result.type, reference.is_exact ? 1 : 2);
  for (size_t i = 0; i < actual.size(); ++i) {
    distance.add(actual[i], reference.values[i], reference.places[i]);
  }
  // The largest of that many values is at least twice the typical one.
  const double count = std::max<double>(actual.size(), kFewestSamples);
  distance.expect_at_least(reference.least_size * std::sqrt(count), 2 * reference.least_size);
  return accuracy_of(distance, reference.limit);
}

}  // namespace

Precision arithmetic_of(const Device& device, DType type, bool is_product) {
  if (is_half(type)) return type == DType::bf16 ? Precision::bf16 : Precision::fp16;
  return is_product && device.precision != Precision::fp32 ? Precision::tf32 : Precision::fp32;
}

void Distance::add(double actual, double expected, int64_t place) {
  const double difference = std::abs(actual - expected);
  const double excess = difference - roundings_ * rounding_at(expected);
  if (!(excess <= 0)) squares_ += excess * excess;
  expected_squares_ += expected * expected;
  largest_expected_ = std::max(largest_expected_, std::abs(expected));
  if (difference <= largest_ || std::isnan(largest_)) return;
  largest_ = difference;
  worst_ = {place, actual, expected};
}

void Distance::expect_at_least(double norm, double largest) {
  expected_squares_ = std::max(expected_squares_, norm * norm);
  largest_expected_ = std::max(largest_expected_, largest);
}

double Distance::overall() const {
  return relative(std::sqrt(squares_), std::sqrt(expected_squares_));
}

// One value may have been rounded twice, as where a bias is added by a second kernel.
double Distance::at_worst() const {
  const double explained = roundings_ > 0 ? 2 * rounding_at(largest_expected_) : 0;
  return relative(std::max(largest_ - explained, 0.0), largest_expected_);
}

std::string Distance::worst_element() const {
  return fmt::format("element {} is {:.6g}{}, not {:.6g}", worst_.place, worst_.actual,
                     std::isnan(worst_.actual) ? " (or was never written)" : "", worst_.expected);
}

// Half the step between the type's values there.
double Distance::rounding_at(double value) const {
  if (!is_half(type_)) return 0;
  const auto power = same_bits<double>(same_bits<uint64_t>(value) & uint64_t{0x7ff} << 52);
  return type_ == DType::bf16 ? power * 0x1p-8 : std::max(power, 0x1p-14) * 0x1p-11;
}

double Distance::relative(double difference, double size) const {
  if (!std::isfinite(squares_)) return INFINITY;
  return difference == 0 ? 0 : difference / size;
}

bool Accuracy::is_worse_than(const Accuracy& other) const {
  const auto share = [](const Accuracy& of) { return of.error == 0 ? 0 : of.error / of.limit; };
  return std::pair(kind, share(*this)) > std::pair(other.kind, share(other));
}

Accuracy compare_result(Device& device, const Reference& reference) {
  return reference.places.empty() ? compare_all(device, reference)
                                  : compare_samples(device, reference);
}

Reference sample_result(Device& device, const LaunchOperand& result) {
  const Input values = {result.address, result.type};
  const std::vector<int64_t> places = sample_places(result.count(), 4096);
  const std::vector<float> samples = gather(device, values, places);
  return {.result = result,
          .places = places,
          .values = {samples.begin(), samples.end()},
          .written = result.count(),
          .is_exact = false};
}

std::vector<int64_t> sample_places(int64_t size, int64_t count) {
  std::vector<int64_t> places(std::min(count, size));
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const double within = count < size ? (noise_at(0, i) + 1.0) / 2 : 0;
    places[i] = std::min(static_cast<int64_t>((i + within) * size / places.size()), size - 1);
  }
  places.front() = 0;
  places.back() = size - 1;
  return places;
}

}  // namespace ddpm
