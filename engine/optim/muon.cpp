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

}  // namespace

Muon::Muon(const std::vector<Parameters::Entry>& matrices, float momentum) : momentum_(momentum) {
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> firsts_by_shape;
  for (const Parameters::Entry& entry : matrices) {
    const int64_t rows = entry.shape[0];
    firsts_by_shape[{rows, element_count(entry.shape) / rows}].push_back(entry.first);
  }
  using kernels::MuonChunk;
  std::vector<MuonChunk> chunks;
  for (const auto& [shape, firsts] : firsts_by_shape) {
    const auto [rows, columns] = shape;
    const int64_t values = rows * columns;
    stacked_values_ = round_up(stacked_values_, 8);  // 16 bytes in any type
    stacks_.push_back({stacked_values_, std::ssize(firsts), rows, columns});
    for (const int64_t first : firsts) {
      in_fours_ &= first % 4 == 0 && values % 4 == 0;
      MuonChunk chunk{};
      chunk.first_of_matrix = chunks.size();
      chunk.of_matrix = ceil_div(values, MuonChunk::kMostValues);
      chunk.gain =
          std::sqrt(std::max(1.0F, static_cast<float>(rows) / static_cast<float>(columns)));
      for (int64_t done = 0; done < values; done += chunk.count) {
        chunk.first = first + done;
        chunk.first_in_stack = stacked_values_ + done;
        chunk.count = std::min<int64_t>(values - done, MuonChunk::kMostValues);
        chunks.push_back(chunk);
      }
      stacked_values_ += values;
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
    const Tensor gram = Tensor::empty({stack.count, side, side}, from.type());  // b/a·G
    const Tensor polynomial = Tensor::empty(gram.shape(), from.type());         // (b·G + c·G²)/a
    const Matrix x = batch(from), wide = is_tall ? x.transposed() : x, p = batch(polynomial);
    launch_product({side, side, length, wide, wide.transposed(), batch(gram), stack.count,
                    static_cast<float>(kB / kA * s * s)});
    launch_product({side, side, side, batch(gram), batch(gram), p, stack.count,
                    static_cast<float>(kC * kA / (kB * kB)), Tensor(), gram});
    launch_product({stack.rows, stack.columns, side, is_tall ? x : p, is_tall ? p : x, batch(to),
                    stack.count, 1, Tensor(), from});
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
  launch(kernels::muon_stack, [=](Operands& use) {
    return kernels::MuonStack{all(use), static_cast<float>(std::pow(kA, kIterations)),
                              use.read(gradients).as<float>(), use.read(squares).as<float>(),
                              use.write(before)};
  });
  for (const Stack& stack : stacks_) {
    const Shape shape = {stack.count, stack.rows, stack.columns};
    orthogonalise(stack, before.view(stack.first, shape), after.view(stack.first, shape));
  }
  launch(kernels::muon_unstack, [=](Operands& use) {
    return kernels::MuonUnstack{all(use), use.read(after), use.write(gradients).as<float>()};
  });
}

}  // namespace ddpm
