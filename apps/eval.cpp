// ddpm eval
#include "apps/command.h"
#include "apps/jobs/compare_samples.h"
#include "models/diffusion/names.h"

namespace ddpm::app {
namespace {

std::string part_text(int64_t count, const ScoredPart& part, const EvalRequest& request) {
  const char* where = part.split == "all"     ? "all of the data"
                      : part.split == "train" ? "the training part"
                      : part.trained_on == 0  ? "the held-out part"
                                              : "the test part";
  return count == part.split_count ? fmt::format("{} images ({})", count, where)
                                   : fmt::format("{} images (picked {} from {}, {} images)", count,
                                                 request.pick == "first"  ? "first"
                                                 : request.pick == "even" ? "evenly"
                                                                          : "at random",
                                                 where, part.split_count);
}

Json part_json(const ScoredPart& part) {
  return {{"split", part.split},
          {"split_count", part.split_count},
          {"trained_on", part.trained_on ? Json(*part.trained_on) : Json()}};
}

Outcome distances(const EvalRequest& request, PipelineFolder* model, const Job& job) {
  const Comparison c = compare_samples(request, model, job);
  job.notice(
      "distances compare only in the same features and at the same counts; papers use "
      "facebook/dinov2-large, 50,000 samples and all of the data");
  const auto [precision, recall, real_count, drawn_count] = c.coverage;
  Json json = {{"fd", c.frechet},
               {"kd", c.kernel},
               {"precision", precision},
               {"recall", recall},
               {"count", c.count},
               {"data_count", c.data_count},
               {"precision_count", drawn_count},
               {"recall_count", real_count},
               {"features", c.features},
               {"compute_precision", kPrecisions.of(c.precision)}};
  json.update(part_json(c.part));
  if (!c.sampling.empty()) json["sampling"] = c.sampling;
  const bool took_fewer = drawn_count < c.count || real_count < c.data_count;
  return {
      json,
      fmt::format(
          "fd {:.2f}, kd {:.4f}, precision {:.3f}, recall {:.3f}{}\nof {} samples{} "
          "against {}, in {}, in the features of {}\n",
          c.frechet, c.kernel, precision, recall,
          took_fewer ? fmt::format(" (those two of at most {} a side)", kMostPrecisionPoints) : "",
          c.count, c.sampling.empty() ? "" : " (" + c.sampling + ")",
          part_text(c.data_count, c.part, request), kPrecisions.of(c.precision), c.features)};
}

// One image has none.
std::string standard_error_text(const Score& score) {
  return std::isnan(score.standard_error)
             ? ""
             : fmt::format(", standard error {:.2g}", score.standard_error);
}

Outcome loss_or_bound(const EvalRequest& request, PipelineFolder& model, const Job& job) {
  const auto [metric, variance, count, score, part, precision] = evaluate(request, model, job);
  if (!part.trained_on) {
    job.notice(
        "this model does not list all that it was trained on, which may include these images");
  } else if (*part.trained_on > 0) {
    job.notice(
        fmt::format("the model was trained on {} of these {} images", *part.trained_on, count));
  }
  Json json = {{"standard_error", score.standard_error},
               {"count", count},
               {"precision", kPrecisions.of(precision)}};
  json.update(part_json(part));
  const std::string setting = fmt::format("on {}, in {}{}", part_text(count, part, request),
                                          kPrecisions.of(precision), standard_error_text(score));
  if (metric == Metric::loss) {
    job.notice(fmt::format(
        "the loss is the noise's error{}; --metric bpd compares across schedules", kLossCaveat));
    json["loss"] = score.total;
    return {json, fmt::format("loss {:.5f} {}\n", score.total, setting)};
  }
  json.update({{"bpd", score.total},
               {"prior", score.prior},
               {"steps", score.steps},
               {"decoder", score.decoder},
               {"variance", kVariances.of(variance)}});
  return {json, fmt::format("bpd {:.4f} (prior {:.3g}, steps {:.4f}, decoder {:.4f}) with the {} "
                            "variance, {}\n",
                            score.total, score.prior, score.steps, score.decoder,
                            kVariances.of(variance), setting)};
}

}  // namespace

Outcome run_evaluation(const EvalRequest& request, PipelineFolder* opened, const Job& job) {
  std::optional<PipelineFolder> own;
  if (request.model && !opened)
    opened = &own.emplace(open_model(*request.model, request.weights, job));
  if (request.metric == "fd") return distances(request, opened, job);
  DDPM_REQUIRE(!request.samples, "--samples belong to --metric fd");
  if (!opened) throw CLI::RequiredError("--model");
  return loss_or_bound(request, *opened, job);
}

void add_eval_flags(CLI::App& command, EvalRequest& r) {
  command.add_option("--model", r.model, kModelHelp);
  command.add_option("--weights", r.weights, help_of("weights"));
  command.add_option("--samples", r.samples,
                     "For fd, instead of a model: images in any form that --data takes");
  command.add_option("--samples-layout", r.samples_layout, "As --data-layout, for them");
  command.add_option("--samples-range", r.samples_range,
                     "As --data-range, for them [-1,1 for floats as [N,C,H,W]]");
  add_data_flags(command, r.data);
  command.get_option("--size")->description("Resize and crop images to N or HxW [the model's]");
  command.add_option("--metric", r.metric,
                     "loss (the noise's mean squared error), bpd (the bound) or fd (distances of "
                     "samples from the data) [loss]");
  command.add_option("--features", r.features, help_of("features"));
  command.add_option(
      "--split", r.split,
      "all|train|test [the test images that the model was not trained on; for fd, all]");
  command
      .add_option("--count", r.count,
                  "Only so many images [all; for fd 1000 a side, or 10000 on a GPU]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--pick", r.pick, "Which images --count takes: first|even|random [random]");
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
  CLI::Option* precision = command.get_option("--precision");
  precision->description(precision->get_description() + "; fp32 for bpd");
}

Action define_eval(CLI::App& command) {
  const auto request = std::make_shared<EvalRequest>();
  add_eval_flags(command, *request);
  command.footer(
      "Example:\n  ddpm eval --model run --data photos --metric bpd --count 256\n  ddpm eval "
      "--samples drawn.npz --data photos --size 32 --metric fd");

  return [request](const Job& job) { return run_evaluation(*request, nullptr, job); };
}

}  // namespace ddpm::app
