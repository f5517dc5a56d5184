#include "models/checks/check_steps.h"

#include "kernels/tuning/accuracy.h"
#include "models/checks/random_images.h"
#include "models/diffusion/labels.h"
#include "models/training/recipes.h"
#include "models/training/step.h"

namespace ddpm {
namespace {

Model random_model(const CheckedSteps& steps) {
  ModelSpec spec = steps.source.spec;
  // Ho's near-zero layers would hide most of the network from the result.
  spec.network.starts_near_zero = false;
  Model model(spec);
  model.parameters().initialize(steps.seed);
  return model;
}

std::vector<int32_t> checked_labels(const Model& model, int count) {
  return labels_in_turn(0, count, model.spec().network.label_rows.value_or(1));
}

std::shared_ptr<TrainingStep> new_trainer(const CheckedSteps& steps, const Model& model) {
  const int count = std::min(steps.batch, 64);
  Dataset images =
      random_images(model.image_shape(), count, steps.seed, model.spec().conditions.channels());
  images.labels = checked_labels(model, count);
  TrainerOptions options = trainer_options(with_recipe({{"recipe", "paper"}}, steps.source));
  options.batch = steps.batch;
  options.seed = steps.seed;
  options.label_dropout = 0;
  options.warmup = 0;  // so that the second loss shows the first update
  return std::make_shared<TrainingStep>(model, images, options, *single_process());
}

std::shared_ptr<Sampler> new_sampler(const CheckedSteps& steps) {
  const Model model = random_model(steps);
  // Long strides and no clipping, or the network would have little say in the result.
  const SamplerOptions options = {.kind = plain_sampler(model.diffusion()),
                                  .steps = std::min(10, model.diffusion().schedule.timesteps()),
                                  .seed = steps.seed,
                                  .condition_channels = model.spec().conditions.channels()};
  const bool with_labels = model.spec().takes_labels();
  auto sampler = std::make_shared<Sampler>(model.denoiser(), model.diffusion(), model.image_shape(),
                                           steps.batch, options, with_labels);
  if (with_labels) sampler->set_labels(checked_labels(model, steps.batch));
  sampler->restart(sampler->starting_point(0));
  return sampler;
}

std::vector<float> flat_state(const TrainingStep& trainer) {
  const TrainingState state = trainer.state();
  std::vector<float> all = state.weights;
  for (const auto* part : {&state.ema, &state.first_moments, &state.second_moments}) {
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

double overall_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  Distance distance;
  for (size_t i = 0; i < expected.size(); ++i) distance.add(actual.at(i), expected[i]);
  return distance.overall();
}

double share_of_other_bits(const std::vector<float>& actual, const std::vector<float>& expected) {
  double others = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    others += same_bits<uint32_t>(actual.at(i)) != same_bits<uint32_t>(expected[i]) ? 1 : 0;
  }
  return others / static_cast<double>(expected.size());
}

}  // namespace

void CheckedSteps::allocate() const { new_trainer(*this, Model(source.spec))->program().prepare(); }

std::shared_ptr<Program> CheckedSteps::training_program() const {
  const auto trainer = new_trainer(*this, random_model(*this));
  return {trainer, &trainer->program()};
}

std::shared_ptr<Program> CheckedSteps::sampling_program() const {
  const auto sampler = new_sampler(*this);
  return {sampler, &sampler->program()};
}

CheckedSteps::Results CheckedSteps::replayed() const {
  Results results;
  {
    const auto trainer = new_trainer(*this, random_model(*this));
    const kernels::StepRecord first = trainer->take_steps(1)[0];
    results.losses.push_back(first.loss);
    results.gradient = trainer->parameters().gradients().to_vector();
    for (float& value : results.gradient) value /= first.loss_scale;
    results.losses.push_back(trainer->take_steps(1)[0].loss);
    results.trained = flat_state(*trainer);
  }
  const auto sampler = new_sampler(*this);
  for (int step = 0; step < 2; ++step) sampler->program().run();
  results.sampled = sampler->state();
  return results;
}

CheckedSteps::Results CheckedSteps::launched_one_by_one() const {
  const auto walked_twice = [](auto stepper) {
    for (int step = 0; step < 2; ++step) {
      stepper->program().walk([](const LaunchInfo&, const auto& run) { run(); });
    }
    return stepper;
  };
  Results results;
  results.trained = flat_state(*walked_twice(new_trainer(*this, random_model(*this))));
  results.sampled = walked_twice(new_sampler(*this))->state();
  return results;
}

void CheckedSteps::compare(const Results& reference, std::vector<Agreement>& table) const {
  const Precision precision = current_device()->precision;
  const double limit = error_limit(Compared::step, precision);
  const Results own = replayed();
  table.push_back({"training step", "loss", overall_error(own.losses, reference.losses),
                   error_limit(Compared::loss, precision)});
  table.push_back(
      {"training step", "gradient", overall_error(own.gradient, reference.gradient), limit});
  table.push_back(
      {"sampling step", "images", overall_error(own.sampled, reference.sampled), limit});

  const Results plain = launched_one_by_one();
  table.push_back({"training replay", "bits", share_of_other_bits(own.trained, plain.trained), 0});
  table.push_back({"sampling replay", "bits", share_of_other_bits(own.sampled, plain.sampled), 0});
}

}  // namespace ddpm
