// Every op but GroupNorm, and the autograd graph that ties them together.
#include <span>
#include <sstream>

#include "engine/autograd.h"
#include "tests/engine/op_check.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

class Ops : public WithDevice {};

TEST_P(Ops, Elementwise) {
  // Whole packs; a remainder; enough for several threads.
  for (const Shape& shape : {Shape{3, 16}, Shape{5, 7}, Shape{3, 5504}}) {
    SCOPED_TRACE(describe(shape));
    expect_matches_float64({{{shape}, {shape}},
                            [](const Tensors& t) { return t[0] + t[1]; },
                            [](const Arrays& a) { return naive::add(a[0], a[1]); }});
    expect_matches_float64({{{shape}, {shape}},
                            [](const Tensors& t) { return t[0] - t[1]; },
                            [](const Arrays& a) { return naive::zip(a[0], a[1], std::minus{}); }});
    expect_matches_float64({{{shape}, {shape}},
                            [](const Tensors& t) { return t[0] * t[1]; },
                            [](const Arrays& a) { return naive::multiply(a[0], a[1]); }});
    expect_matches_float64({{{shape}},
                            [](const Tensors& t) { return -1.5F * t[0] + 0.25F; },
                            [](const Arrays& a) {
                              return naive::map(a[0], [](double x) { return 0.25 - 1.5 * x; });
                            }});
    expect_matches_float64({{{.shape = shape, .sigma = 4}},
                            [](const Tensors& t) { return silu(t[0]); },
                            [](const Arrays& a) { return naive::map(a[0], naive::silu); }});
  }
}

TEST_P(Ops, SiluSaturatesAndKeepsNan) {
  const Tensor x = Tensor::from({-1e4F, -100, 100, 1e4F, NAN}, {5}).requires_grad();
  const Tensor y = silu(x);
  sum(y).backward();
  const std::vector<float> values = y.to_vector(), slopes = x.grad().to_vector();
  EXPECT_LT(relative_error(std::span(values).first(4), std::vector{0.0, 0.0, 100.0, 1e4}), 1e-7);
  EXPECT_LT(relative_error(std::span(slopes).first(4), std::vector{0.0, 0.0, 1.0, 1.0}), 1e-7);
  EXPECT_TRUE(std::isnan(values[4]) && std::isnan(slopes[4]));
}

TEST_P(Ops, CastRoundsHalfToEvenAndPassesGradients) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  const Tensor x = Tensor::from({1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.1p-8F, -3}, {4}).requires_grad();
  const Tensor y = cast(x, DType::bf16);
  EXPECT_EQ(y.to_vector(), (std::vector{1.0F, 1 + 0x1p-6F, 1 + 0x1p-7F, -3.0F}));
  cast(y, DType::f32).backward(Tensor::from({1, 2, 3, 4}, {4}));
  EXPECT_EQ(x.grad().to_vector(), (std::vector<float>{1, 2, 3, 4}));
}

TEST_P(Ops, SumAndMean) {
  for (const int64_t count : {1, 7, 64, 1025, 70'001}) {
    SCOPED_TRACE(count);
    const Operand x = {.shape = {count}, .mean = 2};
    expect_matches_float64({{x},
                            [](const Tensors& t) { return sum(t[0]); },
                            [](const Arrays& a) { return naive::sum(a[0]); }});
    expect_matches_float64({{x},
                            [](const Tensors& t) { return mean(t[0]); },
                            [=](const Arrays& a) { return naive::sum(a[0], count); }});
  }
}

TEST_P(Ops, Matmul) {
  for (const Shape& mkn : {Shape{8, 16, 24}, Shape{5, 7, 3}, Shape{1, 9, 1}, Shape{4, 1, 6}}) {
    SCOPED_TRACE(describe(mkn));
    expect_matches_float64({{{{mkn[0], mkn[1]}}, {{mkn[1], mkn[2]}}},
                            [](const Tensors& t) { return matmul(t[0], t[1]); },
                            [](const Arrays& a) { return naive::matmul(a[0], a[1]); }});
  }
}

TEST_P(Ops, Linear) {
  const auto op = [](const Tensors& t) { return linear({t[0], t[1]}, t[2], t[3], t[4]); };
  const auto reference = [](const Arrays& a) {
    const naive::Array y = naive::linear(naive::join(a[0], a[1]), a[2], a[3]);
    return a[4].absent() ? y : naive::add(y, a[4]);
  };
  // x, a second x, the weight, the bias and the residual.
  for (const auto& operands : std::vector<std::vector<Operand>>{
           {{{4, 16}}, {}, weight_of({8, 16}), weight_of({8}), {}},
           {{{7}}, {}, weight_of({3, 7}), {}, {{3}}},
           {{{2, 3, 8}}, {{2, 3, 16}}, weight_of({72, 24}), weight_of({72}), {{2, 3, 72}}},
           {{{2, 3, 2, 5}}, {{2, 3, 2, 6}}, weight_of({9, 1, 1, 11}), weight_of({9}), {}},
           {{{1100, 3}}, {}, weight_of({8, 3}), weight_of({8}), {}}}) {
    SCOPED_TRACE(describe(operands[0].shape));
    expect_matches_float64({operands, op, reference});
  }
}

TEST_P(Ops, Conv2d) {
  struct Case {
    Shape x;
    int outputs, kernel, stride, before, after;
  };
  for (const Case& c : {Case{{2, 4, 6, 16}, 16, 3, 1, 1, 1}, Case{{3, 5, 7, 3}, 5, 3, 1, 1, 1},
                        Case{{2, 6, 4, 8}, 8, 3, 2, 0, 1}, Case{{2, 6, 8, 1}, 8, 3, 2, 1, 1},
                        Case{{2, 3, 3, 8}, 1, 1, 1, 0, 0}, Case{{1, 1, 1, 8}, 3, 3, 1, 1, 1}}) {
    SCOPED_TRACE(describe(c.x));
    const auto side = [&](int axis) {
      return (c.x[axis] + c.before + c.after - c.kernel) / c.stride + 1;
    };
    for (const bool extras : {false, true}) {
      expect_matches_float64(
          {{{c.x},
            weight_of({c.outputs, c.kernel, c.kernel, c.x[3]}, 0.2F),
            weight_of(extras ? Shape{c.outputs} : Shape{}),
            {extras ? Shape{c.x[0], side(1), side(2), c.outputs} : Shape{}}},
           [&](const Tensors& t) {
             return conv2d(t[0], t[1], t[2], {c.stride, c.before, c.after, t[3]});
           },
           [&](const Arrays& a) {
             const naive::Array y = naive::conv2d(a[0], a[1], a[2], c.stride, c.before, c.after);
             return extras ? naive::add(y, a[3]) : y;
           }});
    }
  }
}

TEST_P(Ops, Resampling) {
  for (const Shape& shape : {Shape{2, 4, 6, 16}, Shape{3, 2, 4, 3}}) {
    SCOPED_TRACE(describe(shape));
    expect_matches_float64({{{shape}},
                            [](const Tensors& t) { return upsample(t[0]); },
                            [](const Arrays& a) { return naive::upsample(a[0]); }});
    expect_matches_float64({{{shape}},
                            [](const Tensors& t) { return average_pool(t[0]); },
                            [](const Arrays& a) { return naive::average_pool(a[0]); }});
  }
}

TEST_P(Ops, UpsampleConv2d) {
  struct Case {
    Shape x;
    int outputs;
    bool large;
  };
  // In maps this small, most pixels touch the padding.
  for (const Case& c : {Case{{2, 3, 5, 8}, 5, false}, Case{{342, 2, 3, 2}, 3, true},
                        Case{{128, 4, 4, 1}, 8, true}}) {
    SCOPED_TRACE(describe(c.x));
    const Shape filter = {c.outputs, 3, 3, c.x[3]};
    expect_matches_float64(
        {{{c.x}, weight_of(filter), weight_of({c.outputs})},
         [](const Tensors& t) { return upsample_conv2d(t[0], t[1], t[2]); },
         [](const Arrays& a) { return naive::conv2d(naive::upsample(a[0]), a[1], a[2]); }});
    const Program program([&] { upsample_conv2d(Tensor::zeros(c.x), Tensor::zeros(filter), {}); });
    EXPECT_EQ(has_launch(program, "fold_filter"), c.large && device->tuning.for_gpu);
  }
}

TEST_P(Ops, Attention) {
  struct Case {
    Shape qkv;
    int heads;
  };
  // The last has more tokens than a warp takes at once.
  for (const Case& c : {Case{{2, 4, 4, 48}, 1}, Case{{2, 4, 4, 48}, 2}, Case{{3, 7, 15}, 1},
                        Case{{2, 5, 27}, 3}, Case{{2, 1, 1, 24}, 4}, Case{{1, 132, 12}, 1}}) {
    SCOPED_TRACE(describe(c.qkv) + " with heads: " + std::to_string(c.heads));
    expect_matches_float64({{{c.qkv}},
                            [&](const Tensors& t) { return attention(t[0], c.heads); },
                            [&](const Arrays& a) { return naive::attention(a[0], c.heads); }});
  }
}

TEST_P(Ops, AttentionTakesScoresWhoseExponentialOverflows) {
  // Each row is q, k and v. The scores are ±10,000 and ±9,000.
  const Tensor qkv = Tensor::from({100, 100, 7, -100, 90, 3}, {1, 2, 3});
  EXPECT_LT(relative_error(attention(qkv, 1).to_vector(), std::vector{7.0, 3.0}), 1e-6);
}

TEST_P(Ops, Sinusoidal) {
  const std::vector<int32_t> positions = {0, 1, 500, 999};
  for (const int width : {2, 9, 128}) {
    for (const bool cosines_first : {false, true}) {
      const int half = width / 2, shift = width > 2 && !cosines_first ? 1 : 0;
      naive::Array expected({4, width});
      for (int r = 0; r < 4; ++r) {
        for (int i = 0; i < half; ++i) {
          const double angle = positions[r] * std::pow(10000.0, -1.0 * i / (half - shift));
          expected(r, cosines_first ? half + i : i) = std::sin(angle);
          expected(r, cosines_first ? i : half + i) = std::cos(angle);
        }
      }
      const Tensor y = sinusoidal(Tensor::from_ints(positions), width, shift, cosines_first);
      EXPECT_LT(relative_error(y.to_vector(), expected.values), 1e-7) << width;
    }
  }
}

TEST_P(Ops, Embedding) {
  const std::vector<int32_t> indices = {3, 0, 3, 4, 3};
  expect_matches_float64(
      {{weight_of({5, 6})},
       [&](const Tensors& t) { return embedding(t[0], Tensor::from_ints(indices)); },
       [&](const Arrays& a) {
         naive::Array y({5, 6});
         for (int i = 0; i < 30; ++i) y.values[i] = a[0](indices[i / 6], i % 6);
         return y;
       }});
  for (const float value :
       embedding(Tensor::zeros({5, 2}), Tensor::from_ints({-1, 5})).to_vector()) {
    EXPECT_TRUE(std::isnan(value));
  }
}

TEST_P(Ops, GradientsOfForksAddUp) {
  expect_matches_float64({{{{3, 8}}},
                          [](const Tensors& t) {
                            const Tensor h = silu(t[0]);
                            const Tensor square = h * h;
                            return ((square + h) + (h + t[0])).reshape({24});
                          },
                          [](const Arrays& a) {
                            naive::Array y = naive::map(a[0], [](double x) {
                              return naive::silu(x) * (naive::silu(x) + 2) + x;
                            });
                            y.shape = {24};
                            return y;
                          }});
}

TEST_P(Ops, WeightsUsedTwice) {
  const Operand x = {{2, 4, 4, 8}}, bias = weight_of({8});
  expect_matches_float64(
      {{x, weight_of({8, 3, 3, 8}, 0.1F), bias},
       [](const Tensors& t) { return conv2d(conv2d(t[0], t[1], t[2]), t[1], t[2]); },
       [](const Arrays& a) { return naive::conv2d(naive::conv2d(a[0], a[1], a[2]), a[1], a[2]); }});
  expect_matches_float64({{x, weight_of({8, 16}, 0.3F), bias},
                          [](const Tensors& t) {
                            return linear({t[0], linear({t[0], t[0]}, t[1], t[2])}, t[1], t[2]);
                          },
                          [](const Arrays& a) {
                            const naive::Array h =
                                naive::linear(naive::join(a[0], a[0]), a[1], a[2]);
                            return naive::linear(naive::join(a[0], h), a[1], a[2]);
                          }});
}

TEST_P(Ops, WeightsThatAreThemselvesComputed) {
  expect_matches_float64({{{{2, 3, 3, 4}}, weight_of({4, 3, 3, 4}, 0.3F), weight_of({4})},
                          [](const Tensors& t) {
                            const Tensor w = silu(t[1]), b = t[2] * t[2];
                            return conv2d(conv2d(t[0], w, b), w, t[2]);
                          },
                          [](const Arrays& a) {
                            const naive::Array w = naive::map(a[1], naive::silu);
                            const naive::Array b = naive::multiply(a[2], a[2]);
                            return naive::conv2d(naive::conv2d(a[0], w, b), w, a[2]);
                          }});
}

TEST_P(Ops, OnlySomeOperandsNeedGradients) {
  for (int frozen = 0; frozen < 3; ++frozen) {
    std::vector<Operand> operands = {{{2, 3, 3, 4}}, weight_of({5, 1, 1, 4}), weight_of({5})};
    operands[frozen].needs_grad = false;
    const auto reference = [](const Arrays& a) { return naive::linear(a[0], a[1], a[2]); };
    expect_matches_float64(
        {operands, [](const Tensors& t) { return linear(t[0], t[1], t[2]); }, reference});
    expect_matches_float64({operands,
                            [](const Tensors& t) {
                              return conv2d(t[0], t[1], t[2], {1, 0, 0});
                            },
                            reference});
  }
}

TEST_P(Ops, DetachAndNoGradCutTheGraph) {
  const Tensor x = Tensor::from({2, 3}, {2}).requires_grad();
  EXPECT_EQ(x.grad().to_vector(), (std::vector<float>{0, 0}));
  sum(x * x.detach()).backward();
  EXPECT_EQ(x.grad().to_vector(), (std::vector<float>{2, 3}));
  x.zero_grad();
  EXPECT_EQ(x.grad().to_vector(), (std::vector<float>{0, 0}));
  {
    const NoGrad no_grad;
    EXPECT_FALSE((x * x).needs_grad());
  }
  EXPECT_TRUE((x * x).needs_grad());
}

DDPM_ON_EACH_DEVICE(Ops);

TEST(Autograd, LongChainsAreWalkedAndFreedWithoutRecursion) {
  const Tensor x = Tensor::from({1}, {1}).requires_grad();
  const auto chain = [&] {
    Tensor y = x;
    // A stack of 8 MiB holds 50,000 optimised frames, so a shorter chain would prove nothing.
    for (int i = 0; i < 250'000; ++i) {
      y = y.reshape({1});
      y = with_gradient(y, {y, y}, [y](const Gradient& dy) { add_gradient(y, dy); });  // two edges
    }
    return y;
  };
  chain();
  chain().backward();
  EXPECT_EQ(x.grad().item(), 1);
}

TEST(Autograd, FreeingABranchKeepsTheTrunk) {
  const Tensor x = Tensor::from({3}, {1}).requires_grad();
  const Tensor trunk = (x * x).reshape({1});
  static_cast<void>(silu(silu(trunk)));
  trunk.backward();
  EXPECT_EQ(x.grad().item(), 6);
}

TEST(Autograd, MisuseIsNamed) {
  const Tensor x = Tensor::zeros({2, 3}).requires_grad();
  EXPECT_REFUSED(silu(x).backward(), "needs a scalar, not the shape [2, 3]");
  EXPECT_REFUSED(silu(x).backward(Tensor::zeros({6})), "cannot be f32[6]");
  EXPECT_REFUSED(sum(x.detach()).backward(), "needs a gradient");
  EXPECT_REFUSED(silu(x).grad(), "holds a gradient");
  const Tensor total = sum(x);
  total.backward();
  EXPECT_REFUSED(total.backward(), "only once");
}

TEST(OpErrors, NameTheOpAndTheShapes) {
  const Tensor x = Tensor::zeros({2, 3}), image = Tensor::zeros({1, 3, 3, 4});
  const Tensor filter = Tensor::zeros({2, 3, 3, 4});
  EXPECT_REFUSED(x + Tensor::zeros({3, 2}), "add: f32[3, 2] does not match f32[2, 3]");
  EXPECT_REFUSED(x * cast(x, DType::bf16), "multiply: bf16[2, 3] does not match f32[2, 3]");
  EXPECT_REFUSED(x - Tensor{}, "subtract: expected an f32 or bf16 tensor, not absent");
  EXPECT_REFUSED(Tensor{} * x, "multiply: f32[2, 3] does not match absent");
  EXPECT_REFUSED(silu(Tensor::from_ints({1})), "silu: expected an f32 or bf16 tensor, not i32[1]");
  EXPECT_REFUSED(matmul(x, x), "matmul: cannot multiply f32[2, 3] by f32[2, 3]");
  EXPECT_REFUSED(linear(x, Tensor::zeros({4, 2})), "linear: expected a weight f32[4, 3]");
  EXPECT_REFUSED(linear({x, Tensor::zeros({3, 3})}, Tensor::zeros({4, 6})), "cannot be joined");
  EXPECT_REFUSED(conv2d(x, filter, {}), "conv2d: cannot convolve f32[2, 3]");
  EXPECT_REFUSED(conv2d(image, filter, Tensor::zeros({3})), "conv2d: expected a weight f32[2]");
  EXPECT_REFUSED(conv2d(image, filter, {}, {.stride = 0}), "conv2d: stride 0");
  EXPECT_REFUSED(conv2d(image, filter, {}, {.residual = image}), "does not match f32[1, 3, 3, 2]");
  EXPECT_REFUSED(upsample_conv2d(image, Tensor::zeros({2, 1, 1, 4}), {}), "is not 3×3");
  EXPECT_REFUSED(average_pool(image), "average_pool: cannot take f32[1, 3, 3, 4]");
  EXPECT_REFUSED(attention(image, 1), "does not hold q, k and v");
  EXPECT_REFUSED(embedding(x, x), "embedding: expected a vector of i32");
  EXPECT_REFUSED(sinusoidal(Tensor::from_ints({1}), 2, 1), "sinusoidal: a width of 2");
}

TEST(TensorBasics, ViewsShareMemoryAndPrint) {
  const Tensor x = Tensor::zeros({2, 4});
  const std::vector<float> row = {1, 2, 3, 4.5F};
  x.view(4, {4}).upload(row.data());
  std::ostringstream text;
  text << x;
  EXPECT_EQ(text.str(), "f32[2, 4] {0, 0, 0, 0, 1, 2, 3, 4.5}");
  EXPECT_REFUSED(x.view(1, {4}), "no aligned view");
  EXPECT_REFUSED(x.view(4, {5}), "no aligned view");
  EXPECT_REFUSED(x.reshape({4}), "cannot reshape [2, 4] to [4]");
  EXPECT_REFUSED(x.reshape({3, 3}), "cannot reshape [2, 4] to [3, 3]");
  EXPECT_REFUSED(x.item(), "needs one value");
  EXPECT_REFUSED(x.dim(2), "no axis 2");
  EXPECT_REFUSED(Tensor::from({1, 2}, {3}), "2 values do not fill the shape [3]");
  EXPECT_REFUSED(Tensor::zeros({2, 0}), "cannot have the shape [2, 0]");
  EXPECT_REFUSED(Tensor::empty({1 << 16, 1 << 16}), "over 2^31 elements");
}

}  // namespace
}  // namespace ddpm::test
