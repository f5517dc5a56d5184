// dg = Gᵀ [ Σ_tiles (A dy Aᵀ) ⊙ (Bᵀ x B) ] G
//
// A task sums one block of filters over one slice of the tiles; the slices are then added in order.
#pragma once

#include <algorithm>

#include "kernels/core/products.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/winograd/tiles.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {
namespace winograd {

template <class T, class Word, class F>
class WeightGradient final : public ConvPlan {
 public:
  WeightGradient(const ConvProblem& problem, int threads)
      : WeightGradient(problem.shape, skips_zeros<F>(problem), threads) {}

  WeightGradient(const ConvShape& shape, bool skips, int threads)
      : skips_zeros_(skips),
        input_{shape.height, shape.width, shape.in_channels},
        output_{shape.out_height(), shape.out_width(), shape.out_channels},
        grid_(F::kOutputs, shape.batch, output_),
        input_reader_(grid_, input_, shape.pad_before),
        gradient_reader_(grid_, output_, 0),
        threads_(threads),
        input_blocks_(ceil_div(input_.channels, kInputBlock)),
        blocks_(input_blocks_ * ceil_div(output_.channels, kOutputBlock)),
        slices_(std::clamp<int64_t>(grid_.count / (4 * kTileStep), 1,
                                    ceil_div(kEnoughTasks, blocks_))) {
    const int64_t inputs = lesser<int64_t>(input_.channels, kInputBlock);
    const int64_t outputs = lesser<int64_t>(output_.channels, kOutputBlock);
    const int64_t words = ceil_div(lesser(grid_.count, kTileStep), Word::kTerms);
    input_layout_ = {words, inputs};
    gradient_layout_ = {words, outputs};
    sum_layout_ = {outputs, inputs};

    const int workers = count_workers(threads, slices_ * blocks_);
    inputs_ = layout_.reserve(input_layout_.floats(), workers);
    gradients_ = layout_.reserve(gradient_layout_.floats(), workers);
    sums_ = layout_.reserve(sum_layout_.floats(), workers);
    if (slices_ > 1) partial_ = layout_.reserve(output_.channels * filter_size(), slices_);
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const ConvOperands& operands) const override {
    auto* result = static_cast<T*>(operands.result);
    for_each_task(threads_, slices_ * blocks_, [&](int64_t task, int worker) {
      const int64_t slice = task / blocks_;
      const int64_t block = task % blocks_;
      const Range cs =
          Range::clipped(block % input_blocks_ * kInputBlock, kInputBlock, input_.channels);
      const Range ks =
          Range::clipped(block / input_blocks_ * kOutputBlock, kOutputBlock, output_.channels);
      const float* sums =
          sum_tiles(operands, Range::part(grid_.count, slices_, slice), ks, cs, worker);
      if (slices_ == 1) return write_filters(sums, ks, cs, result);
      write_filters(sums, ks, cs, partial_.in(operands.workspace, slice));
    });
    if (slices_ == 1) return;
    for_each_task(threads_, output_.channels, [&](int64_t k, int /*worker*/) {
      float* filter = partial_.in(operands.workspace) + k * filter_size();
      add_slices(filter, slices_, partial_.stride, filter_size());
      finish<T>(filter, nullptr, nullptr, result + k * filter_size(), filter_size());
    });
  }

 private:
  // With these the sums and both sets of tiles come to about the size of an L2 cache.
  static constexpr int64_t kInputBlock = 64, kOutputBlock = F::kPositions == 16 ? 128 : 64;
  static constexpr int64_t kTileStep = (F::kPositions == 16 ? 64 : 32) * Word::kTerms;
  static constexpr int64_t kEnoughTasks = 16;

  int64_t filter_size() const { return int64_t{9} * input_.channels; }

  const float* sum_tiles(const ConvOperands& operands, Range tiles, Range ks, Range cs,
                         int worker) const {
    float* inputs = inputs_.in(operands.workspace, worker);
    float* gradients = gradients_.in(operands.workspace, worker);
    float* sums = sums_.in(operands.workspace, worker);
    const int64_t steps = ceil_div(tiles.size(), kTileStep);
    for (int64_t step = 0; step < steps; ++step) {
      const Range part = Range::part(tiles.size(), steps, step);
      const Range some{tiles.begin + part.begin, tiles.begin + part.end};
      input_reader_.read_tiles_as_words(operands.second, some, cs, input_layout_, inputs);
      gradient_reader_.read_tiles_as_words(operands.first, some, ks, gradient_layout_, gradients);
      const Range next = Range::clipped(some.end, kTileStep, grid_.count);
      Prefetcher ahead({input_reader_.footprint(operands.second, next, cs),
                        gradient_reader_.footprint(operands.first, next, ks)},
                       F::kPositions * count_blocks(ks.size(), cs.size()));
      for (int position = 0; position < F::kPositions; ++position) {
        if (skips_zeros_ && F::is_zero_if_upsampled(position)) {
          if (step == 0)
            std::fill_n(sums + position * sum_layout_.position_stride, sum_layout_.position_stride,
                        0.0F);
          continue;
        }
        multiply<Word>({ks.size(), cs.size(), ceil_div(some.size(), Word::kTerms),
                        gradients + position * gradient_layout_.position_stride, 1,
                        gradient_layout_.row_stride,
                        inputs + position * input_layout_.position_stride, input_layout_.row_stride,
                        sums + position * sum_layout_.position_stride, sum_layout_.row_stride,
                        /*accumulate=*/step > 0},
                       ahead);
      }
    }
    return sums;
  }

  template <class To>
  void write_filters(const float* sums, Range ks, Range cs, To* filters) const {
    const PositionMatrices<F> layout = sum_layout_;
    const int64_t tap_stride = input_.channels;
    for (int64_t k = ks.begin; k < ks.end; ++k, sums += layout.row_stride) {
      To* filter = filters + k * filter_size() + cs.begin;
      for_each_vector(cs.size(), [=](int64_t first, auto filled) {
        transform_square<typename F::FilterGradient>(
            [&](int i, int j) { return load_vector(sums + layout.offset(i, j) + first); },
            [&](int r, int s, Floats value) {
              store_vector(filter + (r * 3 + s) * tap_stride + first, value, filled);
            });
      });
    }
  }

  bool skips_zeros_;
  Images input_, output_;
  TileGrid grid_;
  TileReader<T, Word, F, typename F::Input> input_reader_;
  TileReader<T, Word, F, typename F::OutputGradient> gradient_reader_;
  int threads_;
  int64_t input_blocks_, blocks_, slices_;
  PositionMatrices<F> input_layout_, gradient_layout_, sum_layout_;
  WorkspaceLayout layout_;
  Buffer inputs_, gradients_, sums_, partial_;
};

}  // namespace winograd
}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
