// Every plan that could be chosen for a convolution or a product, so that each is tested.
#pragma once

#include "kernels/core/problems.h"
#include "kernels/mma/geometry.h"
#include "kernels/products/cases.h"
#include "kernels/products/libraries.h"
#include "kernels/tuning/candidates.h"
#include "tests/support/devices.h"

namespace ddpm::test {

template <class Operands>
using NamedPlan = std::pair<std::string, PlanPointer<Operands>>;

// The types that the device multiplies.
inline std::vector<DType> float_types_of(const Device& device) {
  if (has_bf16(device)) return {DType::f32, DType::bf16, DType::f16};
  return {DType::f32, DType::f16};
}

// A library's chosen plan, and every candidate of the other variants.
template <class Args>
std::vector<NamedPlan<typename Args::Operands>> plans_of_each_variant(Device& device,
                                                                      const Args& call) {
  std::vector<NamedPlan<typename Args::Operands>> plans;
  for (const auto* variant : kernel_of(call.problem).serving(device, call)) {
    if (variant->is_library) {
      device.tuning.variants["all"] = "plain";
      plans.push_back({variant->name, device.libraries().plan(call.problem)});
      device.tuning.variants.clear();
      continue;
    }
    each_candidate(candidates_of(device, *variant, call), [&](const auto& candidate) {
      plans.push_back({candidate.name, candidate.build()});
      return Tried::counts;
    });
  }
  return plans;
}

template <class Args>
struct ForcedGeometry final : Plan<typename Args::Operands> {
  ForcedGeometry(Device& on, const Args& of, const mma::Geometry& as)
      : device(on), call(of), geometry(as) {}
  size_t workspace_bytes() const override { return geometry.workspace_bytes(); }
  void run(const typename Args::Operands& operands) const override {
    mma::run(device, Args{call.problem, operands}, geometry);
  }

  Device& device;
  Args call;
  mma::Geometry geometry;
};

// Every compiled tile, whole and split, which the heuristics offer only for large shapes.
template <class Args>
std::vector<NamedPlan<typename Args::Operands>> plans_of_each_tile(Device& device,
                                                                   const Args& call) {
  mma::Geometry g = mma::geometries(device, call.problem).at(0);
  std::set<std::array<int, 3>> tiles = {{g.tile_m, g.tile_n, 32}, {64, 64, 32}, {128, 128, 32}};
  if (device.capability >= 80) tiles.insert({128, 128, 64});
  if (device.shared_memory_bytes >= 144 << 10) tiles.insert({256, 128, 64});
  if (!g.is_packed) tiles = {{64, 64, 32}};  // it serves for all
  std::vector<NamedPlan<typename Args::Operands>> plans;
  for (const auto& tile : tiles) {
    for (const int splits : {1, 3}) {
      std::tie(g.tile_m, g.tile_n, g.tile_k) = std::tuple_cat(tile);
      g.splits = splits;
      plans.push_back({g.name(), std::make_shared<ForcedGeometry<Args>>(device, call, g)});
    }
  }
  return plans;
}

}  // namespace ddpm::test
