#include "kernels/mma/geometry.h"

#include <fmt/core.h>

#include <algorithm>

namespace ddpm::mma {
namespace {

constexpr int kLeastStepsInAPart = 4;  // fewer, and filling the pipeline is most of the work

Geometry tiled(Geometry g, int tile_m, int tile_n, int tile_k = kStepDepth) {
  g.tile_m = tile_m;
  g.tile_n = tile_n;
  g.tile_k = tile_k;
  return g;
}

// Towards eight warps for each multiprocessor. No part is left empty.
Geometry split(const Device& device, Geometry g) {
  const int blocks = 256 / block_threads(g.tile_m, g.tile_n) * device.multiprocessors;
  const int64_t wanted = lesser<int64_t>(blocks / g.blocks(), g.steps() / kLeastStepsInAPart);
  g.splits = ceil_div(g.steps(), ceil_div(g.steps(), greater<int64_t>(wanted, 1)));
  return g;
}

// `narrow` is the tile for a result of a few columns or rows, where there is a kernel for one.
std::vector<Geometry> rank(const Device& device, const Geometry& product,
                           std::optional<Geometry> narrow) {
  const auto fills_card = [&](const Geometry& g) {
    return 2 * g.blocks() >= device.multiprocessors;
  };
  const Geometry small = narrow.value_or(tiled(product, 64, 64));
  const Geometry large = tiled(product, 128, 128);
  const bool suits_large = !narrow && product.m > 64 && product.n > 64;

  std::vector<Geometry> all;
  if (!fills_card(small) && split(device, small).splits > 1) all.push_back(split(device, small));
  // One block alone on a long sum is hopeless, and slow even to time.
  if (all.empty() || product.steps() <= 16 * kLeastStepsInAPart) all.push_back(small);
  if (suits_large && fills_card(split(device, large))) {
    const bool is_plenty = large.blocks() >= device.multiprocessors;
    const bool leads = is_plenty || product.steps() >= 256;
    all.insert(leads ? all.begin() : all.end(), is_plenty ? large : split(device, large));
  }
  // Deep tiles wait at half as many barriers, and the larger reads a quarter less for its sums.
  const int capability = compiled_capability(device);
  for (const int tile_m : {128, 256}) {
    const Geometry deep = split(device, tiled(product, tile_m, 128, 64));
    const bool fits =
        capability >= 80 && deep.shared_bytes(capability) <= device.shared_memory_bytes;
    if (fits && suits_large && product.is_packed && product.m > tile_m / 2 &&
        deep.steps() >= kLeastStepsInAPart && fills_card(deep)) {
      all.push_back(deep);
    }
  }
  return all;
}

}  // namespace

std::string Geometry::name() const {
  const std::string depth = tile_k == kStepDepth ? "" : fmt::format("x{}", tile_k);
  return fmt::format("{}x{}{} split={}", tile_m, tile_n, depth, splits);
}

bool has_packed_rows(const MatmulProblem& problem, const MatrixLayout& layout, int64_t columns) {
  const int64_t step = problem.batch > 1 ? layout.batch_stride : 0;
  return problem.alignment >= 16 && (layout.row_stride | step | columns) % 8 == 0;
}

std::vector<Geometry> geometries(const Device& device, const ConvProblem& problem) {
  const ConvShape& s = problem.shape;
  const int out_pixels = s.batch * s.out_height() * s.out_width();
  const int patch = s.kernel * s.kernel * s.in_channels;
  const bool is_packed =
      s.in_channels % 8 == 0 && (problem.pass == ConvPass::forward || s.out_channels % 8 == 0);
  if (problem.pass == ConvPass::weight_gradient) {
    const Geometry g = {s.out_channels, patch, out_pixels, 1, is_packed};
    return rank(device, g, g.m <= 16 ? std::optional(tiled(g, 16, 128)) : std::nullopt);
  }
  const int taps = ceil_div(s.kernel, s.stride);
  const Geometry g =
      problem.pass == ConvPass::forward
          ? Geometry{out_pixels, s.out_channels, patch, 1, is_packed}
          : Geometry{s.batch * ceil_div(s.height, s.stride) * ceil_div(s.width, s.stride),
                     s.in_channels, taps * taps * s.out_channels, s.stride * s.stride, is_packed};
  return rank(device, g, g.n <= 16 ? std::optional(tiled(g, 128, 16)) : std::nullopt);
}

std::vector<Geometry> geometries(const Device& device, const MatmulProblem& p) {
  const auto size = [](int64_t count) { return static_cast<int>(count); };
  const bool is_packed = has_packed_rows(p, p.a, p.a.transposed ? p.m : p.k) && p.join % 8 == 0 &&
                         has_packed_rows(p, p.b, p.b.transposed ? p.k : p.n);
  return rank(device, {size(p.m), size(p.n), size(p.k), size(p.batch), is_packed}, std::nullopt);
}

}  // namespace ddpm::mma
