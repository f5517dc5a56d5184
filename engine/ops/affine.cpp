#include "engine/ops/affine.h"

#include "engine/ops/launches.h"
#include "kernels/nn/affine_products.h"

namespace ddpm {
namespace {

// `values` for each row.
Input read_rows(Operands& use, const Tensor& tensor, const AffineRows& of, int64_t values) {
  const size_t row_bytes = values * size_of(tensor.type());
  return {advanced(use.read_part(tensor, of.rows * row_bytes).data, of.first_row * row_bytes),
          tensor.type()};
}

Output write_rows(Operands& use, const Tensor& tensor, const AffineRows& of, int64_t values) {
  const size_t row_bytes = values * size_of(tensor.type());
  return {advanced(use.write_part(tensor, of.rows * row_bytes).data, of.first_row * row_bytes),
          tensor.type()};
}

kernels::AffineProduct bind_term(Operands& use, const AffineTerm& term) {
  const auto matrix = [&](const AffineRows& of) {
    return kernels::AffineMatrix{read_rows(use, of.weight, of, of.columns).as<float>(),
                                 read_rows(use, of.bias, of, 1).as<float>(),
                                 static_cast<int>(of.rows),
                                 static_cast<int>(of.columns),
                                 static_cast<bool>(of.bias),
                                 of.transposed};
  };
  const AffineRows& to = term.to;
  return {matrix(term.left),
          matrix(term.right),
          use.read(term.addend).as<float>(),
          term.alpha,
          static_cast<int>(to.rows),
          static_cast<int>(to.columns),
          write_rows(use, to.weight, to, to.columns),
          write_rows(use, to.bias, to, 1),
          term.adds_to_weight,
          term.adds_to_bias};
}

}  // namespace

std::vector<Launch> affine_launches(const std::vector<AffineTerm>& terms, StreamId stream) {
  std::vector<Launch> launches;
  for (auto first = terms.begin(); first != terms.end();) {
    const auto last =
        first + lesser<ptrdiff_t>(terms.end() - first, kernels::AffineProducts::kMostProducts);
    const auto arguments = [own = std::vector(first, last)](Operands& use) {
      kernels::AffineProducts table;
      for (const AffineTerm& term : own) table.products[table.count++] = bind_term(use, term);
      return table;
    };
    Launch& launch =
        launches.emplace_back(make_launch(kernels::affine_products, arguments, stream));
    for (; first != last; ++first) {
      const AffineRows& left = first->left;
      launch.info.flops +=
          2.0 * first->to.rows * first->to.columns * (left.transposed ? left.rows : left.columns);
    }
  }
  return launches;
}

}  // namespace ddpm
