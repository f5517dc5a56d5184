// ddpm sample
#include "apps/jobs/sample.h"

#include "apps/command.h"
#include "models/diffusion/names.h"

namespace ddpm::app {

void add_sampler_flags(CLI::App& command, SampleRequest& r) {
  command.add_option(
      "--sampler", r.sampler,
      kSamplers.list() + " [the model's, usually ddpm; dpm++ for under 100 --steps]");
  command
      .add_option("--steps", r.steps,
                  "From 1 to T [T for ddpm, 50 for ddim and euler, 20 for dpm++]")
      ->transform(whole_number(INT32_MIN, INT32_MAX));
  command.add_option("--spacing", r.spacing,
                     kSpacings.list() + " [the model's, or one that suits --steps]");
  command.add_option("--eta", r.eta, "ddim's fresh noise, from 0 to 1 [0]");
  command.add_option("--clip", r.clip, kClips.list() + " [rederive if the model clips]");
  command.add_option("--threshold", r.threshold,
                     "Clip dynamically, to this quantile, such as 0.995 [the model's]");
  command.add_option("--threshold-max", r.threshold_max, "The highest such threshold [no limit]");
  command.add_option("--guidance", r.guidance,
                     "Classifier-free guidance: unlabelled + W * (labelled - unlabelled) [1]");
}

void add_sample_flags(CLI::App& command, SampleRequest& r) {
  command.add_option("--model", r.model, kModelHelp);
  command.add_option("--weights", r.weights, help_of("weights"));
  command.add_option("--out", r.out, "x.png (a grid), dir/ (numbered PNG files), x.npz or x.npy");
  command.add_option("--count", r.count, "Images to draw [16, or one for each that is given]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--batch", r.batch, "Images at once [what fits, up to 256 on a GPU]")
      ->transform(whole_number(1, 1 << 20));
  command.add_option("--size", r.size, "N or HxW [the model's]");
  add_sampler_flags(command, r);
  command.add_option("--variance", r.variance, "ddpm's: " + kVariances.list() + " [the model's]");
  command.add_option("--label", r.label, "The class to draw, by name or number [no label]");
  command.add_flag("--each-label", r.each_label, "Draw every class in turn");
  add_every_row_flag(command, r.every_row_a_class);
  command.add_option("--init-noise", r.init_noise, "Start from this float32 [N,C,H,W] .npy");
  command.add_option("--image", r.image,
                     "Start from this image, or each of this folder's or .npy's, with noise added");
  command.add_option("--strength", r.strength,
                     "Share of the steps that --image goes back [0.5; 1 with --mask]");
  command.add_option(
      "--mask", r.mask,
      "Redraw --image only where this is white, or 1 in an .npy; a folder pairs by name");
  command
      .add_option(
          "--resample", r.resample,
          "Take each run of steps this often, so that what --mask redraws fits the rest [1]")
      ->transform(whole_number(1, 1000));
  command.add_option("--jump", r.jump, "Steps in such a run [a fifth of them, up to 10]")
      ->transform(whole_number(1, INT32_MAX));
  command
      .add_option("--interpolate", r.interpolate,
                  "Go from image A to image B in --count images [9]")
      ->expected(2)
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  command.add_option("--trajectory", r.trajectory,
                     "Also write the denoising as a strip (.png) or an animation (.gif)");
  add_device_flags(command, r.device, r.seed);
}

Action define_sample(CLI::App& command) {
  const auto request = std::make_shared<SampleRequest>();
  add_sample_flags(command, *request);
  for (const char* flag : {"--model", "--out"}) command.get_option(flag)->required();
  command.footer("Example:\n  ddpm sample --model run --steps 20 --count 64 --out grid.png");

  return [request](const Job& job) {
    PipelineFolder model = open_model(request->model, request->weights, job);
    const SampleSummary drawn = sample(*request, model, job);
    job.notice(fmt::format("wrote {} image{} to {}", drawn.count, drawn.count == 1 ? "" : "s",
                           request->out));
    return Outcome{{{"count", drawn.count},
                    {"channels", drawn.shape.channels},
                    {"height", drawn.shape.height},
                    {"width", drawn.shape.width},
                    {"sampler", drawn.sampler},
                    {"spacing", drawn.spacing},
                    {"steps", drawn.steps},
                    {"out", request->out}}};
  };
}

}  // namespace ddpm::app
