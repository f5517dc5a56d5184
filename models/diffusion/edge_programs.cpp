#include "models/diffusion/edge_programs.h"

#include <algorithm>
#include <cmath>

#include "models/diffusion/launches.h"
#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"

namespace ddpm {
namespace {

// They fill three blocks of the loss, and two. Only the first one's divide by 8.
constexpr ImageShape kWholeImage = {46, 46, 4}, kRaggedImage = {37, 39, 3};
constexpr int kEdgeBatch = 3;

// It learns nothing, but gives each value another result, and has a gradient.
Denoiser stand_in(Variance variance, int condition_channels = 0) {
  return [=](const DenoiserInput& input) {
    const int64_t channels = input.x.dim(-1) - condition_channels;
    Tensor x = condition_channels > 0 ? slice(input.x, -1, 1, channels) : input.x;
    if (variance == Variance::learned) x = concatenate({x, x}, -1);
    return 0.5F * x + cast(0.5F * Tensor::randn(x.shape(), 1).requires_grad(), x.type());
  };
}

// Twice the batch, in the type of a data set.
TrainingImages stored_images(ImageShape image, DType type) {
  const Shape shape = {2 * kEdgeBatch, image.height, image.width, image.channels};
  std::vector<float> values = Tensor::randn(shape, 2).to_vector();
  const Tensor pixels = Tensor::zeros(shape, type);
  for (float& value : values) value = std::tanh(value);
  pixels.upload(values.data());  // as integers, these bits are noise too
  return {pixels, Tensor::from_ints({0, 1, 1, 0, 1, 0})};
}

struct Training {
  Diffusion diffusion;
  Loss loss;
  ObjectiveOptions objective;
  DType pixels;
  BatchOptions batch;
};

std::shared_ptr<Program> train_on(ImageShape image, const Training& how) {
  return std::make_shared<Program>([&] {
    const Randomness randomness = Randomness(2).skip_images(1);
    randomness.set_clock(/*step=*/3, /*first_image=*/1);
    const Tensor loss = Objective(how.diffusion, how.loss, how.objective)(
        stand_in(how.diffusion.variance), stored_images(image, how.pixels), how.batch, randomness);
    (1024 * loss).backward();  // as a loss scale does, which fp16 needs
    randomness.tick();
  });
}

std::shared_ptr<Program> draw_latents(ImageShape image) {
  return std::make_shared<Program>([&] {
    TrainingImages latents =
        stored_images({4 * image.height, image.width, image.channels}, DType::f32);
    latents.latent_views = 2;
    Randomness randomness(4);
    noise_add(forward_table(Diffusion()), latents, {.batch = kEdgeBatch, .flip = true}, {},
              /*with_x0=*/true, randomness);
  });
}

std::shared_ptr<Program> join_conditions(ImageShape image, int latent_views) {
  return std::make_shared<Program>([&] {
    const int views = std::max(latent_views, 1), planes = std::max(2 * latent_views, 1);
    TrainingImages images =
        stored_images({planes * image.height, image.width, image.channels}, DType::f32);
    images.latent_views = latent_views;
    images.condition = stored_images({views * image.height, image.width, 2},
                                     latent_views > 0 ? DType::f32 : DType::u8)
                           .pixels;
    images.numbers = Tensor::randn({images.pixels.dim(0), 2}, 5);
    Randomness randomness(5);
    noise_add(forward_table(Diffusion()), images,
              {.batch = 2 * kEdgeBatch, .flip = true, .condition_dropout = 0.3F}, {},
              /*with_x0=*/false, randomness);
  });
}

// As a score does: at given timesteps, with no gradient.
std::shared_ptr<Program> score_on(ImageShape image) {
  return std::make_shared<Program>([&] {
    Randomness randomness(3);
    const NoisedBatch batch = noise_add(
        forward_table(Diffusion()), stored_images(image, DType::f32), {.batch = kEdgeBatch},
        {Tensor::from_ints({999, 0, 500})}, /*with_x0=*/false, randomness);
    eps_mse(batch.x_t, batch, Tensor(), 1);
  });
}

std::shared_ptr<Program> sample(ImageShape image, SamplerOptions options, Variance variance,
                                int known_images) {
  options.steps = 10;
  for (int64_t i = 0; i < known_images * image.values(); ++i) {
    options.image.push_back(std::sin(static_cast<float>(i)));
    options.mask.push_back(i % 7 < 3 ? 0 : 1);
  }
  const bool has_labels = options.guidance != 1;
  const auto sampler = std::make_shared<Sampler>(stand_in(variance, options.condition_channels),
                                                 Diffusion{.variance = variance}, image, kEdgeBatch,
                                                 options, has_labels);
  if (has_labels) sampler->set_labels({0, 1, 0});
  if (const int64_t channels = options.condition_channels; channels > 0)
    sampler->set_condition(
        Tensor::randn({kEdgeBatch, image.height, image.width, channels}, 6).to_vector());
  sampler->restart(sampler->starting_point(5), 5);
  return {sampler, &sampler->program()};
}

}  // namespace

std::vector<EdgeProgram> diffusion_edge_programs() {
  // With two timesteps, a batch soon has both of the bound's kinds of term.
  const Training trainings[] = {
      {Diffusion{Schedule({.betas = {0.1, 0.5}}), Prediction::v, Variance::learned}, Loss::hybrid,
       ObjectiveOptions(), DType::f32,
       BatchOptions{.batch = 2 * kEdgeBatch, .flip = true, .label_dropout = 0.5F, .no_label = 2}},
      {Diffusion{Schedule({.flow_shift = 3}), Prediction::flow}, Loss::min_snr,
       ObjectiveOptions{.log_sigma = LogNormal()}, DType::u8,
       BatchOptions{.batch = kEdgeBatch, .global_batch = 2 * kEdgeBatch, .flip = true}},
      {Diffusion(), Loss::simple, ObjectiveOptions(), DType::u16,
       BatchOptions{.batch = kEdgeBatch, .shuffle = false, .first_image = 2}}};
  // The second step is the one that is compared. In the first of these, it ends with a rise.
  const SamplerOptions repainting = {
      .clip = Clip::x0, .guidance = 2, .no_label = 2, .resample = 2, .jump = 1};
  const SamplerOptions solving = {.kind = SamplerKind::dpm_solver,
                                  .clip = Clip::x0,
                                  .threshold_ratio = 0.9,
                                  .threshold_most = 1000,
                                  .guidance = 2,
                                  .no_label = 2};
  const SamplerOptions striding = {.kind = SamplerKind::ddim, .eta = 0.5, .clip = Clip::rederive};

  std::vector<EdgeProgram> all;
  for (const ImageShape image : {kWholeImage, kRaggedImage}) {
    for (const Training& how : trainings) {
      all.push_back({{"noise_add", "eps_mse", "bound_term"}, [=] { return train_on(image, how); }});
    }
    all.push_back({{"noise_add", "eps_mse"}, [=] { return score_on(image); }});
    all.push_back({{"noise_add_latent"}, [=] { return draw_latents(image); }});
    const std::vector<std::string> kernels = {"reverse_step", "find_thresholds", "next_row"};
    all.push_back(
        {kernels, [=] { return sample(image, repainting, Variance::learned, kEdgeBatch); }});
    all.push_back({kernels, [=] { return sample(image, solving, Variance::small, 1); }});
    all.push_back({kernels, [=] { return sample(image, striding, Variance::small, 0); }});
  }
  for (const int views : {0, 2})
    all.push_back({{"noise_add_joined"}, [=] { return join_conditions(kWholeImage, views); }});
  SamplerOptions conditioned = solving;
  conditioned.condition_channels = 2;
  all.push_back({{"reverse_step_joined", "find_thresholds"},
                 [=] { return sample(kWholeImage, conditioned, Variance::small, 0); }});
  return all;
}

}  // namespace ddpm
