#include "kernels/products/edge_problems.h"

#include <tuple>

namespace ddpm {

std::vector<ConvProblem> edge_problems(const ConvProblem& like) {
  std::vector<ConvProblem> problems;
  const auto add = [&](const ConvShape& shape, bool bias, bool residual) {
    problems.push_back({shape, like.pass, like.type, bias && like.pass != ConvPass::weight_gradient,
                        residual && like.pass == ConvPass::forward});
  };
  if (like.pass != ConvPass::weight_gradient) add(like.shape, !like.bias, false);
  if (like.pass == ConvPass::forward) add(like.shape, like.bias, !like.residual);

  // Three images that are not square, whose 297 pixels fill no tile and more than any one.
  ConvShape s = like.shape;
  s.batch = 3;
  s.height = 8 + greater(s.kernel - 2, 1);
  s.width = s.height + 2;
  add(s, false, false);
  if (like.pass != ConvPass::weight_gradient) add(s, true, true);
  const auto changed = [&](const auto& change) {
    ConvShape shape = s;
    change(shape);
    add(shape, like.bias, like.residual);
  };
  changed([](ConvShape& c) { c.in_channels = c.in_channels > 3 ? 11 : c.in_channels % 3 + 1; });
  changed([](ConvShape& c) { c.out_channels = c.out_channels > 3 ? 13 : c.out_channels % 3 + 1; });
  changed([](ConvShape& c) { c = {1, 5, 4, 136, 8, c.kernel > 4 ? 3 : c.kernel, 1, 1, 1}; });
  changed([](ConvShape& c) { c = {1, 5, 4, lesser(c.in_channels, 8), 136, 3, 1, 1, 1}; });
  changed([](ConvShape& c) { c.stride = c.stride == 1 ? 2 : 1; });
  changed([](ConvShape& c) { c.pad_before = c.pad_before == 0 ? 1 : 0; });
  changed([](ConvShape& c) { c.kernel = c.kernel == 3 ? 2 : 3; });
  return problems;
}

std::vector<MatmulProblem> edge_problems(const MatmulProblem& like) {
  std::vector<MatmulProblem> problems;
  const auto add_changed = [&](MatmulProblem problem, const auto& change) {
    change(problem);
    problems.push_back(problem);
  };
  add_changed(like, [](MatmulProblem& p) { p.bias = !p.bias; });
  add_changed(like, [](MatmulProblem& p) { p.addend = !p.addend; });
  add_changed(like, [](MatmulProblem& p) { p.alpha *= 0.75F; });

  // With `gap` elements between the rows.
  const auto resized = [](MatmulProblem p, int64_t m, int64_t n, int64_t k, int64_t gap) {
    const auto lay_out = [&](MatrixLayout& layout, int64_t rows, int64_t columns) {
      layout.row_stride = (layout.transposed ? rows : columns) + gap;
      layout.batch_stride = layout.row_stride * (layout.transposed ? columns : rows);
    };
    std::tie(p.m, p.n, p.k) = std::tie(m, n, k);
    p.join = p.join > 0 ? 16 : 0;
    lay_out(p.a, m, p.join > 0 ? p.join : k);
    lay_out(p.b, k, n);
    lay_out(p.c, m, n);
    return p;
  };
  MatmulProblem single = like;
  single.batch = 1;
  single.bias = single.addend = true;
  problems.push_back(resized(single, 264, 136, 72, 0));
  problems.push_back(resized(single, 37, 29, 43, 0));
  problems.push_back(resized(single, 40, 24, 264, 8));
  single.join = 0;
  single.bias = single.addend = false;
  for (int turn = 0; turn < 4; ++turn) {
    MatmulProblem turned = single;
    turned.a.transposed = turn % 2 == 1;
    turned.b.transposed = turn / 2 == 1;
    turned.batch = 3;
    problems.push_back(resized(turned, 40, 24, 48, 0));
  }
  single.a.transposed = false;
  single.join = 1;
  problems.push_back(resized(single, 40, 24, 48, 0));
  single.join = 0;
  single.output_type = like.output_type == DType::f32 ? like.input_type : DType::f32;
  problems.push_back(resized(single, 40, 24, 48, 0));
  return problems;
}

}  // namespace ddpm
