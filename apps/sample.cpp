// ddpm sample
#include "apps/sample.h"

#include "apps/overwrites.h"
#include "engine/data/number_columns.h"
#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "kernels/cpu/plans/plans.h"

namespace ddpm::app {
namespace {

void add_input(CLI::App& command, const char* flag, std::optional<ImageInput>& input,
               const char* help) {
  command.add_option_function<std::string>(
      flag, [&input](const std::string& path) { input = ImageInput{path}; }, help);
}

void take_values(const std::string& text, SampleRequest::Values& values) {
  for (const std::string& part : split_at_commas(text)) {
    const size_t equals = part.rfind('=');
    const std::string name(trimmed_cell(std::string_view(part).substr(0, equals)));
    DDPM_REQUIRE(!values.contains(name), "--condition-values gives {} twice", excerpt(name));
    for (const std::string& word : CLI::detail::split(part.substr(equals + 1), ':')) {
      const std::optional<double> value = written_number(word);
      DDPM_REQUIRE(value && equals != std::string::npos,
                   "--condition-values takes NAME=NUMBER, with commas between them, and not \"{}\"",
                   excerpt(part));
      values[name].push_back(*value);
    }
  }
}

void spare_inputs(const SampleFlags& flags, const SamplePlan& plan, PipelineFolder& model) {
  const SampleRequest& request = flags.request;
  Outputs outputs;
  outputs.add("--out", flags.out);
  outputs.add("--trajectory", request.trajectory);
  if (request.init_noise) outputs.spare("--init-noise", request.init_noise->path);
  if (request.image) outputs.spare("--image", request.image->path);
  if (request.mask) outputs.spare("--mask", request.mask->path);
  for (const Path& image : plan.given.images.files) outputs.spare("--image", image);
  for (const Path& mask : plan.given.masks.files) outputs.spare("--mask", mask);
  for (const ImageInput& end : request.interpolate) outputs.spare("--interpolate", end.path);
  outputs.spare_condition(request.condition);
  outputs.spare_model(model);
}

void suggest_bf16(ImageSampler& sampler, const Job& job) {
  constexpr double kLongForACore = 1e13;  // FLOPs: about half a minute
  const Device& device = *current_device();
  if (device.is_cuda() || !cpu::has_fast_bf16()) return;
  if (sampler.flops() < kLongForACore * device.threads * job.group.size()) return;
  job.notice(
      option_message("this will take a while; `precision = bf16` is about 1.5 times as fast on "
                     "this CPU, and changes the images by about 1%"));
}

}  // namespace

void add_sampler_flags(CLI::App& command, SampleRequest& r) {
  add_choice(command, "--sampler", r.sampler, kSamplers,
             kSamplers.list() + " [the model's, usually ddpm; dpm++ for under 100 --steps]");
  command
      .add_option("--steps", r.steps,
                  "Sampling steps, from 1 to T [T for ddpm, 50 for ddim and euler, 20 for dpm++]")
      ->transform(whole_number(INT32_MIN, INT32_MAX));
  add_choice(command, "--spacing", r.spacing, kSpacings,
             kSpacings.list() + " [the model's, or one that suits --steps]");
  command.add_option("--eta", r.eta, "ddim's fresh noise, from 0 to 1 [0]");
  add_choice(command, "--clip", r.clip, kClips, kClips.list() + " [rederive if the model clips]");
  command.add_option("--threshold", r.threshold,
                     "Clip dynamically, to this quantile, such as 0.995 [the model's]");
  command.add_option("--threshold-max", r.threshold_max,
                     "Upper limit of the dynamic threshold [no limit]");
  command.add_option(
      "--guidance", r.guidance,
      "Classifier-free guidance: unconditional + W * (conditional - unconditional) [1]");
}

void add_sample_flags(CLI::App& command, SampleFlags& flags) {
  SampleRequest& r = flags.request;
  add_model_flags(command, flags.model);
  command.add_option("--out", flags.out,
                     "x.png (a grid), dir/ (a file for each image), x.npz or x.npy");
  command.add_option("--count", r.count, "Images to generate [16, or one for each input image]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--batch", r.batch, "Images per batch [what fits, up to 256 on a GPU]")
      ->transform(whole_number(1, 1 << 20));
  add_size_flag(command, r.size);
  add_sampler_flags(command, r);
  add_choice(command, "--variance", r.variance, kVariances,
             "The ddpm sampler's variance: " + kVariances.list() + " [the model's]");
  command.add_option("--label", r.label, "The class to generate, by name or number [no label]");
  command.add_flag("--each-label", r.each_label, "Generate every class in turn");
  add_every_row_flag(command, r.every_row_a_class);
  add_condition_flags(command, r.condition);
  command.get_option("--condition")
      ->description(
          "An image, folder, archive or array to condition on, with one result for each image");
  command
      .add_option_function<std::vector<std::string>>(
          "--condition-values",
          [&r](const std::vector<std::string>& lists) {
            for (const std::string& list : lists) take_values(list, r.condition_values);
          },
          "The numbers to condition on, as A=1.5,B=2, in the data's units; A=1:2:3 gives one for "
          "each result")
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_input(command, "--init-noise", r.init_noise, "Start from this float32 [N,C,H,W] .npy");
  add_input(command, "--image", r.image,
            "Start from this image, or from each image in this folder or .npy, with noise added");
  command.add_option(
      "--strength", r.strength,
      "How much noise is added to --image, as a fraction of the steps [0.5; 1 with --mask]");
  add_input(command, "--mask", r.mask,
            "Inpaint --image where this mask is white, or 1 in an .npy; masks in a folder are "
            "paired with images by name");
  command
      .add_option("--resample", r.resample,
                  "RePaint: run each stretch of --jump steps this many times, so that the "
                  "inpainted part fits the rest [1]")
      ->transform(whole_number(1, 1000));
  command
      .add_option("--jump", r.jump,
                  "Steps in each stretch that --resample repeats [a fifth of the steps, up to 10]")
      ->transform(whole_number(1, INT32_MAX));
  const auto take_ends = [&r](const std::vector<std::string>& ends) {
    for (const std::string& end : ends) r.interpolate.push_back({end});
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--interpolate", take_ends, "Go from image A to image B in --count images [9]")
      ->expected(2)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  command.add_option("--trajectory", r.trajectory,
                     "Also write the denoising as a strip (.png) or an animation (.gif)");
  command.add_flag("--latents", r.latents,
                   "For a latent model: write the latents instead of the decoded pictures");
  add_device_flags(command, flags.device, r.seed);
}

Outcome run_sampling(const SampleFlags& flags, OpenedModel& model, const Job& job,
                     const TakeImages& take) {
  const ModelSpec spec = model.folder.spec();
  const bool is_npy = lower_case(Path(flags.out.value_or("")).extension()) == ".npy";
  DDPM_REQUIRE(spec.absent_autoencoder.empty() || !flags.out || is_npy,
               "{} generates latents, which only its autoencoder, {}, turns into pictures, and "
               "that is not run "
               "here. --out x.npy writes the latents",
               model.folder.name(), spec.absent_autoencoder);
  DDPM_REQUIRE(!flags.request.latents || !flags.out || is_npy,
               "--latents are not pictures, so only an .npy can store them");
  const SamplePlan plan = plan_sampling(flags.request, spec, job);
  const ImageShape shape = plan.output_shape();
  spare_inputs(flags, plan, model.folder);
  warn_of_schedule(spec.scheduler.diffusion.schedule, job.notice);
  ImageDetails details = {nullptr, spec.class_names};
  if (flags.request.label || flags.request.each_label)
    details.label_of = [&](int64_t index) { return plan.label_of(index); };
  if (plan.conditions.images && !plan.conditions.images->names.empty())
    details.name_of = [&](int64_t index) { return plan.name_of(index); };
  if (!plan.gives_latents) details.units = spec.units;
  std::unique_ptr<ImageWriter> writer;
  if (job.group.rank() == 0 && flags.out)
    writer = open_image_writer(*flags.out, shape, plan.count, plan.grid_columns, details);

  ImageSampler sampler = ImageSampler::fitting(model.on(flags.device, job), plan, job);
  if (!flags.device.precision) suggest_bf16(sampler, job);
  sampler.draw_images(job, [&](std::span<const float> own) {
    if (take) take(own);
    const std::vector<float> all = gather_values(job.group, std::vector(own.begin(), own.end()));
    if (writer) writer->append(all);
  });
  if (writer) writer->finish();
  return {{{"count", plan.count},
           {"channels", shape.channels},
           {"height", shape.height},
           {"width", shape.width},
           {"sampler", kSamplers.of(plan.options.kind)},
           {"spacing", kSpacings.of(plan.options.spacing)},
           {"steps", sampler.steps()},
           {"precision", kPrecisions.of(current_device()->precision)},
           {"out", flags.out.value_or("")}}};
}

Action define_sample(CLI::App& command) {
  const auto flags = std::make_shared<SampleFlags>();
  add_sample_flags(command, *flags);
  for (const char* flag : {"--model", "--out"}) command.get_option(flag)->required();
  command.footer("Example:\n  ddpm sample --model run --steps 20 --count 64 --out grid.png");

  return [flags](const Job& job) {
    OpenedModel model(flags->model, job);
    Outcome outcome = run_sampling(*flags, model, job);
    const int64_t count = outcome.json["count"];
    job.notice(fmt::format("wrote {} image{} to {}", count, count == 1 ? "" : "s", *flags->out));
    return outcome;
  };
}

}  // namespace ddpm::app
