#include "models/sampling/sample_plan.h"

#include <algorithm>
#include <set>

#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/diffusion/labels.h"
#include "models/diffusion/names.h"
#include "models/diffusion/reverse_table.h"
#include "models/diffusion/sampler_defaults.h"

namespace ddpm {
namespace {

void check_request(const SampleRequest& r, const ModelSpec& spec) {
  const bool interpolates = !r.interpolate.empty(), has_labels = r.label || r.each_label;
  DDPM_REQUIRE_OPTIONS(r.count.value_or(1) >= 1 && r.batch.value_or(1) >= 1,
                       "`count` and `batch` must be at least 1");
  DDPM_REQUIRE_OPTIONS(r.init_noise.has_value() + r.image.has_value() + interpolates <= 1,
                       "`init_noise`, `image` and `interpolate` each set the start: give only one");
  DDPM_REQUIRE_OPTIONS(r.image || (!r.strength && !r.mask), "`strength` and `mask` need `image`");
  DDPM_REQUIRE_OPTIONS(r.mask || (!r.resample && !r.jump), "`resample` and `jump` need `mask`");
  DDPM_REQUIRE_OPTIONS(
      !spec.scheduler.diffusion.schedule.is_flow() ||
          (!interpolates && !r.eta && !r.variance && r.spacing != Spacing::leading),
      "this is a flow model, whose euler sampler has no `eta`, `variance`, `spacing = leading` or "
      "`interpolate`");
  DDPM_REQUIRE_OPTIONS(!r.label || !r.each_label, "give `label` or `each_label`, not both");
  DDPM_REQUIRE_OPTIONS(!r.each_label || (spec.class_count() > 0 && !interpolates),
                       "`each_label` needs a model with classes, and cannot go with `interpolate`");
  DDPM_REQUIRE_OPTIONS(spec.knows_no_label || has_labels,
                       "this model has no trained row for \"no label\", as it was trained without "
                       "label dropout, so it needs `label` and cannot be guided");
  if (!interpolates) return;
  DDPM_REQUIRE_OPTIONS(r.interpolate.size() == 2, "`interpolate` takes two images");
  DDPM_REQUIRE_OPTIONS(
      r.sampler.value_or(SamplerKind::ddim) == SamplerKind::ddim && r.eta.value_or(0) == 0,
      "`interpolate` inverts the ddim sampler with `eta = 0`, and works with no other");
}

void check_latents(const SampleRequest& r, const ModelSpec& spec, const Job& job) {
  DDPM_REQUIRE_OPTIONS(!r.latents || spec.autoencoder || !spec.absent_autoencoder.empty(),
                       "`latents` needs a model that works on an autoencoder's latents");
  DDPM_REQUIRE_OPTIONS(!spec.is_unbounded() || (r.clip.value_or(Clip::none) == Clip::none &&
                                                r.threshold.value_or(0) == 0),
                       "{} have no range, so `clip` and `threshold` do not apply",
                       spec.autoencoder ? "latents" : "standard values");
  if (spec.absent_autoencoder.empty()) return;
  DDPM_REQUIRE(
      !r.trajectory && !r.image && r.interpolate.empty(),
      "this model generates latents, which only its autoencoder, {}, turns into pictures, and "
      "that is not run here: it takes and gives no pictures",
      spec.absent_autoencoder);
  job.notice(fmt::format("these are latents, not pictures: decode them with the model's {}",
                         spec.absent_autoencoder));
}

// A sampler that was named stays as diffusers has it, unless it would start too early.
void suit_steps(const SampleRequest& r, const Diffusion& diffusion, SamplerOptions& o,
                const Job& job) {
  if (!r.sampler && !r.variance) {
    const SamplerOptions before =
        std::exchange(o, suited_to_steps(diffusion, o, r.image.has_value()));
    if (r.spacing) o.spacing = before.spacing;
    if (r.spacing) o.steps_offset = before.steps_offset;
    std::string taken = option_name("sampler", kSamplers.of(o.kind));
    taken += o.steps_offset != before.steps_offset
                 ? fmt::format(" from t = {}", o.steps_offset)
                 : option_message(" `spacing = {}`", kSpacings.of(o.spacing));
    if (o.variance) taken += option_message(" `variance = {}`", kVariances.of(*o.variance));
    if (o.kind != before.kind || o.spacing != before.spacing || o.variance != before.variance ||
        o.steps_offset != before.steps_offset) {
      job.notice(option_message("taking {} for `steps = {}`", taken, *o.steps));
    }
  }
  if (const std::optional<int> start = early_start(diffusion, o)) {
    const std::string early =
        option_message("`steps = {}` with {} spacing would start at t = {} of {}", *o.steps,
                       kSpacings.of(o.spacing), *start, diffusion.schedule.timesteps());
    if (!r.spacing) o = started_in_noise(diffusion, o);
    job.notice(r.spacing ? "warning: " + early + ", which harms the images"
               : o.spacing == Spacing::trailing
                   ? option_message("taking `spacing = trailing`, as {}", early)
                   : fmt::format("starting at t = {}, as {}", o.steps_offset, early));
  }
  if (strides_leave_noise(diffusion, o)) {
    job.notice(option_message(
        "warning: the large variance leaves noise after so few steps; leave out `sampler` and "
        "`variance` for a sampler that suits them"));
  }
  if (!o.steps && o.kind == SamplerKind::ddpm && diffusion.schedule.timesteps() >= 200) {
    job.notice(
        option_message("the ddpm sampler takes all {} steps; `steps = 20` is {} times faster",
                       diffusion.schedule.timesteps(), diffusion.schedule.timesteps() / 20));
  }
}

SamplerOptions sampler_options(const SampleRequest& r, const ModelSpec& spec) {
  SamplerOptions o = spec.scheduler.sampling;
  // An option that only one sampler has chooses it.
  if (r.variance) o.kind = SamplerKind::ddpm;
  if (r.eta || !r.interpolate.empty()) o.kind = SamplerKind::ddim;
  if (r.sampler) o.kind = *r.sampler;
  if (r.variance) o.variance = r.variance;
  if (r.spacing) o.spacing = *r.spacing;
  // Clipping cannot be undone, so it would lead the ends away from the two images.
  if (!r.interpolate.empty()) o.clip = Clip::none;
  if (r.threshold.value_or(0) > 0) o.clip = Clip::rederive;
  if (r.clip) o.clip = *r.clip;
  o.threshold_ratio = r.threshold.value_or(o.clip == Clip::none ? 0 : o.threshold_ratio);
  o.threshold_most = r.threshold_max.value_or(r.threshold ? INFINITY : o.threshold_most);
  DDPM_REQUIRE_OPTIONS(!r.threshold_max || o.threshold_ratio > 0,
                       "`threshold_max` needs `threshold`");
  o.steps = r.steps;
  o.eta = r.eta.value_or(0);
  o.guidance = r.guidance.value_or(1);
  o.no_label = spec.no_label();
  o.condition_channels = spec.conditions.channels();
  o.drops_labels = spec.knows_no_label;
  o.drops_condition = spec.conditions.can_be_dropped;
  o.strength = r.strength.value_or(r.image && !r.mask ? 0.5 : 1);
  o.seed = r.seed;
  o.resample = r.resample.value_or(1);
  o.jump = r.jump;
  return o;
}

void take_given_noise(const SampleRequest& r, const ModelSpec& spec, SamplePlan& plan) {
  const int classes = spec.class_count(), channels = spec.noised_shape().channels;
  const Path& path = r.init_noise->path;
  Images noise = r.init_noise->array ? *r.init_noise->array : read_npy_images(path);
  DDPM_REQUIRE(noise.shape.channels == channels,
               "{} has {} channels as [N, C, H, W], but the model takes {}", shown(path),
               noise.shape.channels, channels);
  const ImageShape shape =
      spec.autoencoder ? spec.autoencoder->config().picture_shape(noise.shape) : noise.shape;
  DDPM_REQUIRE_OPTIONS(!r.size || shape == plan.shape, "`size` differs from the size of {}",
                       shown(path));
  plan.count = r.count.value_or(noise.count());
  DDPM_REQUIRE_OPTIONS(plan.count <= noise.count(), "`count` is {}, but {} contains only {} images",
                       plan.count, shown(path), noise.count());
  if (r.each_label && !r.count && noise.count() % classes != 0) {
    plan.uses_in_a_row = classes;
    plan.count *= classes;
  }
  plan.shape = shape;
  plan.given_noise = std::move(noise.values);
}

// Every file is read now, so that a bad one is refused before any work.
void take_given_images(const SampleRequest& r, const ModelSpec& spec, SamplePlan& plan,
                       const Job& job) {
  const int classes = spec.class_count();
  plan.given = find_given_images(*r.image, r.mask, spec, job);
  const int64_t given = plan.given.images.count();
  if (plan.given.is_folder) {
    if (r.each_label) plan.uses_in_a_row = classes;
    plan.count = r.count.value_or(given * plan.uses_in_a_row);
  }
  std::set<std::string> said;
  const auto say = [&](const std::string& notice) {
    constexpr size_t kMostNotices = 10;
    if (said.size() < kMostNotices && said.insert(notice).second) job.notice(notice);
  };
  for (int64_t i = std::min(given, ceil_div(plan.count, plan.uses_in_a_row)); i-- > 0;) {
    GivenImages::Batch one = plan.given.load({i}, plan.shape, say);
    plan.options.image = std::move(one.images);
    plan.options.mask = std::move(one.masks);
  }
}

// Each image of the condition gets one result, or one for each label.
void count_by_conditions(const SampleRequest& r, int classes, SamplePlan& plan) {
  const int64_t conditions = plan.conditions.image_count();
  const ImageSource& starts = plan.given.images;
  DDPM_REQUIRE_OPTIONS(conditions == 1 || r.interpolate.empty(),
                       "`interpolate` takes one `condition`");
  const int64_t noises = std::ssize(plan.given_noise) / plan.network_shape.values();
  const int64_t given = std::max(starts.count(), noises);
  if (!r.interpolate.empty() || (conditions == 1 && given > 1)) return;
  DDPM_REQUIRE_OPTIONS(given <= 1 || given == conditions,
                       "`condition` gives {} images and `{}` gives {}: give one, or as many",
                       conditions, r.image ? "image" : "init_noise", given);
  const std::vector<std::string>& names = plan.conditions.images->names;
  for (size_t i = 0; given > 1 && i < names.size() && !starts.array && r.image; ++i) {
    DDPM_REQUIRE_OPTIONS(
        is_same_name(starts.files[i].stem().native(), Path(names[i]).stem().native()),
        "{} has no partner of that name in `condition`", shown(starts.files[i]));
  }
  plan.uses_in_a_row = r.each_label ? classes : 1;
  plan.count = r.count.value_or(conditions * plan.uses_in_a_row);
}

void count_by_values(const SampleRequest& r, const ModelSpec& spec, SamplePlan& plan) {
  const int64_t rows = std::ssize(plan.conditions.numbers) / std::ssize(spec.conditions.columns);
  const int64_t images = std::max(plan.conditions.image_count(), plan.given.images.count());
  if (rows == 1) return;
  DDPM_REQUIRE_OPTIONS(r.interpolate.empty(), "`interpolate` takes one value for each column");
  DDPM_REQUIRE_OPTIONS(
      images <= 1 || images == rows,
      "`condition_values` gives {} values for {} images: give one, or one for each", rows, images);
  if (r.init_noise && !r.count && std::ssize(plan.given_noise) > plan.network_shape.values())
    return;
  plan.uses_in_a_row = r.each_label ? spec.class_count() : 1;
  plan.count = r.count.value_or(rows * plan.uses_in_a_row);
}

void check_guidance(const SampleRequest& r, const SamplePlan& plan) {
  const bool has_labels = r.label || r.each_label, has_conditions = plan.conditions.any();
  DDPM_REQUIRE_OPTIONS(
      !r.guidance || has_labels || has_conditions,
      "`guidance` needs `label` or `each_label`, or else `condition` or `condition_values`");
  DDPM_REQUIRE(plan.options.guidance == 1 || (has_labels && plan.options.drops_labels) ||
                   (has_conditions && plan.options.drops_condition),
               "this model was trained without {} dropout, so it cannot be guided",
               has_labels ? "label" : "condition");
}

}  // namespace

std::string SamplePlan::name_of(int64_t index) const {
  const std::vector<std::string>& names = conditions.images.value().names;
  const int64_t files = std::ssize(names);
  std::string name = Path(names.at(start_of(index, files))).replace_extension();
  if (count <= files && uses_in_a_row == 1) return name;
  return fmt::format("{}-{}", name,
                     index / uses_in_a_row / files * uses_in_a_row + index % uses_in_a_row);
}

SamplePlan plan_sampling(const SampleRequest& r, ModelSpec spec, const Job& job,
                         const Dataset* data) {
  spec.settle_last_row(r.every_row_a_class, 0, job.notice);
  check_request(r, spec);
  check_latents(r, spec, job);
  SamplePlan plan = {
      sampler_options(r, spec), r.size.value_or(spec.picture_shape()), ImageShape(),
      r.count.value_or(r.interpolate.empty() ? 16 : 9),
      std::vector<int32_t>(1, r.label ? spec.label_named(*r.label) : spec.no_label())};
  plan.shape.channels = spec.picture_shape().channels;
  plan.gives_latents = r.latents;
  plan.batch = r.batch;
  plan.trajectory = r.trajectory;
  suit_steps(r, spec.scheduler.diffusion, plan.options, job);
  if (r.init_noise) take_given_noise(r, spec, plan);
  DDPM_REQUIRE_OPTIONS(plan.shape.height > 0,
                       "this model does not say what size its images have: give `size`");
  plan.network_shape = spec.network_shape(plan.shape);

  if (r.image) take_given_images(r, spec, plan, job);
  plan.conditions =
      data ? GivenConditions::of(*data) : read_given_conditions(r, spec, plan.shape, job);
  if (r.condition.path && !data) count_by_conditions(r, spec.class_count(), plan);
  if (!r.condition_values.empty() && !data) count_by_values(r, spec, plan);
  check_guidance(r, plan);
  for (const ImageInput& input : r.interpolate) {
    DDPM_REQUIRE_OPTIONS(plan.count >= 2, "`interpolate` needs a `count` of 2 or more");
    const GivenImages end = find_given_images(input, std::nullopt, spec, job);
    DDPM_REQUIRE_OPTIONS(!end.is_folder, "`interpolate` takes two single images, and {} is not one",
                         shown(input.path));
    const std::vector<float> image = end.load({0}, plan.shape, job.notice).images;
    plan.ends.insert(plan.ends.end(), image.begin(), image.end());
    plan.grid_columns = static_cast<int>(std::min<int64_t>(plan.count, 32));
  }
  if (r.each_label) {
    plan.labels = labels_in_turn(0, spec.class_count(), spec.class_count());
    plan.grid_columns = std::min(spec.class_count(), 32);
    plan.count = r.count.value_or(round_up(plan.count, spec.class_count()));
  }
  reverse_path(spec.scheduler.diffusion, plan.options);  // for its refusals
  return plan;
}

}  // namespace ddpm
