// ddpm eval
#include "apps/command.h"
#include "apps/jobs/compare_samples.h"
#include "models/diffusion/names.h"

namespace ddpm::app {
namespace {

Outcome distances(const EvalRequest& request, const Job& job) {
  const Comparison c = compare_samples(request, job);
  job.notice(
      "distances compare only in the same features and at the same counts; papers use "
      "facebook/dinov2-large and 50,000 samples");
  Json json = {{"fd", c.frechet},        {"kd", c.kernel},   {"precision", c.precision},
               {"recall", c.recall},     {"count", c.count}, {"data_count", c.data_count},
               {"features", c.features}, {"split", c.split}};
  if (!c.sampling.empty()) json["sampling"] = c.sampling;
  return {json,
          fmt::format("fd {:.2f}, kd {:.4f}, precision {:.3f}, recall {:.3f}\nof {} samples{} "
                      "against {} images, in the features of {} (papers use the large DINOv2)\n",
                      c.frechet, c.kernel, c.precision, c.recall, c.count,
                      c.sampling.empty() ? "" : " (" + c.sampling + ")", c.data_count, c.features)};
}

// One image has none.
std::string standard_error_text(const Score& score) {
  return std::isnan(score.standard_error)
             ? ""
             : fmt::format(", standard error {:.2g}", score.standard_error);
}

}  // namespace

Action define_eval(CLI::App& command) {
  const auto request = std::make_shared<EvalRequest>();
  EvalRequest& r = *request;
  command.add_option("--model", r.model, kModelHelp);
  command.add_option("--weights", r.weights, help_of("weights"));
  command.add_option("--samples", r.samples,
                     "For fd, instead of a model: images in any form that --data takes");
  command.add_option("--samples-layout", r.samples_layout, "As --data-layout, for them");
  command.add_option("--samples-range", r.samples_range, "As --data-range, for them");
  add_data_flags(command, r.data);
  command.get_option("--size")->description("Resize and crop images to N or HxW [the model's]");
  command.add_option("--metric", r.metric,
                     "loss (the noise's mean squared error), bpd (the bound) or fd (distances of "
                     "samples from the data) [loss]");
  command.add_option("--features", r.features, help_of("features"));
  command.add_option(
      "--split", r.split,
      "all|train|test [test, if the data has one or the run was trained on it; else all]");
  command
      .add_option("--count", r.count,
                  "Only so many images [all; for fd 1000 a side, or 10000 on a GPU]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--pick", r.pick, kPickHelp);
  add_every_row_flag(command, r.every_row_a_class);
  command.add_option("--batch", r.batch, "Images at once [what fits, up to 250 on a GPU]")
      ->transform(whole_number(1, 1 << 20));
  command.add_option("--variance", r.variance,
                     "For bpd, or the ddpm sampler: " + kVariances.list() + " [the model's]");
  command.add_option("--per-step", r.per_step, "Also write the metric at each t to this CSV file");
  add_sampler_flags(command, r.sampling);
  command.get_option("--sampler")
      ->description("For fd: " + kSamplers.list() +
                    ", with the defaults below [20 trailing steps of ddim or euler]");
  add_device_flags(command, r.device, r.seed);
  command.footer(
      "Example:\n  ddpm eval --model run --data photos --metric bpd --count 256\n  ddpm eval "
      "--samples drawn.npz --data photos --size 32 --metric fd");

  return [request](const Job& job) {
    if (request->metric == "fd") return distances(*request, job);
    if (!request->model && !request->samples) throw CLI::RequiredError("--model");
    const auto [metric, variance, count, score, split] = evaluate(*request, job);
    if (metric == Metric::loss) {
      job.notice(fmt::format(
          "the loss is the noise's error{}; --metric bpd compares across schedules", kLossCaveat));
      return Outcome{{{"loss", score.total},
                      {"standard_error", score.standard_error},
                      {"count", count},
                      {"split", split}},
                     fmt::format("loss {:.5f} on {} images{}\n", score.total, count,
                                 standard_error_text(score))};
    }
    return Outcome{{{"bpd", score.total},
                    {"standard_error", score.standard_error},
                    {"prior", score.prior},
                    {"steps", score.steps},
                    {"decoder", score.decoder},
                    {"variance", kVariances.of(variance)},
                    {"count", count},
                    {"split", split}},
                   fmt::format("bpd {:.4f} (prior {:.3g}, steps {:.4f}, decoder {:.4f}) on {} "
                               "images, with the {} variance{}\n",
                               score.total, score.prior, score.steps, score.decoder, count,
                               kVariances.of(variance), standard_error_text(score))};
  };
}

}  // namespace ddpm::app
