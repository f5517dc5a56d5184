// Parameters and the optimiser.
#include "engine/adam.h"

#include <algorithm>
#include <span>

#include "engine/optim/step_log.h"
#include "engine/program.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"
#include "tests/support/variants.h"

namespace ddpm::test {
namespace {

// Kingma and Ba's Algorithm 1, with the recipe around it.
struct Float64Adam {
  Float64Adam(const AdamOptions& options, const std::vector<float>& start)
      : o(options), w(start.begin(), start.end()), average(w), m(w.size()), v(w.size()) {}

  void step(const std::vector<float>& gradient) {
    ++n;
    double squares = 0;
    for (const double g : gradient) squares += g * g;
    norm = std::sqrt(squares);
    const double clip = o.max_norm > 0 && norm > o.max_norm ? o.max_norm / norm : 1;
    const double rate = o.learning_rate * std::min(1.0, n / std::max(o.warmup, 1));
    const double decay = std::min(o.ema_decay, (1 + n) / (10 + n));
    for (size_t i = 0; i < w.size(); ++i) {
      const double g = clip * gradient[i];
      m[i] = o.beta1 * m[i] + (1 - o.beta1) * g;
      v[i] = o.beta2 * v[i] + (1 - o.beta2) * g * g;
      const double m_hat = m[i] / (1 - std::pow(o.beta1, n)),
                   v_hat = v[i] / (1 - std::pow(o.beta2, n));
      w[i] -= rate * m_hat / (std::sqrt(v_hat) + o.epsilon);
      average[i] = decay * average[i] + (1 - decay) * w[i];
    }
  }

  AdamOptions o;
  std::vector<double> w, average, m, v;
  double n = 0, norm = 0;
};

// A recorded step whose gradient is whatever it is given. The weights start near zero, so that the
// updates are most of their values.
struct FedOptimiser {
  FedOptimiser(int count, const AdamOptions& options)
      : weight(parameters.add("w", {count}, {Init::normal, 0.01})),
        gradient(Tensor::zeros({count})),
        adam(initialised(), options),
        program([&] {
          (1 * weight).backward(gradient);
          adam.step();
        }) {}

  const Parameters& initialised() {
    parameters.initialize(1);
    return parameters;
  }
  void step(const std::vector<float>& values) {
    gradient.upload(values.data());
    program.run();
  }
  std::vector<std::vector<float>> everything() const {
    return {weight.to_vector(), adam.ema().to_vector(), adam.first_moments().to_vector(),
            adam.second_moments().to_vector(), parameters.rounded().to_vector()};
  }

  Parameters parameters;
  Tensor weight, gradient;
  Adam adam;
  Program program;
};

class Optimiser : public WithDevice {
 protected:
  static void expect_float64_steps(int count, const AdamOptions& options) {
    FedOptimiser fed(count, options);
    Float64Adam expected(options, fed.weight.to_vector());
    for (int step = 0; step < 8; ++step) {
      // Norms of about 0.5 and 5 by turns.
      std::vector<float> gradient = random_values(count, step);
      for (float& g : gradient) g *= (step % 2 == 0 ? 0.5 : 5) / std::sqrt(count);
      fed.step(gradient);
      expected.step(gradient);
      EXPECT_NEAR(fed.adam.gradient_norm() / expected.norm, 1, 2e-6);
    }
    const auto own = [&](const Tensor& flat) { return flat.view(0, {count}).to_vector(); };
    EXPECT_LT(relative_error(fed.weight.to_vector(), expected.w), 2e-6);
    EXPECT_LT(relative_error(own(fed.adam.ema()), expected.average), 2e-6);
    EXPECT_LT(relative_error(own(fed.adam.first_moments()), expected.m), 2e-6);
    EXPECT_LT(relative_error(own(fed.adam.second_moments()), expected.v), 2e-6);
  }
};

TEST_P(Optimiser, MatchesFloat64) {
  for (const std::string& variant :
       variant_names(kernels::grad_squares, kernels::adam_prepare, kernels::adam_ema)) {
    SCOPED_TRACE(variant);
    device->tuning.variants["all"] = variant;
    expect_float64_steps(77, {.learning_rate = 0.1});
    // Enough weights that each part of the norm takes several rounds.
    expect_float64_steps(140'001, {.learning_rate = 0.1,
                                   .beta1 = 0.8,
                                   .beta2 = 0.9,
                                   .epsilon = 1e-3,
                                   .warmup = 4,
                                   .max_norm = 1,
                                   .ema_decay = 0.35});
  }
}

TEST_P(Optimiser, KeepsTheBf16CopyCurrent) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  FedOptimiser fed(300, {.learning_rate = 0.1});
  for (int step = 0; step < 2; ++step) {
    EXPECT_EQ(fed.parameters.rounded().to_vector(),
              cast(fed.parameters.values(), DType::bf16).to_vector());
    fed.step(random_values(300, step));
  }
}

TEST_P(Optimiser, AGradientThatIsNotFiniteLeavesNoTrace) {
  device->precision = has_bf16(*device) ? Precision::bf16 : Precision::fp16;
  for (const double max_norm : {0.0, 1.0}) {
    FedOptimiser hit(300, {.warmup = 5, .max_norm = max_norm}),
        spared(300, {.warmup = 5, .max_norm = max_norm});
    for (const float bad : {INFINITY, -INFINITY, NAN}) {
      std::vector<float> gradient = random_values(300, 1);
      hit.step(gradient);
      spared.step(gradient);
      gradient.back() = bad;
      hit.step(gradient);
      EXPECT_FALSE(std::isfinite(hit.adam.gradient_norm()));
      EXPECT_EQ(hit.everything(), spared.everything());
    }
    EXPECT_EQ(hit.adam.updates(), 3);
  }
}

TEST_P(Optimiser, TheAverageForgetsItsStart) {
  Parameters parameters;
  parameters.add("w", {1}, {});
  const Adam adam(parameters);
  parameters.assign(std::vector<float>(parameters.flat_size(), 1));
  Program step([&] { adam.step(); });
  // A constant decay of 0.9999 would have come a hundredth of the way.
  for (int i = 0; i < 100; ++i) step.run();
  EXPECT_NEAR(adam.ema().to_vector()[0], 1, 1e-6);

  // Late in a run, the decay is the one asked for.
  adam.set_updates(1'000'000);
  parameters.assign(std::vector<float>(parameters.flat_size(), 1001));
  step.run();
  EXPECT_NEAR(adam.ema().to_vector()[0], 1.1, 1e-6);
  EXPECT_EQ(adam.updates(), 1'000'001);
}

TEST_P(Optimiser, TheRateChangesBetweenReplays) {
  Parameters parameters;
  const Tensor weight = parameters.add("w", {1}, {});
  const Adam adam(parameters, {.learning_rate = 1});
  // With a constant gradient, each step is as long as the rate.
  Program step([&] {
    sum(weight).backward();
    adam.step();
  });
  step.run();
  for (const double rate : {0.25, 0.0, 2.0}) {
    adam.set_learning_rate(rate);
    step.run();
  }
  EXPECT_NEAR(weight.item(), -3.25, 1e-5);
  EXPECT_THROW(adam.set_learning_rate(NAN), Error);
}

TEST_P(Optimiser, AParameterLeftOutOfAStepHasNoGradientFromTheLast) {
  Parameters parameters;
  const Tensor a = parameters.add("a", {1}, {}), b = parameters.add("b", {1}, {});
  const Adam adam(parameters);
  (3 * a + 4 * b).backward();
  adam.step();
  EXPECT_FLOAT_EQ(adam.gradient_norm(), 5);
  (3 * a).backward();
  adam.step();
  EXPECT_FLOAT_EQ(adam.gradient_norm(), 3);
}

TEST_P(Optimiser, TheStepLogIsARingThatMovesTheClock) {
  Parameters parameters;
  const Tensor w = parameters.add("w", {1}, {});
  const Adam adam(parameters, {.learning_rate = 1, .warmup = 4});
  const StepLog log;
  const Randomness randomness(1);
  constexpr int kFirst = 3 * StepLog::kCapacity - 1;
  randomness.set_clock(kFirst);
  Program step([&] {
    const Tensor loss = 2 * w;
    loss.backward();
    adam.step();
    log.record(loss, adam, randomness);
  });
  for (int i = 0; i < 3; ++i) step.run();
  std::vector<float> logged;
  for (const auto& record : log.read(kFirst, 3)) {
    logged.insert(logged.end(), {record.loss, record.gradient_norm, record.learning_rate});
  }
  EXPECT_LT(relative_error(logged, std::vector<double>{0, 2, 0.25, -0.5, 2, 0.5, -1.5, 2, 0.75}),
            1e-6);
}

DDPM_ON_EACH_DEVICE(Optimiser);

TEST(NamedParameters, FirstValuesDependOnlyOnTheSeedAndTheName) {
  Parameters alone, crowded;
  const Linear layer(alone, "k", 5, 3);
  const Linear stacked(crowded, {{"q", 4}, {"k", 3}}, 5);
  alone.initialize(1);
  crowded.initialize(1);
  const std::vector<float> rows = stacked.weight.to_vector(), own = layer.weight.to_vector();
  EXPECT_EQ(stacked.weight.shape(), (Shape{7, 5}));
  EXPECT_EQ(crowded.count(), 7 * 5 + 7);
  EXPECT_TRUE(std::ranges::equal(std::span(rows).last(15), own));
  EXPECT_FALSE(std::ranges::equal(std::span(rows).first(15), own));
  alone.initialize(2);
  EXPECT_NE(layer.weight.to_vector(), own);
}

TEST(NamedParameters, MisuseIsNamed) {
  Parameters parameters;
  parameters.add("w", {3}, {});
  EXPECT_REFUSED(parameters.add("w", {3}, {}), "already a parameter named w");
  EXPECT_REFUSED(parameters.assign(std::vector<float>(3)), "expected 128 values");
  parameters.initialize(1);
  EXPECT_REFUSED(parameters.add("late", {3}, {}), "late was added after");
}

}  // namespace
}  // namespace ddpm::test
