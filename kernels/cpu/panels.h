// A matrix product, a panel of b at a time. A panel is as wide as a block of sums, and as deep as
// the first-level cache allows. A task takes a band of a's rows through a group of panels.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/core/products.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/small_product.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::cpu {
inline namespace DDPM_TARGET {

template <class Word, class In, class Out>
class PanelProduct final : public MatmulPlan {
 public:
  PanelProduct(const MatmulProblem& problem, int threads)
      : p_(problem), threads_(threads), panels_(ceil_div(problem.n, kPanelWidth)) {
    cut_the_sum({0, p_.join});
    cut_the_sum({p_.join, p_.k});
    // A weight gradient is a small result of a very long sum. Slicing the sum gives threads work.
    // It changes the rounding, so unlike the bands and groups it ignores the number of threads.
    const int64_t tiles = p_.batch * ceil_div(p_.m, kMostRows) * ceil_div(panels_, kMostPanels);
    slices_ = std::clamp<int64_t>(std::ssize(steps_) / 4, 1, ceil_div(kEnoughTasks, tiles));

    bands_ = ceil_div(p_.m, kMostRows);
    groups_ = ceil_div(panels_, kMostPanels);
    for (const int64_t workers = lesser(threads, kMostWorkers);
         tasks() % workers != 0 && tasks() < 8 * workers;) {
      if (groups_ < panels_ && p_.n / groups_ >= p_.m / bands_) {
        ++groups_;
      } else if (p_.m / bands_ >= 4 * kBlockRows) {
        ++bands_;
      } else {
        break;
      }
    }

    const int workers = count_workers(threads, tasks());
    band_rows_ = round_up(ceil_div(p_.m, bands_), kBlockRows);
    panel_ = layout_.reserve(kPanelDepth * kPanelWidth, workers);
    if (!reads_a_in_place()) band_ = layout_.reserve(a_stride() * kPanelDepth, workers);
    if (steps_.size() > 1) {
      sums_ = layout_.reserve(band_rows_ * kPanelWidth * ceil_div(panels_, groups_),
                              slices_ > 1 ? tasks() : workers);
    }
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  // With many rows, packing each panel as it is needed takes little of the time.
  size_t packed_bytes() const override {
    return p_.batch == 1 && bands_ <= 4 ? panels_ * words_ * kPanelWidth * sizeof(float) : 0;
  }

  void pack(const void* weights, void* packed) const override {
    for_each_task(threads_, panels_, [&](int64_t panel, int /*worker*/) {
      for (const Step& step : steps_) {
        pack_words<Word>(panel_of(weights, 0, step, panel), step.terms.size(),
                         columns_of(panel).size(),
                         static_cast<float*>(packed) + packed_offset(step, panel), kPanelWidth);
      }
    });
  }

  void run(const MatmulOperands& operands) const override {
    for_each_task(threads_, tasks(), [&](int64_t task, int worker) {
      multiply_tile(operands, tile_at(task / slices_),
                    Range::part(std::ssize(steps_), slices_, task % slices_),
                    sums_.in(operands.workspace, slices_ > 1 ? task : worker), worker);
    });
    if (slices_ == 1) return;
    const int64_t blocks = band_rows_ / kBlockRows;
    for_each_task(threads_, tasks() / slices_ * blocks, [&](int64_t task, int /*worker*/) {
      const Tile tile = tile_at(task / blocks);
      const Range rows =
          Range::clipped(tile.rows.begin + task % blocks * kBlockRows, kBlockRows, tile.rows.end);
      for (int64_t panel = tile.panels.begin; panel < tile.panels.end; ++panel) {
        float* sums = sums_.in(operands.workspace, task / blocks * slices_) +
                      sums_offset(tile, panel, rows.begin);
        add_slices(sums, slices_, sums_.stride, rows.size() * kPanelWidth);
        write(operands, tile.batch, rows, columns_of(panel), sums);
      }
    });
  }

 private:
  static constexpr int64_t kPanelDepth = 256;  // words
  // With these, a step of the band and its sums stay in the second-level cache.
  static constexpr int64_t kMostRows = 64 * kBlockRows, kMostPanels = 256 / kPanelWidth;
  static constexpr int64_t kEnoughTasks = 16;

  // A part of the sum that fits a panel.
  struct Step {
    Range terms;
    int64_t first_word, words;
  };

  struct Tile {
    int64_t batch;
    Range rows, panels;
  };

  void cut_the_sum(Range terms) {
    const int64_t most = kPanelDepth * Word::kTerms, count = ceil_div(terms.size(), most);
    if (count == 0) return;
    const int64_t length = round_up(ceil_div(terms.size(), count), kVectorWidth * Word::kTerms);
    for (int64_t begin = terms.begin; begin < terms.end; begin += length) {
      const Range some = Range::clipped(begin, length, terms.end);
      steps_.push_back({some, words_, ceil_div(some.size(), Word::kTerms)});
      words_ += steps_.back().words;
    }
  }

  int64_t tasks() const { return p_.batch * bands_ * groups_ * slices_; }

  Tile tile_at(int64_t index) const {
    const Range blocks = Range::part(ceil_div(p_.m, kBlockRows), bands_, index / groups_ % bands_);
    return {index / groups_ / bands_,
            {blocks.begin * kBlockRows, lesser(blocks.end * kBlockRows, p_.m)},
            Range::part(panels_, groups_, index % groups_)};
  }

  Range columns_of(int64_t panel) const {
    return Range::clipped(panel * kPanelWidth, kPanelWidth, p_.n);
  }
  int64_t packed_offset(const Step& step, int64_t panel) const {
    return (step.first_word * panels_ + panel * step.words) * kPanelWidth;
  }
  int64_t sums_offset(const Tile& tile, int64_t panel, int64_t row) const {
    return ((panel - tile.panels.begin) * band_rows_ + row - tile.rows.begin) * kPanelWidth;
  }

  // Otherwise each step of a band is packed like a wide panel, with its rows as the columns.
  bool reads_a_in_place() const {
    const int64_t sizes = p_.k | p_.join | p_.a.row_stride | p_.a.batch_stride;
    return std::is_same_v<In, typename Word::Term> && !p_.a.transposed && p_.alignment >= 4 &&
           sizes % Word::kTerms == 0;
  }
  // An odd number of vectors, so that its rows do not compete for the same sets of the cache.
  int64_t a_stride() const { return (ceil_div(band_rows_, kVectorWidth) | 1) * kVectorWidth; }

  // Both are [terms × columns], so a's band is seen as its transpose.
  StoredMatrix<In> panel_of(const void* b, int64_t batch, const Step& step, int64_t panel) const {
    return StoredMatrix<In>{static_cast<const In*>(b) + batch * p_.b.batch_stride, p_.b.row_stride,
                            p_.b.transposed}
        .from(step.terms.begin, panel * kPanelWidth);
  }
  StoredMatrix<In> band_of(const MatmulOperands& operands, const Tile& tile,
                           const Step& step) const {
    if (p_.join > 0 && step.terms.begin >= p_.join) {
      return StoredMatrix<In>{static_cast<const In*>(operands.a_right), p_.k - p_.join, true}.from(
          step.terms.begin - p_.join, tile.rows.begin);
    }
    return StoredMatrix<In>{static_cast<const In*>(operands.a) + tile.batch * p_.a.batch_stride,
                            p_.a.row_stride, !p_.a.transposed}
        .from(step.terms.begin, tile.rows.begin);
  }

  template <class T>
  static Footprint footprint(StoredMatrix<T> matrix, int64_t rows, int64_t columns) {
    if (matrix.transposed) std::swap(rows, columns);
    constexpr int64_t kSize = sizeof(T);
    return {matrix.data, columns * kSize, rows, matrix.stride * kSize};
  }

  Footprint panel_footprint(const MatmulOperands& operands, int64_t batch, const Step& step,
                            int64_t panel) const {
    if (operands.packed == nullptr) {
      return footprint(panel_of(operands.b, batch, step, panel), step.terms.size(),
                       columns_of(panel).size());
    }
    return {static_cast<const float*>(operands.packed) + packed_offset(step, panel),
            step.words * kPanelWidth * int64_t{sizeof(float)}};
  }

  // While one panel is multiplied: the next panel, and its share of the band's next step.
  Prefetcher what_comes_next(const MatmulOperands& operands, const Tile& tile, Range steps,
                             int64_t step, int64_t panel) const {
    const bool is_last_panel = panel + 1 == tile.panels.end;
    Footprint of_b, of_a;
    if (!is_last_panel) of_b = panel_footprint(operands, tile.batch, steps_[step], panel + 1);
    if (step + 1 < steps.end) {
      const Step& next = steps_[step + 1];
      if (is_last_panel) of_b = panel_footprint(operands, tile.batch, next, tile.panels.begin);
      of_a = footprint(band_of(operands, tile, next), next.terms.size(), tile.rows.size())
                 .part(tile.panels.size(), panel - tile.panels.begin);
    }
    return {{of_b, of_a}, count_blocks(tile.rows.size(), kPanelWidth)};
  }

  void multiply_tile(const MatmulOperands& operands, const Tile& tile, Range steps, float* sums,
                     int worker) const {
    for (int64_t index = steps.begin; index < steps.end; ++index) {
      const Step& step = steps_[index];
      SmallProduct product = {.rows = tile.rows.size(),
                              .depth = step.words,
                              .b_stride = kPanelWidth,
                              .c_stride = kPanelWidth,
                              .accumulate = index > steps.begin};
      const StoredMatrix<In> band = band_of(operands, tile, step);
      if (reads_a_in_place()) {
        product.a = reinterpret_cast<const float*>(band.data);
        product.a_row_stride = band.stride / Word::kTerms;
        product.a_depth_stride = 1;
      } else {
        float* packed = band_.in(operands.workspace, worker);
        pack_words<Word>(band, step.terms.size(), tile.rows.size(), packed, a_stride());
        product.a = packed;
        product.a_row_stride = 1;
        product.a_depth_stride = a_stride();
      }
      for (int64_t panel = tile.panels.begin; panel < tile.panels.end; ++panel) {
        product.columns = columns_of(panel).size();
        if (operands.packed != nullptr) {
          product.b = static_cast<const float*>(operands.packed) + packed_offset(step, panel);
        } else {
          float* packed = panel_.in(operands.workspace, worker);
          pack_words<Word>(panel_of(operands.b, tile.batch, step, panel), step.terms.size(),
                           product.columns, packed, kPanelWidth);
          product.b = packed;
        }
        product.c = steps_.size() > 1 ? sums + sums_offset(tile, panel, tile.rows.begin) : nullptr;
        Prefetcher ahead = what_comes_next(operands, tile, steps, index, panel);
        if (slices_ > 1 || index + 1 < steps.end) {
          multiply<Word>(product, ahead);
        } else {
          multiply_and_write(operands, tile, panel, product, ahead);
        }
      }
    }
  }

  // The last step. Each block is written at once, so that its stores overlap the next one's sums.
  void multiply_and_write(const MatmulOperands& operands, const Tile& tile, int64_t panel,
                          SmallProduct product, Prefetcher& ahead) const {
    const int64_t block_rows = product.columns > kPanelWidth / 2 ? kBlockRows : 8;
    alignas(Floats) float of_one_step[8 * kPanelWidth];
    if (product.c == nullptr) product.c = of_one_step;
    for (int64_t row = tile.rows.begin; row < tile.rows.end; row += block_rows) {
      const Range rows = Range::clipped(row, block_rows, tile.rows.end);
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const int64_t at =
            tile.batch * p_.c.batch_stride + i * p_.c.row_stride + panel * kPanelWidth;
        for (int64_t j = 0; j < product.columns; j += 64 / sizeof(Out)) {
          __builtin_prefetch(static_cast<Out*>(operands.c) + at + j, 1);
          if (p_.addend) __builtin_prefetch(static_cast<const Out*>(operands.addend) + at + j);
        }
      }
      product.rows = rows.size();
      multiply<Word>(product, ahead);
      write(operands, tile.batch, rows, columns_of(panel), product.c);
      product.a += block_rows * product.a_row_stride;
      if (product.c != of_one_step) product.c += block_rows * kPanelWidth;
    }
  }

  void write(const MatmulOperands& operands, int64_t batch, Range rows, Range columns,
             const float* sums) const {
    const int64_t stride = p_.c.row_stride;
    const int64_t corner = batch * p_.c.batch_stride + rows.begin * stride + columns.begin;
    const Out* bias = optional_at<Out>(operands.bias, p_.bias, columns.begin);
    const Out* addend = optional_at<Out>(operands.addend, p_.addend, corner);
    Out* c = static_cast<Out*>(operands.c) + corner;
    for_each_vector(columns.size(), [=, alpha = p_.alpha](int64_t n, auto count) {
      const Floats shift = bias ? load_vector(bias + n, count) : Floats{};
      for (int64_t i = 0; i < rows.size(); ++i) {
        Floats values = alpha * load_vector(sums + i * kPanelWidth + n) + shift;
        if (addend) values += load_vector(addend + i * stride + n, count);
        store_vector(c + i * stride + n, values, count);
      }
    });
  }

  MatmulProblem p_;
  int threads_;
  std::vector<Step> steps_;
  int64_t panels_, words_ = 0, slices_, bands_, groups_, band_rows_;
  WorkspaceLayout layout_;
  Buffer panel_, band_, sums_;
};

template <class Word, class In>
std::shared_ptr<const MatmulPlan> plan_panels_of(const MatmulProblem& problem, int threads) {
  if (problem.output_type == DType::f32)
    return std::make_shared<PanelProduct<Word, In, float>>(problem, threads);
  return std::make_shared<PanelProduct<Word, In, In>>(problem, threads);
}

}  // namespace DDPM_TARGET
}  // namespace ddpm::cpu
