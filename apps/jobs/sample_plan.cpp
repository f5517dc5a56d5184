#include "apps/jobs/sample_plan.h"

#include <algorithm>

#include "apps/common/data_flags.h"
#include "models/diffusion/reverse_table.h"
#include "models/names.h"

namespace ddpm {
namespace {

void check_sample_flags(const SampleRequest& r, const ModelSpec& spec) {
  const bool interpolates = !r.interpolate.empty();
  DDPM_REQUIRE(r.init_noise.has_value() + r.image.has_value() + interpolates <= 1,
               "--init-noise, --image and --interpolate each set the start: give only one");
  DDPM_REQUIRE(r.image || (!r.strength && !r.mask), "--strength and --mask need --image");
  DDPM_REQUIRE(!r.label || !r.each_label, "give --label or --each-label, not both");
  DDPM_REQUIRE(!r.each_label || (spec.no_label() > 0 && !interpolates),
               "--each-label needs a model with classes, and cannot go with --interpolate");
  DDPM_REQUIRE(!r.guidance || r.label || r.each_label, "--guidance needs --label or --each-label");
  DDPM_REQUIRE(
      spec.knows_no_label || ((r.label || r.each_label) && r.guidance.value_or(1) == 1),
      "this model was trained without label dropout, so it needs --label and cannot be guided");
  DDPM_REQUIRE(!interpolates || (r.sampler.value_or("ddim") == "ddim" && r.eta.value_or(0) == 0),
               "--interpolate inverts the ddim sampler with --eta 0, and works with no other");
}

SamplerOptions sampler_options(const SampleRequest& r, const ModelSpec& spec) {
  SamplerOptions o = spec.scheduler.sampling;
  // A flag that only one sampler has chooses it.
  if (r.variance) o.kind = SamplerKind::ddpm;
  if (r.eta || !r.interpolate.empty()) o.kind = SamplerKind::ddim;
  if (r.sampler) o.kind = kSamplers.parse(*r.sampler, "--sampler");
  if (r.variance) o.variance = kVariances.parse(*r.variance, "--variance");
  if (r.spacing) o.spacing = kSpacings.parse(*r.spacing, "--spacing");
  // Clipping cannot be undone, so it would lead the ends away from the two images.
  if (!r.interpolate.empty()) o.clip = Clip::none;
  if (r.threshold.value_or(0) > 0) o.clip = Clip::rederive;
  if (r.clip) o.clip = kClips.parse(*r.clip, "--clip");
  o.threshold_ratio = r.threshold.value_or(o.clip == Clip::none ? 0 : o.threshold_ratio);
  o.threshold_most = r.threshold_max.value_or(r.threshold ? INFINITY : o.threshold_most);
  DDPM_REQUIRE(!r.threshold_max || o.threshold_ratio > 0, "--threshold-max needs --threshold");
  o.steps = r.steps;
  o.eta = r.eta.value_or(0);
  o.guidance = r.guidance.value_or(1);
  o.no_label = spec.no_label();
  o.strength = r.strength.value_or(r.image && !r.mask ? 0.5 : 1);
  o.seed = r.seed;
  return o;
}

void take_given_noise(const SampleRequest& r, SamplePlan& plan) {
  Images noise = read_npy_images(*r.init_noise);
  DDPM_REQUIRE(noise.shape.channels == plan.shape.channels,
               "{} has {} channels as [N, C, H, W], but the model takes {}", *r.init_noise,
               noise.shape.channels, plan.shape.channels);
  DDPM_REQUIRE(!r.size || noise.shape == plan.shape, "--size differs from the size of {}",
               *r.init_noise);
  plan.count = r.count.value_or(noise.count());
  DDPM_REQUIRE(plan.count <= noise.count(), "--count is {}, but {} holds only {} images",
               plan.count, *r.init_noise, noise.count());
  plan.shape = noise.shape;
  plan.given_noise = std::move(noise.values);
}

// White is 1, to be drawn anew, and black is 0.
std::vector<float> load_mask(const std::string& path, ImageShape shape) {
  std::vector<float> mask;
  for (float grey : load_image(path, {shape.height, shape.width, 1})) {
    mask.insert(mask.end(), shape.channels, std::clamp(grey / 2 + 0.5F, 0.0F, 1.0F));
  }
  return mask;
}

}  // namespace

SamplePlan plan_sampling(const SampleRequest& r, const ModelSpec& spec) {
  check_sample_flags(r, spec);
  SamplePlan plan = {sampler_options(r, spec),
                     r.size ? parse_size(*r.size) : spec.unet.image_shape(),
                     r.count.value_or(r.interpolate.empty() ? 16 : 9),
                     r.label ? spec.label_named(*r.label) : spec.no_label()};
  plan.shape.channels = spec.unet.in_channels;
  if (r.init_noise) take_given_noise(r, plan);
  DDPM_REQUIRE(plan.shape.height > 0, "{} does not say what size its images have: give --size",
               r.model);
  spec.unet.check_image_size(plan.shape.height, plan.shape.width);

  if (r.image) plan.options.image = load_image(*r.image, plan.shape);
  if (r.mask) plan.options.mask = load_mask(*r.mask, plan.shape);
  for (const std::string& path : r.interpolate) {
    DDPM_REQUIRE(plan.count >= 2, "--interpolate needs a --count of 2 or more");
    const std::vector<float> image = load_image(path, plan.shape);
    plan.ends.insert(plan.ends.end(), image.begin(), image.end());
    plan.grid_columns = static_cast<int>(std::min<int64_t>(plan.count, 32));
  }
  if (r.each_label) {
    plan.grid_columns = std::min(spec.no_label(), 32);
    plan.count = r.count.value_or(round_up(plan.count, spec.no_label()));
  }
  reverse_table(spec.scheduler.diffusion, plan.options);  // for its refusals
  return plan;
}

}  // namespace ddpm
