// The forward pass and the data gradient. The second is the first applied to dy, with each filter
// turned by 180° and the two channel axes swapped.
#pragma once

#include "kernels/core/products.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/winograd/tiles.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {
namespace winograd {

// The steps of the algorithm. The two plans below put them in different orders.
template <class T, class Word, class F>
class Filtering : public ConvPlan {
 public:
  size_t workspace_bytes() const override { return layout_.bytes(); }

  // The transformed filters are larger than the weights, and many tiles hide the transform's time.
  size_t packed_bytes() const override {
    return grid_.count <= 256 ? panels_ * filter_layout_.floats() * sizeof(float) : 0;
  }

  void pack(const void* weights, void* packed) const override {
    transform_all_filters(weights, static_cast<float*>(packed), 1);
  }

 protected:
  using Matrices = PositionMatrices<F>;
  static constexpr int kVectorTerms = kVectorWidth * Word::kTerms;

  Filtering(const ConvProblem& problem, const Images& input, const Images& output, int threads)
      : problem_(problem),
        forward_(problem.pass == ConvPass::forward),
        skips_zeros_(skips_zeros<F>(problem)),
        input_(input),
        output_(output),
        grid_(F::kOutputs, problem.shape.batch, output),
        reader_(grid_, input, forward_ ? problem.shape.pad_before : 2 - problem.shape.pad_before),
        panels_(ceil_div(output.channels, kPanelWidth)),
        words_(ceil_div(input.channels, Word::kTerms)),
        panel_width_(lesser(kPanelWidth, output.channels)),
        filter_layout_(words_, panel_width_),
        threads_(threads) {}

  // Filters are transformed and multiplied in panels: the output channels of one register block.
  Range panel_channels(int64_t panel) const {
    return Range::clipped(panel * kPanelWidth, kPanelWidth, output_.channels);
  }

  Footprint weights_of(const void* weights, Range inputs, Range outputs) const {
    const Range filters = forward_ ? outputs : inputs, channels = forward_ ? inputs : outputs;
    const int64_t stride = problem_.shape.in_channels, size = sizeof(T);
    return {static_cast<const T*>(weights) + filters.begin * 9 * stride + channels.begin,
            channels.size() * size, filters.size() * 9, stride * size};
  }

  // Each word of input channels becomes one row of every position's matrix, starting at `to`.
  void transform_filters(const void* weights, Range inputs, Range outputs, Matrices layout,
                         float* to) const {
    const int channels = problem_.shape.in_channels;
    for (int64_t input = inputs.begin; input < inputs.end; input += kVectorTerms) {
      const int64_t terms = Range::clipped(input, kVectorTerms, inputs.end).size();
      for (int64_t output = outputs.begin; output < outputs.end; output += kVectorWidth) {
        alignas(Floats) float taps[9][kVectorWidth * kVectorWidth];
        for (int tap = 0; tap < 9; ++tap) {
          const StoredMatrix<T> of_tap = {
              static_cast<const T*>(weights) + (forward_ ? tap : 8 - tap) * channels, 9 * channels,
              forward_};
          pack_words<Word>(of_tap.from(input, output), terms,
                           Range::clipped(output, kVectorWidth, outputs.end).size(), taps[tap],
                           kVectorWidth);
        }
        float* row = to + (input - inputs.begin) / Word::kTerms * layout.row_stride +
                     (output - outputs.begin);
        for (int word = 0; word * Word::kTerms < terms; ++word, row += layout.row_stride) {
          transform_to_words<Word, typename F::Filter>(
              [&](int term, int i, int j) DDPM_INLINE_LAMBDA {
                return Word::term(load_vector(taps[i * 3 + j] + word * kVectorWidth), term);
              },
              [&](int i, int j, Floats words)
                  DDPM_INLINE_LAMBDA { store_vector(row + layout.offset(i, j), words); });
        }
      }
    }
  }

  // One panel after another, and all of them `copies` times.
  void transform_all_filters(const void* weights, float* to, int64_t copies) const {
    const int64_t groups = ceil_div(input_.channels, kVectorTerms);
    for_each_task(threads_, copies * panels_ * groups, [&](int64_t task, int /*worker*/) {
      const int64_t slot = task / groups, group = task % groups;
      transform_filters(
          weights, Range::clipped(group * kVectorTerms, kVectorTerms, input_.channels),
          panel_channels(slot % panels_), filter_layout_,
          to + slot * filter_layout_.floats() + group * kVectorWidth * filter_layout_.row_stride);
    });
  }

  template <class Float>
  struct Operand {
    Float* data;
    Matrices layout;

    Float* at(int position) const { return data + position * layout.position_stride; }
  };

  // At each position, products = tiles · filters, summed `step` words at a time.
  void multiply_positions(int64_t rows, int64_t columns, int64_t words, int64_t step,
                          Operand<const float> tiles, Operand<const float> filters,
                          Operand<float> products, bool accumulate, Prefetcher ahead) const {
    for (int position = 0; position < F::kPositions; ++position) {
      if (skips_zeros_ && F::is_zero_if_upsampled(position)) {
        std::fill_n(products.at(position), rows * products.layout.row_stride, 0.0F);
        continue;
      }
      for (int64_t word = 0; word < words; word += step) {
        multiply<Word>(
            {rows, columns, lesser(step, words - word), tiles.at(position) + word,
             tiles.layout.row_stride, 1, filters.at(position) + word * filters.layout.row_stride,
             filters.layout.row_stride, products.at(position), products.layout.row_stride,
             accumulate || word > 0},
            ahead);
      }
    }
  }

  int64_t blocks_in_a_panel(int64_t rows) const {
    return (skips_zeros_ ? 9 : F::kPositions) * count_blocks(rows, panel_width_);
  }

  // One position ahead of a panel's products, and so into the next panel.
  Footprint filters_ahead(const float* panel) const {
    return {panel + filter_layout_.position_stride,
            filter_layout_.floats() * int64_t{sizeof(float)}};
  }

  // Each tile is one row of every position's matrix, starting at `products`.
  void write_tiles(const ConvOperands& operands, Range tiles, Range channels, Matrices layout,
                   const float* products) const {
    const Images image = output_;
    const T* bias = optional_at<T>(operands.bias, problem_.bias, channels.begin);
    TileCorner corner = grid_.corner(tiles.begin);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, products += layout.row_stride) {
      const int rows = image.height - corner.top;
      const int columns = image.width - corner.left;
      const int64_t pixel = (corner.image * image.height + corner.top) * image.width + corner.left;
      const int64_t start = pixel * image.channels + channels.begin;
      const T* residual = optional_at<T>(operands.residual, problem_.residual, start);
      T* result = static_cast<T*>(operands.result) + start;
      corner = grid_.after(corner);

      for_each_vector(channels.size(), [=](int64_t first, auto filled) DDPM_INLINE_LAMBDA {
        const Floats shift = bias ? load_vector(bias + first, filled) : Floats{};
        transform_square<typename F::Output>(
            [&](int i, int j)
                DDPM_INLINE_LAMBDA { return load_vector(products + layout.offset(i, j) + first); },
            [&](int i, int j, Floats value) DDPM_INLINE_LAMBDA {
              if (i >= rows || j >= columns) return;
              const int64_t at = (int64_t{i} * image.width + j) * image.channels + first;
              if (residual) value += load_vector(residual + at, filled);
              store_vector(result + at, value + shift, filled);
            });
      });
    }
  }

  ConvProblem problem_;
  bool forward_, skips_zeros_;
  Images input_, output_;
  TileGrid grid_;
  TileReader<T, Word, F, typename F::Input> reader_;
  int64_t panels_, words_, panel_width_;
  Matrices filter_layout_;  // of one panel
  int threads_;
  WorkspaceLayout layout_;
};

// For many tiles: transform all filters first. A task then takes a block of tiles through all
// three steps, so that the transformed tiles never leave the cache.
template <class T, class Word, class F>
class FilteringByTiles final : public Filtering<T, Word, F> {
 public:
  FilteringByTiles(const ConvProblem& problem, const Images& input, const Images& output,
                   int threads)
      : Filtering<T, Word, F>(problem, input, output, threads) {
    // Small filters are cheaper to transform again than to fetch from another core's cache.
    const int64_t filter_floats = this->panels_ * this->filter_layout_.floats();
    small_filters_ = filter_floats * sizeof(float) <= (512 << 10);
    const int64_t count = this->grid_.count;
    const int64_t team = lesser(threads, kMostWorkers), rounds = ceil_div(count, kMostTiles * team);
    block_ = greater<int64_t>(round_up(ceil_div(count, rounds * team), 2), kBlockRows);
    blocks_ = ceil_div(count, block_);
    const int workers = count_workers(threads, blocks_);
    filter_copies_ = small_filters_ ? workers : 1;

    tile_layout_ = {block_, this->words_};
    product_layout_ = {block_, this->panel_width_};
    filters_ = this->layout_.reserve(filter_floats, filter_copies_);
    tiles_ = this->layout_.reserve(tile_layout_.floats(), workers);
    products_ = this->layout_.reserve(product_layout_.floats(), workers);
  }

  void run(const ConvOperands& operands) const override {
    if (operands.packed == nullptr)
      this->transform_all_filters(operands.second, filters_.in(operands.workspace), filter_copies_);
    for_each_task(this->threads_, blocks_, [&](int64_t task, int worker) {
      const Range block = Range::clipped(task * block_, block_, this->grid_.count);
      const Range inputs = {0, this->input_.channels};
      const float* filters = operands.packed
                                 ? static_cast<const float*>(operands.packed)
                                 : filters_.in(operands.workspace, worker % filter_copies_);
      float* tiles = tiles_.in(operands.workspace, worker);
      float* products = products_.in(operands.workspace, worker);
      this->reader_.read_channels_as_words(operands.first, block, inputs, tile_layout_, tiles);
      const Footprint next = this->reader_.footprint(
          operands.first, Range::clipped(block.end, block_, this->grid_.count), inputs);
      const Footprint written = this->grid_.template footprint<T>(
          operands.residual ? operands.residual : operands.result, this->output_, block,
          {0, this->output_.channels}, 0, F::kOutputs);
      for (int64_t panel = 0; panel < this->panels_;
           ++panel, filters += this->filter_layout_.floats()) {
        const Range outputs = this->panel_channels(panel);
        this->multiply_positions(
            block.size(), outputs.size(), this->words_, this->words_, {tiles, tile_layout_},
            {filters, this->filter_layout_}, {products, product_layout_}, /*accumulate=*/false,
            {{small_filters_ ? Footprint{} : this->filters_ahead(filters),
              panel == 0 ? written : Footprint{}, next.part(this->panels_, panel)},
             this->blocks_in_a_panel(block.size())});
        this->write_tiles(operands, block, outputs, product_layout_, products);
      }
    });
  }

 private:
  // In a block. Cores with narrower vectors have smaller caches too.
  static constexpr int64_t kMostTiles = F::kPositions == 16 ? 72 : kVectorWidth == 16 ? 48 : 24;

  bool small_filters_;
  int64_t block_, blocks_, filter_copies_;
  PositionMatrices<F> tile_layout_, product_layout_;
  Buffer filters_, tiles_, products_;
};

// For few tiles and many channels, where the filters are most of the data: transform all tiles
// once. A task then takes a panel of filters, which it reads only once. If they are not packed, it
// transforms a few rows at a time, which never leave the cache. Both ways give the same bits.
template <class T, class Word, class F>
class FilteringByPanels final : public Filtering<T, Word, F> {
 public:
  FilteringByPanels(const ConvProblem& problem, const Images& input, const Images& output,
                    int threads)
      : Filtering<T, Word, F>(problem, input, output, threads),
        steps_(ceil_div(this->words_, kStepWords)),
        step_layout_(kStepWords, this->panel_width_),
        tile_layout_(this->grid_.count, this->words_),
        product_layout_(this->grid_.count, this->panel_width_) {
    const int workers = count_workers(threads, this->panels_);
    tiles_ = this->layout_.reserve(tile_layout_.floats());
    filters_ = this->layout_.reserve(step_layout_.floats(), workers);
    products_ = this->layout_.reserve(product_layout_.floats(), workers);
  }

  void run(const ConvOperands& operands) const override {
    const Range all_tiles{0, this->grid_.count};
    float* tiles = tiles_.in(operands.workspace);
    for_each_task(this->threads_, steps_, [&](int64_t step, int /*worker*/) {
      this->reader_.read_channels_as_words(operands.first, all_tiles, step_channels(step),
                                           tile_layout_, tiles + step * kStepWords);
    });

    for_each_task(this->threads_, this->panels_, [&](int64_t panel, int worker) {
      const Range outputs = this->panel_channels(panel);
      float* filters = filters_.in(operands.workspace, worker);
      float* products = products_.in(operands.workspace, worker);
      if (operands.packed != nullptr) {
        const float* packed =
            static_cast<const float*>(operands.packed) + panel * this->filter_layout_.floats();
        this->multiply_positions(
            all_tiles.size(), outputs.size(), this->words_, kStepWords, {tiles, tile_layout_},
            {packed, this->filter_layout_}, {products, product_layout_}, /*accumulate=*/false,
            {{this->filters_ahead(packed)}, steps_ * this->blocks_in_a_panel(all_tiles.size())});
      }
      for (int64_t step = 0; step < steps_ && operands.packed == nullptr; ++step) {
        const Range inputs = step_channels(step);
        this->transform_filters(operands.second, inputs, outputs, step_layout_, filters);
        this->multiply_positions(
            all_tiles.size(), outputs.size(), ceil_div(inputs.size(), Word::kTerms), kStepWords,
            {tiles + step * kStepWords, tile_layout_}, {filters, step_layout_},
            {products, product_layout_}, /*accumulate=*/step > 0,
            {{step + 1 < steps_
                  ? this->weights_of(operands.second, step_channels(step + 1), outputs)
                  : Footprint{}},
             this->blocks_in_a_panel(all_tiles.size())});
      }
      this->write_tiles(operands, all_tiles, outputs, product_layout_, products);
    });
  }

 private:
  static constexpr int64_t kStepWords = 64, kStepTerms = kStepWords * Word::kTerms;

  Range step_channels(int64_t step) const {
    return Range::clipped(step * kStepTerms, kStepTerms, this->input_.channels);
  }

  int64_t steps_;
  PositionMatrices<F> step_layout_, tile_layout_, product_layout_;
  Buffer filters_, tiles_, products_;
};

template <class T, class Word, class F>
std::shared_ptr<const ConvPlan> plan_filtering(const ConvProblem& problem, int threads) {
  const ConvShape& shape = problem.shape;
  Images input{shape.height, shape.width, shape.in_channels};
  Images output{shape.out_height(), shape.out_width(), shape.out_channels};
  if (problem.pass == ConvPass::data_gradient) std::swap(input, output);

  const int64_t tiles = TileGrid(F::kOutputs, shape.batch, output).count;
  if (tiles <= 128 && tiles <= output.channels / 2 && output.channels >= 2 * kPanelWidth)
    return std::make_shared<FilteringByPanels<T, Word, F>>(problem, input, output, threads);
  return std::make_shared<FilteringByTiles<T, Word, F>>(problem, input, output, threads);
}

}  // namespace winograd
}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
