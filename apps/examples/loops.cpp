// Training and sampling as two plain loops: Algorithms 1 and 2 of Ho et al. 2020, op by op.
//
//   loops DATA OUT.png [STEPS]      500 steps of training by default
#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "engine/adam.h"
#include "engine/data/dataset.h"
#include "engine/io/files.h"
#include "models/model.h"

using namespace ddpm;

constexpr int kBatch = 16, kSamples = 8;

uint64_t next_seed() {
  static uint64_t seed = 0;
  return ++seed;
}

// Multiplies each image by its own factor.
Tensor scaled(const std::vector<float>& factors, const Tensor& images) {
  return broadcast(Tensor::from(factors, {images.dim(0), 1, 1, 1}), images.shape()) * images;
}

// To the range of pixels.
Tensor clipped(const Tensor& images) {
  std::vector<float> values = images.to_vector();
  for (float& value : values) value = std::clamp(value, -1.0F, 1.0F);
  return Tensor::from(values, images.shape());
}

void training_loop(Model& model, const Schedule& schedule, const Dataset& data, int steps) {
  const Denoiser network = model.denoiser();
  const Shape shape = {kBatch, data.shape.height, data.shape.width, data.shape.channels};
  const Adam adam(model.parameters(), {.learning_rate = 3e-3, .warmup = 10, .max_norm = 1});
  std::mt19937 random(0);
  for (int step = 1; step <= steps; ++step) {
    std::vector<int32_t> chosen(kBatch), t(kBatch);
    std::vector<float> signal(kBatch), sigma(kBatch);
    for (int i = 0; i < kBatch; ++i) {
      chosen[i] = random() % data.count();
      t[i] = random() % schedule.timesteps();
      signal[i] = std::sqrt(schedule.alpha_bar(t[i]));
      sigma[i] = std::sqrt(1 - schedule.alpha_bar(t[i]));
    }
    const Tensor x0 = Tensor::from(data.select(chosen).floats(0, kBatch), shape);
    const Tensor noise = Tensor::randn(shape, next_seed());
    const Tensor x_t = scaled(signal, x0) + scaled(sigma, noise);

    const Tensor error = network({x_t, Tensor::from_ints(t)}) - noise;
    const Tensor loss = mean(error * error);
    loss.backward();
    adam.step();
    if (step == 1 || step % 20 == 0)
      std::cout << "step " << step << ": loss " << loss.item() << "\n";
  }
  model.parameters().assign(adam.ema());
}

Tensor sampling_loop(const Denoiser& network, const Schedule& schedule, const Shape& shape) {
  Tensor x = Tensor::randn(shape, next_seed());
  for (int t = schedule.timesteps() - 1; t >= 0; --t) {
    const Tensor noise = network({x, Tensor::from_ints(std::vector(shape[0], t))}).detach();
    const Mixture mix = schedule.forward(t);
    const Tensor x0 = clipped((1 / mix.signal) * (x - mix.noise * noise));

    const Posterior step = schedule.posterior(t);
    const Tensor z = Tensor::randn(shape, next_seed());
    x = step.per_x0 * x0 + step.per_x_t * x + std::sqrt(step.variance) * z;
  }
  return x;
}

int main(int count, char** words) try {
  const int steps = count == 4 ? std::atoi(words[3]) : 500;
  if (count < 3 || count > 4 || steps < 1) throw Error("usage: loops DATA OUT.png [STEPS]");
  set_current_device(open_device({.precision = Precision::fp32}));
  const ImageShape image = {28, 28, 1};
  const Dataset data =
      load_data({.path = words[1], .height = 28, .width = 28, .channels = 1}).train;
  // A tenth of the paper's timesteps, each with ten times its β.
  const Schedule schedule({.timesteps = 100, .beta_start = 1e-3, .beta_end = 0.2});
  Model model = Model::from_preset("tiny", image);

  training_loop(model, schedule, data, steps);
  const Tensor samples = sampling_loop(model.denoiser(), schedule,
                                       {kSamples, image.height, image.width, image.channels});
  save_images(words[2], samples.to_vector(), image, kSamples);
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
