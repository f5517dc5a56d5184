#include <algorithm>
#include <cmath>

#include "engine/data/fit.h"
#include "engine/data/statistics.h"
#include "kernels/cluster/shared_failure.h"
#include "kernels/core/option_name.h"
#include "models/model_internals.h"
#include "models/quality/frechet_scorer.h"
#include "models/quality/scored_images.h"
#include "models/quality/scored_plan.h"
#include "models/sampling/image_sampler.h"

namespace ddpm {
namespace {

class ErrorSums {
 public:
  explicit ErrorSums(const Dataset& targets)
      : targets_(targets.in_own_units()),
        units_(targets.units.empty() ? Units() : channel_statistics(targets)),
        absolute_(targets.shape.channels),
        squared_(absolute_) {}

  // Those of the next targets.
  void add(std::span<const float> images) {
    const int64_t count = std::ssize(images) / targets_.shape.values();
    const std::vector<float> wanted = targets_.floats(count_, count);
    for (size_t i = 0; i < images.size(); ++i) {
      const double error = units_.empty() ? (std::clamp(images[i], -1.0F, 1.0F) - wanted[i]) / 2
                                          : images[i] - wanted[i];
      absolute_[i % absolute_.size()] += std::abs(error);
      squared_[i % absolute_.size()] += error * error;
    }
    count_ += count;
  }

  ImageErrors errors() const {
    const auto [height, width, channels] = targets_.shape;
    const auto pixels = static_cast<double>(count_ * height * width);
    ImageErrors errors;
    double squared = 0, decibels = 0, varying = 0;
    for (int i = 0; i < channels; ++i) {
      errors.mae_by_channel.push_back(absolute_[i] / pixels);
      errors.mae += absolute_[i] / pixels / channels;
      squared += squared_[i] / pixels / channels;
      if (units_.empty() || units_[i].deviation == 0) continue;
      decibels +=
          10 * std::log10(std::pow(units_[i].greatest - units_[i].least, 2) * pixels / squared_[i]);
      ++varying;
    }
    errors.psnr = units_.empty() ? -10 * std::log10(squared) : decibels / varying;
    return errors;
  }

 private:
  Dataset targets_;
  Units units_;
  std::vector<double> absolute_, squared_;
  int64_t count_ = 0;
};

bool shows_the_same(const Dataset& condition, const Dataset& targets) {
  if (condition.units.size() != targets.units.size()) return false;
  for (size_t i = 0; i < targets.units.size(); ++i) {
    const Statistics &own = condition.units[i], &wanted = targets.units[i];
    if (std::abs(own.mean - wanted.mean) > wanted.deviation ||
        own.deviation > 4 * wanted.deviation || wanted.deviation > 4 * own.deviation)
      return false;
  }
  return condition.shape == targets.shape ||
         (condition.shape.channels == 1 && targets.shape.channels == 3);
}

std::optional<ImageErrors> errors_of_condition(const Dataset& targets) {
  if (!targets.condition || !shows_the_same(*targets.condition, targets)) return std::nullopt;
  const Dataset condition = targets.condition->in_own_units();
  ErrorSums sums(targets);
  for (int64_t i = 0; i < condition.count(); ++i)
    sums.add(fit_image(condition.shape, condition.floats(i, 1), targets.shape));
  return sums.errors();
}

}  // namespace

TargetErrors compare_with_targets(const Model& model, const Data& data, const EvalRequest& request,
                                  const Job& job) {
  const ModelSpec spec = ModelInternals::current_spec(model);
  DDPM_REQUIRE_OPTIONS(
      spec.conditions.channels() > 0,
      "this model was trained without a `condition`, so its samples have no targets");
  EvalRequest settled = request;
  settled.count = request.count.value_or(usual_distance_count());
  const ScoredImages scored =
      choose_scored_images(data, settled, spec.training.value_or(TrainingRecord()), job);
  const Dataset targets = spec.in_model_units(scored.images);
  spec.warn_of_other_units(scored.images, job.notice);
  settled.count = targets.count();
  const SamplePlan plan = plan_to_compare(settled, spec, targets, job);
  ImageSampler sampler = ImageSampler::fitting(model, plan, job);
  ErrorSums sums(targets);
  sampler.draw_images(job, [&](std::span<const float> own) {
    sums.add(gather_values(job.group, std::vector(own.begin(), own.end())));
  });
  TargetErrors result = {.count = targets.count(), .part = scored.part, .sampling = plan.options};
  result.sampling.steps = sampler.steps();
  if (job.group.rank() != 0) return result;
  result.samples = sums.errors();
  result.condition = errors_of_condition(scored.images);
  return result;
}

}  // namespace ddpm
