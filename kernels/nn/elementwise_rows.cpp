// The kernels that only move or add values, and the activations, on a CPU's vectors.
#include <span>
#include <vector>

#include "kernels/cpu/simd_math.h"
#include "kernels/cpu/tasks.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

using cpu::Floats;
using cpu::load_vector;
using cpu::store_vector;

// Calls `work(args, first, count)` for runs of the values, with a copy of the arguments that no
// store can be feared to change.
template <class Args, class Work>
void for_each_run(Device& device, const Args& args, const Work& work) {
  constexpr int64_t kRun = 4096;
  cpu::for_each_task(device.threads, ceil_div(args.count, kRun), [&](int64_t task, int /*worker*/) {
    work(args, task * kRun, lesser(kRun, args.count - task * kRun));
  });
}

template <Floats (*kValue)(Floats), Floats (*kSlope)(Floats)>
void activate(Device& device, const Activation& all) {
  for_each_run(device, all, [](const Activation args, int64_t first, int64_t total) {
    cpu::for_each_vector(total, [&](int64_t i, auto count) DDPM_INLINE_LAMBDA {
      const Floats x = load_vector(args.x, first + i, count);
      const Floats out =
          args.dy.data ? load_vector(args.dy, first + i, count) * kSlope(x) : kValue(x);
      store_vector(args.out, first + i, out, count);
    });
  });
}

// Calls `use(small, large, count)` for each vector of the smaller map. `large` has the places of
// its four counterparts.
template <class Use>
void for_each_square(Device& device, const Resample& args, const Use& use) {
  cpu::for_each_task(device.threads, args.rows, [&](int64_t row, int /*worker*/) {
    const int64_t channels = args.channels, down = 2 * channels * args.width;
    for (int column = 0; column < args.width; ++column) {
      const int64_t small = (row * args.width + column) * channels;
      const int64_t large = 2 * row * down + 2 * column * channels;
      cpu::for_each_vector(channels, [=](int64_t c, auto count) DDPM_INLINE_LAMBDA {
        const int64_t at = large + c;
        use(small + c, std::array{at, at + channels, at + down, at + down + channels}, count);
      });
    }
  });
}

// One part of a strip of columns.
void sum_strip(const RowSum& sum, int part, cpu::Range columns) {
  const cpu::Range rows = cpu::Range::part(sum.rows, sum.parts, part);
  std::vector<float> totals(columns.size());
  for (int64_t first = rows.begin; first < rows.end; first += 8) {
    cpu::for_each_vector(columns.size(), [&](int64_t c, auto count) DDPM_INLINE_LAMBDA {
      Floats few{};
      for (int64_t row = first; row < lesser(first + 8, rows.end); ++row)
        few += load_vector(sum.x, row * sum.columns + columns.begin + c, count);
      store_vector(&totals[c], load_vector(&totals[c], count) + few, count);
    });
  }
  const int width = sum.right_half.data ? sum.columns / 2 : sum.columns;
  for (int64_t c = columns.begin; c < columns.end; ++c) {
    const SumTarget target = c < width ? sum.out : sum.right_half;
    float& place = target.data[int64_t{part} * width + (c < width ? c : c - width)];
    place = (target.accumulate ? place : 0) + sum.scale * totals[c - columns.begin];
  }
}

}  // namespace

void by_rows(Device& device, const Combine& all) {
  for_each_run(device, all, [](const Combine args, int64_t first, int64_t total) {
    cpu::for_each_vector(total, [&](int64_t i, auto count) DDPM_INLINE_LAMBDA {
      const Floats x = args.x.data ? load_vector(args.x, first + i, count) : Floats{};
      const Floats y = args.y.data ? load_vector(args.y, first + i, count) : Floats{};
      store_vector(args.out, first + i, args.a * x + args.b * y + args.c, count);
    });
  });
}

void silu_by_rows(Device& device, const Activation& args) {
  activate<cpu::silu_of, cpu::silu_slope>(device, args);
}

void gelu_by_rows(Device& device, const Activation& args) {
  activate<cpu::of_each_element<gelu_of>, cpu::of_each_element<gelu_slope>>(device, args);
}

void gelu_tanh_by_rows(Device& device, const Activation& args) {
  activate<cpu::gelu_tanh_of, cpu::gelu_tanh_slope>(device, args);
}

void upsample_by_rows(Device& device, const Resample& args) {
  for_each_square(device, args, [args](int64_t small, const auto& large, auto count) {
    const Floats values = args.scale * load_vector(args.x, small, count);
    for (const int64_t at : large) store_vector(args.out, at, values, count);
  });
}

void downsample_by_rows(Device& device, const Resample& args) {
  for_each_square(device, args, [args](int64_t small, const auto& large, auto count) {
    Floats sum{};
    for (const int64_t at : large) sum += args.scale * load_vector(args.x, at, count);
    store_vector(args.out, small, sum, count);
  });
}

void by_rows(Device& device, const SumRows& args) {
  constexpr int kStripColumns = 1024;
  for (const RowSum& sum : std::span(args.sums, args.count)) {
    const int strips = ceil_div(sum.columns, kStripColumns);
    cpu::for_each_task(device.threads, int64_t{sum.parts} * strips, [&](int64_t task, int) {
      sum_strip(sum, task / strips,
                cpu::Range::clipped(task % strips * kStripColumns, kStripColumns, sum.columns));
    });
  }
}

}  // namespace ddpm::kernels
