// Checks a function of tensors, forward and backward, against its float64 counterpart.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "engine/ops.h"
#include "engine/program.h"
#include "kernels/tuning/case.h"
#include "tests/engine/reference.h"
#include "tests/support/tensors.h"

namespace ddpm::test {

// An operand, to be filled with N(mean, sigma²). An empty shape leaves it absent.
struct Operand {
  Shape shape;
  bool always_f32 = false;
  float sigma = 1, mean = 0;
  bool needs_grad = true;
};
inline Operand weight_of(Shape shape, float sigma = 1) { return {std::move(shape), true, sigma}; }

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<naive::Array>;

struct OpCase {
  std::vector<Operand> operands;
  std::function<Tensor(const Tensors&)> op;
  std::function<naive::Array(const Arrays&)> reference;
  // Rounding once to bf16 gives about 2e-3. A tolerance of 0 leaves that type out.
  double f32_tolerance = 5e-6, bf16_tolerance = 1e-2;
};

inline naive::Array array_of(const Tensor& tensor) {
  if (!tensor) return {};
  naive::Array array(tensor.shape());
  std::ranges::copy(tensor.to_vector(), array.values.begin());
  return array;
}

inline bool has_launch(const Program& program, const std::string& name) {
  return std::ranges::count(program.launches(), name, &LaunchInfo::name) > 0;
}

namespace op_check {

// Projections on a few random directions keep a vector's relative error roughly as it is. So they
// check every element of a gradient, for a few evaluations of the reference.
constexpr unsigned kDirections = 6;

template <class First, class Second>
double dot(const First& first, const Second& second) {
  double total = 0;
  for (size_t i = 0; i < first.size(); ++i) total += double{first[i]} * second[i];
  return total;
}

inline std::vector<double> projections(const std::vector<float>& gradient) {
  std::vector<double> along(kDirections);
  for (unsigned d = 0; d < kDirections; ++d) {
    along[d] = dot(gradient, random_values(gradient.size(), 1000 + d));
  }
  return along;
}

// Of Σ weights·reference, along the same directions in one operand.
inline std::vector<double> slopes(const OpCase& test, const Arrays& at, size_t operand,
                                  const std::vector<float>& weights) {
  constexpr double kStep = 1e-5;
  std::vector<double> along(kDirections);
  for (unsigned d = 0; d < kDirections; ++d) {
    const std::vector<float> direction = random_values(at[operand].count(), 1000 + d);
    for (const double step : {kStep, -kStep}) {
      Arrays moved = at;
      for (size_t i = 0; i < direction.size(); ++i) moved[operand].values[i] += step * direction[i];
      along[d] += dot(test.reference(moved).values, weights) / (2 * step);
    }
  }
  return along;
}

inline Tensor draw(const Operand& operand, DType type, unsigned seed) {
  if (operand.shape.empty()) return {};
  std::vector<float> values = random_values(element_count(operand.shape), seed);
  for (float& value : values) value = operand.mean + operand.sigma * value;
  const Tensor tensor = Tensor::from(values, operand.shape, operand.always_f32 ? DType::f32 : type);
  return operand.needs_grad ? tensor.requires_grad() : tensor;
}

// Requests that between them reach every variant of every launch. No variant is called "fastest",
// so that takes what the device chooses. "plain" also reaches the libraries.
inline std::set<std::string> variants_launched_by(const std::function<void()>& work) {
  std::set<std::string> names = {"fastest", "plain"};
  for (const LaunchInfo& launch : Program(work).launches()) {
    for (const std::string& name : launch.variants) {
      if (name != launch.variant) names.insert(name);
    }
    for (const auto& each : launch.cases) {
      for (const CaseVariant& variant : each->variants) {
        if (!variant.is_library) names.insert(variant.name);
      }
    }
  }
  return names;
}

inline void check_in(const OpCase& test, DType type, double tolerance) {
  SCOPED_TRACE(name_of(type));
  Tensors inputs;
  Arrays arrays;
  for (const Operand& operand : test.operands) {
    inputs.push_back(draw(operand, type, inputs.size()));
    arrays.push_back(array_of(inputs.back()));
  }
  const naive::Array expected = test.reference(arrays);
  const Tensor dy =
      Tensor::from(random_values(expected.count(), 99), expected.shape, test.op(inputs).type());
  std::vector<std::vector<double>> expected_slopes(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].needs_grad()) expected_slopes[i] = slopes(test, arrays, i, dy.to_vector());
  }

  Tensor y;
  const auto both_passes = [&] {
    y = test.op(inputs).keep();
    y.backward(dy);
  };
  // The gradients of `passes` backward passes have added up.
  const auto compare = [&](const char* how, double passes) {
    ASSERT_EQ(y.shape(), expected.shape) << how;
    EXPECT_LT(relative_error(y.to_vector(), expected.values), tolerance) << how;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].needs_grad()) continue;
      std::vector<double> along = projections(inputs[i].grad().to_vector());
      for (double& slope : along) slope /= passes;
      EXPECT_LT(relative_error(along, expected_slopes[i]), tolerance)
          << how << ": gradient of operand " << i << ", " << describe(inputs[i]);
    }
  };
  for (const std::string& variant : variants_launched_by(both_passes)) {
    SCOPED_TRACE(variant);
    current_device()->tuning.variants["all"] = variant;
    for (const Tensor& input : inputs) {
      if (input.needs_grad()) input.zero_grad();
    }
    both_passes();
    compare("at once", 1);
    Program(both_passes).run();
    compare("recorded, adding to the gradients", 2);
  }
  current_device()->tuning.variants.clear();
}

}  // namespace op_check

// In f32, bf16 and f16, with every variant, run at once and recorded.
inline void expect_matches_float64(const OpCase& test) {
  op_check::check_in(test, DType::f32, test.f32_tolerance);
  if (test.bf16_tolerance > 0 && has_bf16(*current_device())) {
    op_check::check_in(test, DType::bf16, test.bf16_tolerance);
  }
  if (test.bf16_tolerance > 0) op_check::check_in(test, DType::f16, test.bf16_tolerance / 4);
}

}  // namespace ddpm::test
