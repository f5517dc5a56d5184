// Products of layers' weights on a CPU's vectors. A task takes one product.
#include <vector>

#include "kernels/cpu/small_product.h"
#include "kernels/cpu/tasks.h"
#include "kernels/nn/rows.h"

namespace ddpm::kernels {
namespace {

// With rows of whole vectors, and zeros past its edges.
struct DenseMatrix {
  int64_t stride;
  std::vector<float> values;

  DenseMatrix(int rows, int columns)
      : stride(round_up(columns, cpu::kVectorWidth)), values(rows * stride) {}

  DenseMatrix(const AffineMatrix& from, int rows, int columns) : DenseMatrix(rows, columns) {
    const int down = lesser(from.transposed ? from.columns : from.rows, rows);
    const int across = lesser(from.transposed ? from.rows : from.columns, columns);
    cpu::pack_words<cpu::FloatWord, float>({from.weight, from.columns, from.transposed}, down,
                                           across, values.data(), stride);
    for (int i = 0; i < rows; ++i) {
      for (int j = i < down ? across : 0; j < columns; ++j) values[i * stride + j] = from.at(i, j);
    }
  }
};

void multiply_layers(const AffineProduct& product) {
  const int rows = product.rows, columns = product.columns, depth = product.left.used_columns();
  const DenseMatrix left(product.left, rows, depth), right(product.right, depth, columns + 1);
  DenseMatrix sums(rows, columns + 1);
  cpu::Prefetcher nothing;
  cpu::multiply<cpu::FloatWord>(
      {rows, columns + 1, depth, left.values.data(), left.stride, 1, right.values.data(),
       right.stride, sums.values.data(), sums.stride},
      nothing);
  const auto write = [&](Output to, int64_t at, cpu::Floats values, bool adds, auto count) {
    if (to.data == nullptr) return;
    if (adds) values += cpu::load_vector(Input{to.data, to.type}, at, count);
    cpu::store_vector(to, at, values, count);
  };
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = &sums.values[i * sums.stride];
    cpu::for_each_vector(columns, [&](int64_t j, auto count) {
      write(product.weight, i * columns + j, product.alpha * cpu::load_vector(row + j),
            product.adds_to_weight, count);
    });
    const float bias = product.alpha * row[columns] + (product.addend ? product.addend[i] : 0);
    write(product.bias, i, cpu::broadcast(bias), product.adds_to_bias, 1);
  }
}

}  // namespace

void by_rows(Device& device, const AffineProducts& args) {
  cpu::for_each_task(device.threads, args.count,
                     [&](int64_t i, int /*worker*/) { multiply_layers(args.products[i]); });
}

}  // namespace ddpm::kernels
