#include "engine/optim/muon.h"

#include <cmath>
#include <map>

#include "engine/ops/launches.h"
#include "engine/storage.h"
#include "kernels/optim/muon.h"

namespace ddpm {
namespace {

// Five steps of Newton–Schulz, with G = X·Xᵀ:  X ← a·X + (b·G + c·G²)·X.
// They take every singular value that is not tiny to between about 0.7 and 1.2.
constexpr int kIterations = 5;
constexpr double kA = 3.4445, kB = -4.7750, kC = 2.0315;

// Each stack takes 15 launches. On a GPU, more of them would cost more than padding does.
constexpr size_t kMostStacksOnGpu = 5;

int64_t columns_of(const Parameters::Entry& matrix) {
  return element_count(matrix.shape) / matrix.shape[0];
}

}  // namespace

double Muon::Stack::flops() const {
  const auto side = static_cast<double>(std::min(rows, columns));
  return 2.0 * count() * side * side * (2.0 * std::max(rows, columns) + side);
}

std::vector<Muon::Stack> Muon::stacks_of(const std::vector<Parameters::Entry>& matrices) {
  std::map<std::pair<int64_t, int64_t>, std::vector<Parameters::Entry>> by_shape;
  for (const Parameters::Entry& matrix : matrices)
    by_shape[{matrix.shape[0], columns_of(matrix)}].push_back(matrix);
  std::vector<Stack> stacks;
  stacks.reserve(by_shape.size());
  for (const auto& [shape, alike] : by_shape) stacks.push_back({shape.first, shape.second, alike});

  const auto joined = [&](size_t i, size_t j) {
    Stack both = {std::max(stacks[i].rows, stacks[j].rows),
                  std::max(stacks[i].columns, stacks[j].columns), stacks[i].matrices};
    both.matrices.insert(both.matrices.end(), stacks[j].matrices.begin(), stacks[j].matrices.end());
    return both;
  };
  // Each turn joins the two whose padding adds the least arithmetic.
  while (current_device()->tuning.for_gpu && stacks.size() > kMostStacksOnGpu) {
    std::tuple<double, size_t, size_t> best = {INFINITY, 0, 0};
    for (size_t j = 1; j < stacks.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        best = std::min(best, {joined(i, j).flops() - stacks[i].flops() - stacks[j].flops(), i, j});
      }
    }
    const auto [added, i, j] = best;
    stacks[i] = joined(i, j);
    stacks.erase(stacks.begin() + static_cast<ptrdiff_t>(j));
  }
  return stacks;
}

Muon::Muon(const std::vector<Parameters::Entry>& matrices, float momentum)
    : momentum_(momentum), stacks_(stacks_of(matrices)) {
  using kernels::MuonChunk;
  std::vector<MuonChunk> chunks;
  for (Stack& stack : stacks_) {
    stack.first = stacked_values_ = round_up(stacked_values_, 8);  // 16 bytes in any type
    for (const Parameters::Entry& matrix : stack.matrices) {
      const int64_t rows = matrix.shape[0], columns = columns_of(matrix), values = rows * columns;
      in_fours_ &= (matrix.first | values | stacked_values_) % 4 == 0 &&
                   (columns == stack.columns || (columns | stack.columns) % 4 == 0);
      is_padded_ |= values < stack.rows * stack.columns;
      MuonChunk chunk{};
      chunk.first_of_matrix = chunks.size();
      chunk.of_matrix = ceil_div(values, MuonChunk::kMostValues);
      chunk.gain =
          std::sqrt(std::max(1.0F, static_cast<float>(rows) / static_cast<float>(columns)));
      chunk.columns = columns;
      chunk.matrix_in_stack = stacked_values_;
      chunk.stack_columns = stack.columns;
      for (int64_t done = 0; done < values; done += chunk.count) {
        chunk.first = matrix.first + done;
        chunk.first_in_matrix = done;
        chunk.count = std::min<int64_t>(values - done, MuonChunk::kMostValues);
        chunks.push_back(chunk);
      }
      stacked_values_ += stack.rows * stack.columns;
    }
  }
  chunks_ = upload_records(chunks);
}

// A product can add a matrix but cannot scale it. So the stack holds X/s, where s starts at a⁻⁵ and
// each step multiplies it by a. The result is in `to`.
void Muon::orthogonalise(const Stack& stack, Tensor from, Tensor to) {
  static_assert(kIterations % 2 == 1);
  const bool is_tall = stack.rows > stack.columns;  // then it works on the transpose
  const int64_t side = std::min(stack.rows, stack.columns),
                length = std::max(stack.rows, stack.columns);
  const auto batch = [](const Tensor& t) { return Matrix{t, {t.dim(2), t.dim(1) * t.dim(2)}}; };
  for (int i = 0; i < kIterations; ++i) {
    const double s = std::pow(kA, i - kIterations);
    const Tensor gram = Tensor::empty({stack.count(), side, side}, from.type());  // b/a·G
    const Tensor polynomial = Tensor::empty(gram.shape(), from.type());  // (b·G + c·G²)/a
    const Matrix x = batch(from), wide = is_tall ? x.transposed() : x, p = batch(polynomial);
    launch_product({side, side, length, wide, wide.transposed(), batch(gram), stack.count(),
                    static_cast<float>(kB / kA * s * s)});
    launch_product({side, side, side, batch(gram), batch(gram), p, stack.count(),
                    static_cast<float>(kC * kA / (kB * kB)), Tensor(), gram});
    launch_product({stack.rows, stack.columns, side, is_tall ? x : p, is_tall ? p : x, batch(to),
                    stack.count(), 1, Tensor(), from});
    std::swap(from, to);
  }
}

void Muon::replace_gradients(const Tensor& gradients, const Tensor& moments,
                             const Tensor& state) const {
  const auto all = [chunks = chunks_, in_fours = in_fours_, state](Operands& use) {
    return kernels::MuonChunks{chunks.dim(0), in_fours, use.read(chunks).as<kernels::MuonChunk>(),
                               use.read(state).as<kernels::AdamState>()};
  };
  const DType type = current_device()->activation_type();
  const Tensor squares = Tensor::empty({chunks_.dim(0)});
  const Tensor before = Tensor::empty({stacked_values_}, type),
               after = Tensor::empty({stacked_values_}, type);
  launch(kernels::muon_momentum, [=, momentum = momentum_](Operands& use) {
    return kernels::MuonMomentum{all(use), momentum, use.update(gradients).as<float>(),
                                 use.update(moments).as<float>(), use.write(squares).as<float>()};
  });
  if (is_padded_) launch_combine(before, {});
  launch(kernels::muon_stack, [=](Operands& use) {
    return kernels::MuonStack{all(use), static_cast<float>(std::pow(kA, kIterations)),
                              use.read(gradients).as<float>(), use.read(squares).as<float>(),
                              use.write(before)};
  });
  for (const Stack& stack : stacks_) {
    const Shape shape = {stack.count(), stack.rows, stack.columns};
    orthogonalise(stack, before.view(stack.first, shape), after.view(stack.first, shape));
  }
  launch(kernels::muon_unstack, [=](Operands& use) {
    return kernels::MuonUnstack{all(use), use.read(after), use.write(gradients).as<float>()};
  });
}

}  // namespace ddpm
