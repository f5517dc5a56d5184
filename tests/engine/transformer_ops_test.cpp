// LayerNorm, GELU, the gated residual and the ops that only move values, against float64.
#include "tests/engine/op_check.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

using naive::Array;

// The array whose value at each index is x's at `source(index)`.
Array moved(const Array& x, const Shape& shape, const std::function<Shape(Shape)>& source) {
  Array y(shape);
  for (int64_t at = 0; at < y.count(); ++at) {
    Shape index(shape.size());
    int64_t rest = at, from = 0;
    for (size_t k = shape.size(); k-- > 0; rest /= shape[k]) index[k] = rest % shape[k];
    index = source(index);
    for (size_t k = 0; k < index.size(); ++k) from = from * x.shape[k] + index[k];
    y.values[at] = x.values.at(from);
  }
  return y;
}

// Operands: x, γ, β, and a matrix with scale from column 1 and offset right after it.
Array naive_layer_norm(const Arrays& a) {
  Array y = a[0];
  const int64_t width = y.columns(), tokens = y.rows() / y.shape[0];
  for (int64_t r = 0; r < y.rows(); ++r) {
    double mean = 0, variance = 0;
    for (int64_t c = 0; c < width; ++c) mean += y(r, c) / width;
    for (int64_t c = 0; c < width; ++c) variance += std::pow(y(r, c) - mean, 2) / width;
    for (int64_t c = 0; c < width; ++c) {
      double& value = y(r, c);
      value = (value - mean) / std::sqrt(variance + 1e-3);
      if (!a[1].absent()) value *= a[1].values[c];
      if (!a[2].absent()) value += a[2].values[c];
      if (!a[3].absent())
        value = value * (1 + a[3](r / tokens, 1 + c)) + a[3](r / tokens, 1 + width + c);
    }
  }
  return y;
}

Tensor modulated_layer_norm(const Tensors& t) {
  return layer_norm(t[0], t[1], t[2], {Columns{t[3], 1}, Columns{t[3], 1 + t[0].dim(-1)}, 1e-3F});
}

class TransformerOps : public WithDevice {};

TEST_P(TransformerOps, LayerNormWithEachPartAndWithout) {
  // Whole packs; ragged; more than a warp's packs; more tokens than a block is deep; no tokens.
  for (const Shape& shape :
       {Shape{2, 3, 16}, Shape{3, 2, 2, 11}, Shape{1, 2, 328}, Shape{2, 37, 8}, Shape{4, 24}}) {
    SCOPED_TRACE(describe(shape));
    const Operand x = {.shape = shape, .mean = 0.5}, weight = weight_of({shape.back()});
    const Operand matrix = weight_of({shape[0], 2 * shape.back() + 3}, 0.5F);
    for (const auto& operands : std::vector<std::vector<Operand>>{{x, weight, weight, matrix},
                                                                  {x, {}, {}, matrix},
                                                                  {x, weight, {}, {}},
                                                                  {x, {}, {}, {}}}) {
      expect_matches_float64({operands, modulated_layer_norm, naive_layer_norm});
    }
  }
}

TEST_P(TransformerOps, LayerNormWithOnlySomeGradients) {
  for (int frozen = 0; frozen < 4; ++frozen) {
    std::vector<Operand> operands = {
        {{2, 3, 8}}, weight_of({8}), weight_of({8}), weight_of({2, 17})};
    operands[frozen].needs_grad = false;
    expect_matches_float64({operands, modulated_layer_norm, naive_layer_norm});
  }
}

TEST_P(TransformerOps, LayerNormFarFromZeroKeepsItsVariance) {
  const Tensor x = Tensor::from({9999, 10001, 9999, 10001}, {1, 4});
  EXPECT_LT(relative_error(layer_norm(x).to_vector(), std::vector{-1, 1, -1, 1}), 1e-6);
}

TEST_P(TransformerOps, AGatedBranchAroundLayerNorm) {
  const auto op = [](const Tensors& t) {
    return gated_residual(t[0], modulated_layer_norm(t), {t[3], 2});
  };
  const auto reference = [](const Arrays& a) {
    Array y = naive_layer_norm(a);
    for (int64_t r = 0; r < y.rows(); ++r) {
      for (int64_t c = 0; c < y.columns(); ++c)
        y(r, c) = a[0](r, c) + a[3](r / y.shape[1], 2 + c) * y(r, c);
    }
    return y;
  };
  for (const int64_t width : {7, 72}) {
    expect_matches_float64(
        {{{{3, 5, width}}, {}, {}, weight_of({3, 2 * width + 1}, 0.5F)}, op, reference});
  }
}

double exact_gelu(double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }

TEST_P(TransformerOps, Gelu) {
  for (const Shape& shape : {Shape{3, 16}, Shape{5, 7}}) {
    expect_matches_float64({{{.shape = shape, .sigma = 2}},
                            [](const Tensors& t) { return gelu(t[0]); },
                            [](const Arrays& a) { return naive::map(a[0], exact_gelu); }});
    const auto with_tanh = [](double x) {
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    };
    expect_matches_float64({{{.shape = shape, .sigma = 2}},
                            [](const Tensors& t) { return gelu_tanh(t[0]); },
                            [&](const Arrays& a) { return naive::map(a[0], with_tanh); }});
  }
}

// The form with tanh is off by 5e-4.
TEST_P(TransformerOps, GeluIsExactEverywhereAndKeepsNan) {
  std::vector<float> xs = {NAN, -1e30F, 1e30F};
  for (int i = -1500; i <= 1500; ++i) xs.push_back(static_cast<float>(i) / 100);
  const std::vector<float> ys = gelu(Tensor::from(xs, {std::ssize(xs)})).to_vector();
  EXPECT_TRUE(std::isnan(ys[0]));
  for (size_t i = 1; i < xs.size(); ++i)
    ASSERT_NEAR(ys[i], exact_gelu(xs[i]), 4e-7 * std::abs(xs[i])) << xs[i];
}

TEST_P(TransformerOps, RandomTransposesSlicesAndBroadcasts) {
  std::mt19937 random(11);
  for (int trial = 0; trial < 16; ++trial) {
    Shape shape(1 + random() % 4);
    for (int64_t& size : shape) size = 1 + random() % 4;
    if (trial % 2 == 0) shape.back() *= 8;
    const int a = random() % shape.size(), b = random() % shape.size();
    SCOPED_TRACE(describe(shape) + " " + std::to_string(a) + " " + std::to_string(b));

    const auto swapped = [=](Shape sides) {
      std::swap(sides[a], sides[b]);
      return sides;
    };
    expect_matches_float64({{{shape}},
                            [=](const Tensors& t) { return transpose(t[0], a, b - t[0].rank()); },
                            [=](const Arrays& x) { return moved(x[0], swapped(shape), swapped); }});

    const int64_t first = random() % shape[a];
    Shape part = shape;
    part[a] = 1 + random() % (shape[a] - first);
    const auto shifted = [=](Shape index) {
      index[a] += first;
      return index;
    };
    expect_matches_float64({{{shape}},
                            [=](const Tensors& t) { return slice(t[0], a, first, part[a]); },
                            [=](const Arrays& x) { return moved(x[0], part, shifted); }});

    Shape thin(shape.begin() + b, shape.end());
    for (int64_t& size : thin) size = random() % 2 == 0 ? 1 : size;
    const auto wrapped = [=](Shape index) {
      index.erase(index.begin(), index.begin() + b);
      for (size_t k = 0; k < thin.size(); ++k) index[k] %= thin[k];
      return index;
    };
    expect_matches_float64({{{thin}},
                            [=](const Tensors& t) { return broadcast(t[0], shape); },
                            [=](const Arrays& x) { return moved(x[0], shape, wrapped); }});
  }
}

TEST_P(TransformerOps, Concatenate) {
  for (const int64_t width : {3, 8}) {
    expect_matches_float64(
        {{{{2, 3, width}}, {{2, 3, 16}}},
         [](const Tensors& t) {
           return concatenate({t[0], t[1], t[0]}, -1);
         },
         [](const Arrays& a) { return naive::join(naive::join(a[0], a[1]), a[0]); }});
  }
}

TEST_P(TransformerOps, PatchesGoRowByRowAndComeBack) {
  for (const int64_t channels : {1, 4}) {
    const Shape images = {2, 4, 6, channels}, tokens = {2, 6, 4 * channels};
    const auto pixel_of = [=](const Shape& i) {
      const int64_t within = i[2] / channels;
      return Shape{i[0], i[1] / 3 * 2 + within / 2, i[1] % 3 * 2 + within % 2, i[2] % channels};
    };
    expect_matches_float64({{{images}},
                            [](const Tensors& t) { return patchify(t[0], 2); },
                            [=](const Arrays& a) { return moved(a[0], tokens, pixel_of); }});
    expect_matches_float64({{{images}},
                            [](const Tensors& t) { return unpatchify(patchify(t[0], 2), 2, 4, 6); },
                            [](const Arrays& a) { return a[0]; }});
  }
}

DDPM_ON_EACH_DEVICE(TransformerOps);

TEST(TransformerOpErrors, NameTheOpAndTheShapes) {
  const Tensor x = Tensor::zeros({2, 3, 4}), matrix = Tensor::zeros({2, 6}).requires_grad();
  EXPECT_REFUSED(layer_norm(Tensor::zeros({4})), "layer_norm: expected [batch, tokens");
  EXPECT_REFUSED(layer_norm(x, Tensor::zeros({3}), {}), "layer_norm: expected a weight f32[4]");
  EXPECT_REFUSED(layer_norm(x, {.scale = {matrix, 3}}),
                 "layer_norm: f32[2, 6] does not hold f32[2, 4] from column 3");
  EXPECT_REFUSED(layer_norm(x, {.scale = {matrix, 0}, .offset = {matrix, 2}}), "overlap");
  EXPECT_REFUSED(gated_residual(x, matrix, {matrix}),
                 "gated_residual: f32[2, 6] does not match f32[2, 3, 4]");
  EXPECT_REFUSED(gated_residual(x, x, {}), "gated_residual: expected an f32");
  EXPECT_REFUSED(gelu(Tensor::from_ints({1})), "gelu: expected an f32 or bf16 tensor, not i32[1]");
  EXPECT_REFUSED(transpose(x, 0, 3), "transpose: f32[2, 3, 4] has no axis 3");
  EXPECT_REFUSED(slice(x, 1, 2, 2), "slice: axis 1 of f32[2, 3, 4] has no 2 positions from 2 on");
  EXPECT_REFUSED(concatenate({x, matrix}, 0), "concatenate: f32[2, 3, 4] and f32[2, 6]");
  EXPECT_REFUSED(broadcast(x, {3, 4}), "broadcast: cannot stretch f32[2, 3, 4] to [3, 4]");
  EXPECT_REFUSED(broadcast(Tensor::zeros({2, 1, 2, 1, 2, 1, 2}), Shape(7, 2)), "more than 6");
  EXPECT_REFUSED(patchify(Tensor::zeros({1, 4, 6, 1}), 4), "patchify: f32[1, 4, 6, 1]");
  EXPECT_REFUSED(unpatchify(x, 2, 4, 4), "unpatchify: f32[2, 3, 4] does not hold the 2x2 patches");
  EXPECT_REFUSED(linear(x, matrix), "not f32[2, 6], for the input [2, 3, 4]");
  EXPECT_REFUSED(x.reshape({5, -1}), "cannot reshape [2, 3, 4] to [5, -1]");
  EXPECT_REFUSED(x.reshape({-1, -1}), "cannot reshape");
  EXPECT_EQ(x.reshape({-1, 2}).shape(), (Shape{12, 2}));
}

}  // namespace
}  // namespace ddpm::test
