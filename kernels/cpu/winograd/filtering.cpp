// The forward pass and the data gradient. The second is the first applied to dy, with each filter
// turned by 180° and the two channel axes swapped.
#include "kernels/cpu/blas.h"
#include "kernels/cpu/winograd/small_product.h"
#include "kernels/cpu/winograd/tiles.h"
#include "kernels/cpu/winograd/winograd.h"

namespace ddpm::cpu::winograd {
namespace {

// The steps of the algorithm. The two plans below put them in different orders.
template <class T>
class Filtering : public ConvPlan {
 public:
  size_t workspace_bytes() const override { return layout_.bytes(); }

 protected:
  Filtering(const ConvProblem& problem, const Images& input, const Images& output, int threads)
      : problem_(problem),
        forward_(problem.pass == ConvPass::forward),
        input_(input),
        output_(output),
        grid_(problem.shape.batch, output),
        reader_(grid_, input, forward_ ? problem.shape.pad_before : 2 - problem.shape.pad_before),
        panels_(ceil_div(output.channels, kPanelWidth)),
        threads_(threads) {}

  // Filters are transformed and multiplied in panels: the output channels of one register block.
  Range panel_channels(int64_t panel) const {
    return Range::clipped(panel * kPanelWidth, kPanelWidth, output_.channels);
  }

  // Each input channel becomes one row of every position's matrix, starting at `to`.
  void transform_filters(const ConvOperands& operands, Range inputs, Range outputs,
                         PositionMatrices layout, float* to) const {
    const auto* weights = static_cast<const T*>(operands.second);
    for (int64_t input = inputs.begin; input < inputs.end; input += kVectorWidth) {
      for (int64_t output = outputs.begin; output < outputs.end; output += kVectorWidth) {
        const Range some_inputs = Range::clipped(input, kVectorWidth, inputs.end);
        const Range some_outputs = Range::clipped(output, kVectorWidth, outputs.end);
        std::array<Line<kVectorWidth>, 9> taps;
        for (int tap = 0; tap < 9; ++tap) {
          if (forward_) {
            load_weights(weights, tap, some_outputs, some_inputs, taps[tap]);
            transpose(taps[tap]);
          } else {
            load_weights(weights, 8 - tap, some_inputs, some_outputs, taps[tap]);
          }
        }
        for (int row = 0; row < some_inputs.size(); ++row) {
          float* first =
              to + (input - inputs.begin + row) * layout.row_stride + (output - outputs.begin);
          transform_square<FilterTransform>([&](int i, int j) { return taps[i * 3 + j][row]; },
                                            [&](int i, int j, Floats value) {
                                              store_vector(first + layout.offset(i, j), value);
                                            });
        }
      }
    }
  }

  // Each tile is one row of every position's matrix, starting at `products`.
  void write_tiles(const ConvOperands& operands, Range tiles, Range channels,
                   PositionMatrices layout, const float* products) const {
    const Images image = output_;
    const T* bias = optional_at<T>(operands.bias, problem_.bias, channels.begin);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, products += layout.row_stride) {
      const TileCorner corner = grid_.corner(tile);
      const int rows = image.height - corner.top;
      const int columns = image.width - corner.left;
      const int64_t pixel = (corner.image * image.height + corner.top) * image.width + corner.left;
      const int64_t start = pixel * image.channels + channels.begin;
      const T* residual = optional_at<T>(operands.residual, problem_.residual, start);
      T* result = static_cast<T*>(operands.result) + start;

      for_each_vector(channels.size(), [=](int64_t first, auto filled) {
        const Floats shift = bias ? load_vector(bias + first, filled) : Floats{};
        transform_square<OutputTransform>(
            [&](int i, int j) { return load_vector(products + layout.offset(i, j) + first); },
            [&](int i, int j, Floats value) {
              if (i >= rows || j >= columns) return;
              const int64_t at = (int64_t{i} * image.width + j) * image.channels + first;
              if (residual) value += load_vector(residual + at, filled);
              store_vector(result + at, value + shift, filled);
            });
      });
    }
  }

  Prefetcher::Bytes output_footprint(const void* images, Range tiles) const {
    return grid_.rows_under<T>(images, output_, tiles, 0, kTileOutputs);
  }

  ConvProblem problem_;
  bool forward_;
  Images input_, output_;
  TileGrid grid_;
  TileReader<T, InputTransform> reader_;
  int64_t panels_;
  int threads_;
  WorkspaceLayout layout_;

 private:
  // block[k][c] = w[k, tap, c], and zero past the ranges.
  void load_weights(const T* weights, int tap, Range ks, Range cs,
                    Line<kVectorWidth>& block) const {
    for (int i = 0; i < kVectorWidth; ++i) {
      block[i] = Floats{};
      if (i >= ks.size()) continue;
      const T* row = weights + ((ks.begin + i) * 9 + tap) * problem_.shape.in_channels + cs.begin;
      block[i] = cs.size() == kVectorWidth ? load_vector(row) : load_vector(row, cs.size());
    }
  }
};

// For many tiles: transform all filters first. A task then takes a block of tiles through all
// three steps, so that the transformed tiles never leave the cache.
template <class T>
class FilteringByTiles final : public Filtering<T> {
 public:
  FilteringByTiles(const ConvProblem& problem, const Images& input, const Images& output,
                   int threads)
      : Filtering<T>(problem, input, output, threads),
        filter_layout_(input.channels, lesser(kPanelWidth, output.channels)) {
    // Small filters are cheaper to transform again than to fetch from another core's cache. Large
    // ones come from memory for every block, so their blocks are longer.
    const bool small_filters = this->panels_ * filter_layout_.floats() * sizeof(float) <= (2 << 20);
    block_ = kBlockRows * (small_filters ? 2 : 4);
    blocks_ = ceil_div(this->grid_.count, block_);
    const int workers = count_workers(threads, blocks_);
    filter_copies_ = small_filters ? workers : 1;

    tile_layout_ = {block_, input.channels};
    product_layout_ = {block_, lesser(kPanelWidth, output.channels)};
    filters_ = this->layout_.reserve(filter_layout_.floats(), filter_copies_ * this->panels_);
    tiles_ = this->layout_.reserve(tile_layout_.floats(), workers);
    products_ = this->layout_.reserve(product_layout_.floats(), workers);
  }

  void run(const ConvOperands& operands) const override {
    const int channels = this->input_.channels;
    const int64_t groups = ceil_div(channels, kVectorWidth);
    for_each_task(
        this->threads_, filter_copies_ * this->panels_ * groups, [&](int64_t task, int /*worker*/) {
          const int64_t slot = task / groups;
          const Range inputs = Range::clipped(task % groups * kVectorWidth, kVectorWidth, channels);
          this->transform_filters(
              operands, inputs, this->panel_channels(slot % this->panels_), filter_layout_,
              filters_.in(operands.workspace, slot) + inputs.begin * filter_layout_.row_stride);
        });

    for_each_task(this->threads_, blocks_, [&](int64_t task, int worker) {
      const Range block = Range::clipped(task * block_, block_, this->grid_.count);
      const int64_t first_slot = worker % filter_copies_ * this->panels_;
      float* tiles = tiles_.in(operands.workspace, worker);
      float* products = products_.in(operands.workspace, worker);
      this->reader_.read(operands.first, block, {0, channels}, tile_layout_, tiles);
      const Range next = Range::clipped(block.end, block_, this->grid_.count);
      Prefetcher prefetcher({this->output_footprint(operands.result, block),
                             this->output_footprint(operands.residual, block),
                             this->reader_.footprint(operands.first, next)},
                            count_blocks(block_, this->output_.channels));
      for (int64_t panel = 0; panel < this->panels_; ++panel) {
        const Range outputs = this->panel_channels(panel);
        multiply_positions(block.size(), outputs.size(), channels, {tiles, tile_layout_},
                           {filters_.in(operands.workspace, first_slot + panel), filter_layout_},
                           {products, product_layout_}, /*accumulate=*/false, prefetcher);
        this->write_tiles(operands, block, outputs, product_layout_, products);
      }
    });
  }

 private:
  int64_t block_, blocks_, filter_copies_;
  PositionMatrices filter_layout_, tile_layout_, product_layout_;
  Buffer filters_, tiles_, products_;
};

// For few tiles and many channels, where the filters are most of the data: transform all tiles
// once. A task then takes a panel of filters, a few rows at a time, which never leave the cache.
template <class T>
class FilteringByPanels final : public Filtering<T> {
 public:
  FilteringByPanels(const ConvProblem& problem, const Images& input, const Images& output,
                    int threads)
      : Filtering<T>(problem, input, output, threads),
        steps_(ceil_div(input.channels, kDepthStep)),
        filter_layout_(kDepthStep, kPanelWidth),
        tile_layout_(this->grid_.count, kDepthStep),
        product_layout_(this->grid_.count, kPanelWidth) {
    const int workers = count_workers(threads, this->panels_);
    tiles_ = this->layout_.reserve(tile_layout_.floats(), steps_);
    filters_ = this->layout_.reserve(filter_layout_.floats(), workers);
    products_ = this->layout_.reserve(product_layout_.floats(), workers);
  }

  void run(const ConvOperands& operands) const override {
    const Range all_tiles{0, this->grid_.count};
    for_each_task(this->threads_, steps_, [&](int64_t step, int /*worker*/) {
      this->reader_.read(operands.first, all_tiles, step_channels(step), tile_layout_,
                         tiles_.in(operands.workspace, step));
    });

    for_each_task(this->threads_, this->panels_, [&](int64_t panel, int worker) {
      const Range outputs = this->panel_channels(panel);
      float* filters = filters_.in(operands.workspace, worker);
      float* products = products_.in(operands.workspace, worker);
      Prefetcher nothing_to_fetch;
      for (int64_t step = 0; step < steps_; ++step) {
        const Range inputs = step_channels(step);
        this->transform_filters(operands, inputs, outputs, filter_layout_, filters);
        multiply_positions(all_tiles.size(), outputs.size(), inputs.size(),
                           {tiles_.in(operands.workspace, step), tile_layout_},
                           {filters, filter_layout_}, {products, product_layout_},
                           /*accumulate=*/step > 0, nothing_to_fetch);
      }
      this->write_tiles(operands, all_tiles, outputs, product_layout_, products);
    });
  }

 private:
  static constexpr int64_t kDepthStep = 32;

  Range step_channels(int64_t step) const {
    return Range::clipped(step * kDepthStep, kDepthStep, this->input_.channels);
  }

  int64_t steps_;
  PositionMatrices filter_layout_, tile_layout_, product_layout_;
  Buffer filters_, tiles_, products_;
};

}  // namespace
}  // namespace ddpm::cpu::winograd

namespace ddpm::cpu {

std::shared_ptr<const ConvPlan> plan_winograd_filtering(const ConvProblem& problem, int threads) {
  const ConvShape& shape = problem.shape;
  winograd::Images input{shape.height, shape.width, shape.in_channels};
  winograd::Images output{shape.out_height(), shape.out_width(), shape.out_channels};
  if (problem.pass == ConvPass::data_gradient) std::swap(input, output);

  const int64_t tiles = winograd::TileGrid(shape.batch, output).count;
  const bool by_panels = tiles <= 128 && tiles <= output.channels / 2 && output.channels >= 64;
  std::shared_ptr<const ConvPlan> plan;
  with_float_type(problem.type, [&]<class T>(T) {
    if (by_panels) {
      plan = std::make_shared<winograd::FilteringByPanels<T>>(problem, input, output, threads);
    } else {
      plan = std::make_shared<winograd::FilteringByTiles<T>>(problem, input, output, threads);
    }
  });
  return plan;
}

}  // namespace ddpm::cpu
