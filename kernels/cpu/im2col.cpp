#include "kernels/cpu/im2col.h"

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/tasks.h"

namespace ddpm::cpu {
namespace {

constexpr int64_t kChunkPoints = 128;  // few enough that their patches stay in the L2 cache

// One weight position, and where it reads from.
struct Tap {
  int index;  // r · kernel + s
  int row, column;
};

struct GridPoint {
  int64_t image;
  int i, j;
};

// A grid of points over a batch of images. Point (i, j) reads the pixels
// (i · step + tap.row, j · step + tap.column), and zeros outside the image.
struct PatchGrid {
  int batch, rows, columns, step;
  int height, width, channels;  // of the images
  std::vector<Tap> taps;

  int64_t points() const { return int64_t{batch} * rows * columns; }
  int64_t chunks() const { return ceil_div(points(), kChunkPoints); }
  int64_t patch_size() const { return std::ssize(taps) * channels; }
  GridPoint point_at(int64_t index) const {
    return {index / columns / rows, static_cast<int>(index / columns % rows),
            static_cast<int>(index % columns)};
  }

  template <class T>
  void gather(const T* images, Range chunk, std::span<const Tap> wanted, float* patches) const {
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const GridPoint point = point_at(index);
      for (const Tap& tap : wanted) {
        const int y = point.i * step + tap.row;
        const int x = point.j * step + tap.column;
        if (y >= 0 && y < height && x >= 0 && x < width) {
          widen(images + ((point.image * height + y) * width + x) * channels, patches, channels);
        } else {
          std::fill_n(patches, channels, 0.0F);
        }
        patches += channels;
      }
    }
  }
};

// The patches of x under each pixel of y.
PatchGrid forward_grid(const ConvShape& shape) {
  PatchGrid grid{shape.batch,  shape.out_height(), shape.out_width(), shape.stride,
                 shape.height, shape.width,        shape.in_channels};
  for (int r = 0; r < shape.kernel; ++r) {
    for (int s = 0; s < shape.kernel; ++s) {
      grid.taps.push_back({r * shape.kernel + s, r - shape.pad_before, s - shape.pad_before});
    }
  }
  return grid;
}

// The patches of dy that reach the pixels (i · stride + top, j · stride + left) of dx. Only every
// stride-th tap reaches them, so taking one such phase at a time multiplies no zeros.
PatchGrid gradient_grid(const ConvShape& shape, int top, int left) {
  PatchGrid grid{shape.batch,
                 ceil_div(shape.height - top, shape.stride),
                 ceil_div(shape.width - left, shape.stride),
                 1,
                 shape.out_height(),
                 shape.out_width(),
                 shape.out_channels};
  for (int r = 0; r < shape.kernel; ++r) {
    for (int s = 0; s < shape.kernel; ++s) {
      const int down = top + shape.pad_before - r;
      const int across = left + shape.pad_before - s;
      if (down % shape.stride != 0 || across % shape.stride != 0) continue;
      grid.taps.push_back({r * shape.kernel + s, down / shape.stride, across / shape.stride});
    }
  }
  return grid;
}

// y[point, k] = patches[point, (tap, c)] · w[k, (tap, c)]ᵀ
template <class T>
class Im2colForward final : public ConvPlan {
 public:
  Im2colForward(const ConvProblem& problem, int threads)
      : problem_(problem), grid_(forward_grid(problem.shape)), threads_(threads) {
    const int workers = count_workers(threads, grid_.chunks());
    weights_ = layout_.reserve(problem.shape.out_channels * grid_.patch_size());
    patches_ = layout_.reserve(kChunkPoints * grid_.patch_size(), workers);
    sums_ = layout_.reserve(kChunkPoints * problem.shape.out_channels, workers);
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const ConvOperands& operands) const override {
    const int channels = problem_.shape.out_channels;
    const int64_t depth = grid_.patch_size();
    float* weights = weights_.in(operands.workspace);
    widen(static_cast<const T*>(operands.second), weights, channels * depth);

    for_each_task(threads_, grid_.chunks(), [&](int64_t task, int worker) {
      const Range chunk = Range::clipped(task * kChunkPoints, kChunkPoints, grid_.points());
      float* patches = patches_.in(operands.workspace, worker);
      float* sums = sums_.in(operands.workspace, worker);
      grid_.gather(static_cast<const T*>(operands.first), chunk, grid_.taps, patches);
      gemm(channels, chunk.size(), depth, 1, {weights, depth, true}, {patches, depth}, false, sums,
           channels);
      for (int64_t point = chunk.begin; point < chunk.end; ++point) {
        finish(sums + (point - chunk.begin) * channels,
               optional_at<T>(operands.bias, problem_.bias, 0),
               optional_at<T>(operands.residual, problem_.residual, point * channels),
               static_cast<T*>(operands.result) + point * channels, channels);
      }
    });
  }

 private:
  ConvProblem problem_;
  PatchGrid grid_;
  int threads_;
  WorkspaceLayout layout_;
  Buffer weights_, patches_, sums_;
};

// For each phase, dx[point, c] = patches[point, (tap, k)] · w[(tap, k), c]
template <class T>
class Im2colDataGradient final : public ConvPlan {
 public:
  Im2colDataGradient(const ConvProblem& problem, int threads)
      : shape_(problem.shape), threads_(threads) {
    int64_t longest_patch = 0;
    for (int top = 0; top < lesser(shape_.stride, shape_.height); ++top) {
      for (int left = 0; left < lesser(shape_.stride, shape_.width); ++left) {
        const PatchGrid grid = gradient_grid(shape_, top, left);
        phases_.push_back(
            {top, left, grid, layout_.reserve(grid.patch_size() * shape_.in_channels)});
        longest_patch = greater(longest_patch, grid.patch_size());
      }
    }
    // The first phase has the most points.
    tasks_ = phases_.front().grid.chunks() * std::ssize(phases_);
    patches_ = layout_.reserve(kChunkPoints * longest_patch, count_workers(threads, tasks_));
    sums_ = layout_.reserve(kChunkPoints * shape_.in_channels, count_workers(threads, tasks_));
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const ConvOperands& operands) const override {
    for_each_task(threads_, std::ssize(phases_),
                  [&](int64_t task, int /*worker*/) { arrange_weights(operands, phases_[task]); });
    for_each_task(threads_, tasks_, [&](int64_t task, int worker) {
      const Phase& phase = phases_[task % std::ssize(phases_)];
      const Range chunk = Range::clipped(task / std::ssize(phases_) * kChunkPoints, kChunkPoints,
                                         phase.grid.points());
      if (chunk.size() > 0) run_chunk(operands, phase, chunk, worker);
    });
  }

 private:
  struct Phase {
    int top, left;
    PatchGrid grid;
    Buffer weights;
  };

  void arrange_weights(const ConvOperands& operands, const Phase& phase) const {
    const int64_t channels = shape_.in_channels;
    float* to = phase.weights.in(operands.workspace);
    for (const Tap& tap : phase.grid.taps) {
      for (int k = 0; k < shape_.out_channels; ++k, to += channels) {
        const int64_t offset = (k * shape_.kernel * shape_.kernel + tap.index) * channels;
        widen(static_cast<const T*>(operands.second) + offset, to, channels);
      }
    }
  }

  void run_chunk(const ConvOperands& operands, const Phase& phase, Range chunk, int worker) const {
    const int channels = shape_.in_channels;
    const int64_t depth = phase.grid.patch_size();
    float* patches = patches_.in(operands.workspace, worker);
    float* sums = sums_.in(operands.workspace, worker);
    if (depth == 0) {  // a stride longer than the kernel skips these pixels
      std::fill_n(sums, chunk.size() * channels, 0.0F);
    } else {
      phase.grid.gather(static_cast<const T*>(operands.first), chunk, phase.grid.taps, patches);
      gemm(channels, chunk.size(), depth, 1, {phase.weights.in(operands.workspace), channels},
           {patches, depth}, false, sums, channels);
    }
    for (int64_t index = chunk.begin; index < chunk.end; ++index, sums += channels) {
      const GridPoint point = phase.grid.point_at(index);
      const int64_t row = point.image * shape_.height + point.i * shape_.stride + phase.top;
      const int64_t pixel = row * shape_.width + point.j * shape_.stride + phase.left;
      finish<T>(sums, nullptr, nullptr, static_cast<T*>(operands.result) + pixel * channels,
                channels);
    }
  }

  ConvShape shape_;
  int threads_;
  std::vector<Phase> phases_;
  int64_t tasks_;
  WorkspaceLayout layout_;
  Buffer patches_, sums_;
};

// dw[k, (tap, c)] = dy[point, k]ᵀ · patches[point, (tap, c)]
// A task sums one kernel row over one slice of the points; the slices are then added in order.
template <class T>
class Im2colWeightGradient final : public ConvPlan {
 public:
  Im2colWeightGradient(const ConvProblem& problem, int threads)
      : shape_(problem.shape), grid_(forward_grid(problem.shape)), threads_(threads) {
    constexpr int64_t kMostSlices = 8;
    slices_ = std::clamp<int64_t>(grid_.chunks() / 2, 1, kMostSlices);
    const int workers = count_workers(threads, slices_ * shape_.kernel);
    sums_ = layout_.reserve(shape_.out_channels * grid_.patch_size(), slices_);
    patches_ = layout_.reserve(kChunkPoints * shape_.kernel * shape_.in_channels, workers);
    gradients_ = layout_.reserve(kChunkPoints * shape_.out_channels, workers);
  }

  size_t workspace_bytes() const override { return layout_.bytes(); }

  void run(const ConvOperands& operands) const override {
    for_each_task(threads_, slices_ * shape_.kernel, [&](int64_t task, int worker) {
      sum_slice(operands, task / shape_.kernel, task % shape_.kernel, worker);
    });
    const int64_t filter_size = grid_.patch_size();
    for_each_task(threads_, shape_.out_channels, [&](int64_t k, int /*worker*/) {
      float* sums = sums_.in(operands.workspace) + k * filter_size;
      add_slices(sums, slices_, sums_.stride, filter_size);
      finish<T>(sums, nullptr, nullptr, static_cast<T*>(operands.result) + k * filter_size,
                filter_size);
    });
  }

 private:
  void sum_slice(const ConvOperands& operands, int64_t slice, int64_t r, int worker) const {
    const int channels = shape_.out_channels;
    const int64_t row_size = shape_.kernel * shape_.in_channels;
    const auto taps = std::span(grid_.taps).subspan(r * shape_.kernel, shape_.kernel);
    float* patches = patches_.in(operands.workspace, worker);
    float* gradients = gradients_.in(operands.workspace, worker);
    float* sums = sums_.in(operands.workspace, slice) + r * row_size;

    const Range points = Range::part(grid_.points(), slices_, slice);
    for (int64_t begin = points.begin; begin < points.end; begin += kChunkPoints) {
      const Range chunk = Range::clipped(begin, kChunkPoints, points.end);
      grid_.gather(static_cast<const T*>(operands.second), chunk, taps, patches);
      widen(static_cast<const T*>(operands.first) + begin * channels, gradients,
            chunk.size() * channels);
      gemm(row_size, channels, chunk.size(), 1, {patches, row_size}, {gradients, channels, true},
           /*accumulate=*/begin > points.begin, sums, grid_.patch_size());
    }
  }

  ConvShape shape_;
  PatchGrid grid_;
  int threads_;
  int64_t slices_;
  WorkspaceLayout layout_;
  Buffer sums_, patches_, gradients_;
};

}  // namespace

std::shared_ptr<const ConvPlan> plan_im2col(const ConvProblem& problem, int threads) {
  std::shared_ptr<const ConvPlan> plan;
  with_float_type(problem.type, [&]<class T>(T) {
    if (problem.pass == ConvPass::forward) {
      plan = std::make_shared<Im2colForward<T>>(problem, threads);
    } else if (problem.pass == ConvPass::data_gradient) {
      plan = std::make_shared<Im2colDataGradient<T>>(problem, threads);
    } else {
      plan = std::make_shared<Im2colWeightGradient<T>>(problem, threads);
    }
  });
  return plan;
}

}  // namespace ddpm::cpu
