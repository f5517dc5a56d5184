// Diffusion without a U-Net: a small MLP learns a spiral of points in the plane, with the same
// schedule, loss and samplers. A point is an "image" of one pixel and two channels.
#include <algorithm>
#include <cmath>
#include <iostream>

#include "engine/adam.h"
#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"

using namespace ddpm;

constexpr int kPoints = 2048, kWidth = 96, kSteps = 4000;

std::vector<float> spiral() {
  std::vector<float> points;
  for (int i = 0; i < kPoints; ++i) {
    const float radius = 0.15F + 0.8F * static_cast<float>(i) / kPoints;
    points.insert(points.end(), {radius * std::cos(10 * radius), radius * std::sin(10 * radius)});
  }
  return points;
}

void draw(const std::vector<float>& points) {
  std::vector<std::string> rows(28, std::string(64, ' '));
  for (size_t i = 0; i < points.size(); i += 2) {
    if (!(std::abs(points[i]) < 1 && std::abs(points[i + 1]) < 1)) continue;
    char& cell = rows[static_cast<int>((1 - points[i + 1]) * 13.99F)]
                     [static_cast<int>((1 + points[i]) * 31.99F)];
    cell = cell == ' ' ? '.' : cell == '.' ? 'o' : '#';
  }
  for (const std::string& row : rows) std::cout << row << "\n";
}

float mean_distance(const std::vector<float>& points, const std::vector<float>& to) {
  float total = 0;
  for (size_t i = 0; i < points.size(); i += 2) {
    float nearest = INFINITY;
    for (size_t j = 0; j < to.size(); j += 2) {
      nearest = std::min(nearest, std::hypot(points[i] - to[j], points[i + 1] - to[j + 1]));
    }
    total += nearest;
  }
  return total / kPoints;
}

int main() try {
  set_current_device(open_device({.precision = Precision::fp32}));
  Parameters parameters;
  const Linear place(parameters, "place", 2, kWidth), time(parameters, "time", 32, kWidth);
  const Linear first(parameters, "first", kWidth, kWidth),
      second(parameters, "second", kWidth, kWidth);
  const Linear out(parameters, "out", kWidth, 2);
  parameters.initialize(0);
  const Denoiser mlp = [&](const DenoiserInput& in) {
    const Tensor when = time(sinusoidal(in.t, 32));
    const Tensor h = silu(place(8 * in.x.reshape({in.x.dim(0), 2}), /*residual=*/when));
    return out(silu(second(silu(first(h))))).reshape(in.x.shape());
  };

  const Diffusion diffusion = {Schedule({.timesteps = 100, .kind = BetaSchedule::cosine}),
                               Prediction::v};
  const TrainingImages data = {Tensor::from(spiral(), {kPoints, 1, 1, 2})};
  const Adam adam(parameters, {.learning_rate = 4e-3, .warmup = 50});
  const Randomness randomness(0);
  Program step([&] {
    const Objective objective(diffusion);
    objective(mlp, data, {.batch = 256}, randomness).backward();
    adam.step();
    randomness.tick();
  });
  for (int i = 0; i < kSteps; ++i) step.run();

  parameters.assign(adam.ema());
  const std::vector<float> points = Sampler(mlp, diffusion, {1, 1, 2}, kPoints).draw();
  draw(points);
  std::cout << "mean distance to the spiral: " << mean_distance(points, spiral()) << "\n";
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
