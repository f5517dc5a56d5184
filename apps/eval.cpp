// ddpm eval
#include "apps/eval.h"

#include <fmt/ranges.h>

#include "apps/overwrites.h"
#include "apps/sample.h"
#include "engine/io/images.h"
#include "engine/io/text.h"
#include "models/checkpoint/run_paths.h"

namespace ddpm::app {
namespace {

std::string part_text(int64_t count, const ScoredPart& part, const EvalRequest& request) {
  const bool is_unseen = part.trained_on == 0;
  const std::string where =
      part.split == "all"
          ? (is_unseen && count == part.split_count ? "all of the data, none of it trained on"
                                                    : "all of the data")
      : part.split == "train" ? "the training part"
                              : (is_unseen ? "the held-out part" : "the test part");
  if (count == part.split_count) return fmt::format("{} images ({})", count, where);
  const char* how = request.pick == "first"  ? "first"
                    : request.pick == "even" ? "evenly"
                                             : "at random";
  return fmt::format("{} images (picked {} from {}, {} images)", count, how, where,
                     part.split_count);
}

Json part_json(const ScoredPart& part) {
  return {{"split", part.split},
          {"split_count", part.split_count},
          {"trained_on", part.trained_on ? Json(*part.trained_on) : Json()}};
}

std::string sampling_text(const SamplerOptions& o) {
  return fmt::format("--sampler {} --steps {} --spacing {} --clip {}", kSamplers.of(o.kind),
                     o.steps.value(), kSpacings.of(o.spacing), kClips.of(o.clip));
}

// As the model's own was read. The model's run may lie inside it, and is no part of it.
Data data_for(DataSource source, PipelineFolder& model, const Job& job) {
  if (!model.files().folder().empty()) source.leave_out = run_around(model.files().folder()).root;
  const ModelSpec& spec = model.spec();
  return read_data(spec.with_own_conditions(source), job, spec.picture_shape(),
                   spec.training.value_or(TrainingRecord()));
}

// Returns `measure(the model or the samples, the data)`.
template <class Measure>
auto in_features(const EvalFlags& flags, OpenedModel* opened, const Job& job, Measure measure) {
  const EvalRequest& request = flags.request;
  DDPM_REQUIRE(flags.model.name.has_value() != flags.samples.path.has_value(),
               "--metric {} scores either --model or --samples: give one", *flags.metric);
  DDPM_REQUIRE(!flags.per_step, "--per-step belongs to --metric loss and bpd");
  if (opened) {
    const Model& model = opened->on(flags.device, job);
    return measure(model, data_for(flags.data, opened->folder, job));
  }
  DDPM_REQUIRE(
      !request.sampling.chooses_a_sampler() && !request.variance && !flags.model.weights &&
          !request.every_row_a_class,
      "--samples are already generated, so --weights and the sampler's flags do not apply");
  start_device(flags.device, job);
  DataSource given = flags.samples, real = flags.data;
  given.size = real.size;
  real.leave_out = *given.path;
  const Dataset samples = read_samples(given, job);
  const Data data = read_data(real, job, {samples.shape.height, samples.shape.width});
  return measure(samples, data);
}

Outcome distances(const EvalFlags& flags, OpenedModel* model, const Job& job) {
  EvalRequest request = flags.request;
  request.features = flags.features.value_or(request.features);
  const Comparison c = in_features(flags, model, job, [&](const auto& samples, const Data& data) {
    return compare_samples(samples, data, request, job);
  });
  const std::string compute_precision = kPrecisions.of(current_device()->precision);
  const std::string sampling = c.sampling ? sampling_text(*c.sampling) : "";
  job.notice(
      "distances are comparable only with the same features and image counts; papers use "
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
               {"features", request.features},
               {"compute_precision", compute_precision}};
  json.update(part_json(c.part));
  if (!sampling.empty()) json["sampling"] = sampling;
  const bool took_fewer = drawn_count < c.count || real_count < c.data_count;
  return {
      json,
      fmt::format(
          "fd {:.2f}, kd {:.4f}, precision {:.3f}, recall {:.3f}{}\nof {} samples{} "
          "against {}, in {}, in the features of {}\n",
          c.frechet, c.kernel, precision, recall,
          took_fewer ? fmt::format(" (those two of at most {} a side)", kMostPrecisionPoints) : "",
          c.count, sampling.empty() ? "" : " (" + sampling + ")",
          part_text(c.data_count, c.part, request), compute_precision, request.features)};
}

Outcome copies(const EvalFlags& flags, OpenedModel* model, const Job& job) {
  EvalRequest request = flags.request;
  request.features = flags.features.value_or(request.features);
  DDPM_REQUIRE(lower_case(Path(flags.out.value_or("x.png")).extension()) == ".png",
               "--out writes the closest pairs as a grid, so it must end in .png");
  Outputs outputs;
  outputs.add("--out", flags.out);
  outputs.spare_data(flags.data);
  outputs.spare_data(flags.samples);
  if (model) outputs.spare_model(model->folder);
  std::optional<AtomicFile> out;
  if (flags.out && job.group.rank() == 0) out.emplace(*flags.out);
  const Copies found = in_features(flags, model, job, [&](const auto& samples, const Data& data) {
    return find_copies(samples, data, request, job);
  });
  if (job.group.rank() != 0) return {};
  if (out) {
    constexpr int kColumns = 8;  // four pairs
    out->write(bytes_of(encode_png(make_grid(found.closest, kColumns))));
    out->commit();
  }
  const int64_t count = std::ssize(found.nearest);
  const double share = static_cast<double>(found.copies) / static_cast<double>(count);
  Json json = {{"copies", share},
               {"copy_count", found.copies},
               {"count", count},
               {"data_count", found.data_count},
               {"threshold", kCopyRatio},
               {"median_ratio", found.nearest[count / 2].ratio},
               {"features", request.features}};
  json.update(part_json(found.part));
  for (const auto& [sample, image, ratio] : found.nearest)
    json["nearest"].push_back({{"sample", sample}, {"image", image}, {"ratio", ratio}});
  return {json, fmt::format("copies {:.1f}%: {} of {} samples, against {}, in the features of {}\n",
                            100 * share, found.copies, count,
                            part_text(found.data_count, found.part, request), request.features)};
}

std::string errors_text(const ImageErrors& errors, bool has_units) {
  return has_units ? fmt::format("psnr {:.2f} dB, mae of each channel {:.4g}", errors.psnr,
                                 fmt::join(errors.mae_by_channel, ", "))
                   : fmt::format("psnr {:.2f} dB, mae {:.4f}", errors.psnr, errors.mae);
}

Outcome target_errors(const EvalFlags& flags, OpenedModel& opened, const Job& job) {
  DDPM_REQUIRE(!flags.features && !flags.per_step,
               "--features and --per-step do not belong to --metric psnr");
  const Model& model = opened.on(flags.device, job);
  const TargetErrors e =
      compare_with_targets(model, data_for(flags.data, opened.folder, job), flags.request, job);
  const bool has_units = !model.spec().units.empty();
  Json json = {{"psnr", e.samples.psnr},
               {"mae", e.samples.mae},
               {"mae_by_channel", e.samples.mae_by_channel},
               {"count", e.count},
               {"precision", kPrecisions.of(current_device()->precision)},
               {"sampling", sampling_text(e.sampling)}};
  json.update(part_json(e.part));
  std::string text =
      fmt::format("{} ({}) against {}\n", errors_text(e.samples, has_units),
                  sampling_text(e.sampling), part_text(e.count, e.part, flags.request));
  if (!e.condition) return {json, text};
  json.update({{"condition_psnr", e.condition->psnr},
               {"condition_mae", e.condition->mae},
               {"condition_mae_by_channel", e.condition->mae_by_channel}});
  return {json, text + fmt::format("the condition itself has {}\n",
                                   errors_text(*e.condition, has_units))};
}

// One image has none.
std::string standard_error_text(const Score& score) {
  return std::isnan(score.standard_error)
             ? ""
             : fmt::format(", standard error {:.2g}", score.standard_error);
}

// t counts from 1 here, as in the paper: the first row of the bound is the decoder's term.
std::string per_step_csv(const std::string& metric, const Score& score) {
  std::string text = fmt::format("t,{}\n", metric);
  for (size_t t = 0; t < score.by_timestep.size(); ++t)
    text += fmt::format("{},{:.9g}\n", t + 1, score.by_timestep[t]);
  return text;
}

Evaluation score_model(const EvalFlags& flags, const EvalRequest& request, OpenedModel& opened,
                       const Job& job) {
  Outputs outputs;
  outputs.add("--per-step", flags.per_step);
  outputs.spare_data(flags.data);
  outputs.spare_model(opened.folder);
  std::optional<AtomicFile> per_step;
  if (flags.per_step && job.group.rank() == 0) per_step.emplace(*flags.per_step);
  DeviceRequest device = flags.device;
  if (request.metric == Metric::bpd && !device.precision) device.precision = "fp32";
  const Model& model = opened.on(device, job);
  Evaluation result = evaluate(model, data_for(flags.data, opened.folder, job), request, job);
  if (per_step) {
    per_step->write(bytes_of(per_step_csv(flags.metric.value_or("loss"), result.score)));
    per_step->commit();
  }
  return result;
}

Outcome loss_or_bound(const EvalFlags& flags, OpenedModel& model, const Job& job) {
  // The last three are only for the error.
  constexpr Names<Metric, 5> kMetrics = {{"loss", "bpd", "fd", "copies", "psnr"}};
  EvalRequest request = flags.request;
  request.metric = kMetrics.parse(flags.metric.value_or("loss"), "--metric");
  DDPM_REQUIRE(
      !flags.features && !request.sampling.chooses_a_sampler(),
      "--features and the flags of a sampler belong to --metric fd and copies; the sampler's flags "
      "also apply to psnr");
  const auto [score, variance, count, part] = score_model(flags, request, model, job);
  const Precision precision = current_device()->precision;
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
  if (request.metric == Metric::loss) {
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

Outcome run_evaluation(const EvalFlags& flags, OpenedModel* opened, const Job& job) {
  DDPM_REQUIRE(flags.samples.path || (!flags.samples.layout && !flags.samples.range),
               "--samples-layout and --samples-range need --samples");
  std::optional<OpenedModel> own;
  if (flags.model.name && !opened) opened = &own.emplace(flags.model, job);
  if (flags.metric == "copies") return copies(flags, opened, job);
  DDPM_REQUIRE(!flags.out, "--out belongs to --metric copies");
  if (flags.metric == "fd") return distances(flags, opened, job);
  DDPM_REQUIRE(!flags.samples.path, "--samples belong to --metric fd and copies");
  if (!opened) throw CLI::RequiredError("--model");
  if (flags.metric == "psnr") return target_errors(flags, *opened, job);
  if (flags.metric || opened->folder.spec().conditions.image_channels == 0)
    return loss_or_bound(flags, *opened, job);
  EvalFlags of_loss = flags, of_errors = flags;
  of_loss.request.sampling = SampleRequest();
  of_loss.request.variance = std::nullopt;
  of_errors.per_step.reset();
  Outcome both = loss_or_bound(of_loss, *opened, job);
  Job quiet = job;
  quiet.notice = Job().notice;  // it would say all again
  const Outcome errors = target_errors(of_errors, *opened, quiet);
  both.json.update(errors.json);
  both.text += errors.text;
  return both;
}

void add_eval_flags(CLI::App& command, EvalFlags& flags) {
  EvalRequest& r = flags.request;
  add_model_flags(command, flags.model);
  command.add_option(
      "--samples", flags.samples.path,
      "For fd and copies, instead of a model: images in any format that --data accepts");
  command.add_option("--samples-layout", flags.samples.layout, "As --data-layout, for --samples");
  command.add_option("--samples-range", flags.samples.range,
                     "As --data-range, for --samples [-1,1 for floats as [N,C,H,W]]");
  add_data_flags(command, flags.data);
  command.get_option("--size")->description("Resize and crop images to N or HxW [the model's]");
  command.add_option(
      "--metric", flags.metric,
      "loss (the noise's mean squared error), bpd (the variational bound in bits per dimension), "
      "fd (distances of samples from the data), copies (samples that copy the data) or psnr "
      "(errors of samples against their targets) [loss; with --condition, psnr too]");
  command.add_option("--out", flags.out, "For copies: write the closest pairs to this .png");
  command.add_option("--features", flags.features, help_of("features"));
  command.add_option(
      "--split", r.split,
      "all|train|test [the test images that the model was not trained on; for fd, all]");
  command
      .add_option("--count", r.count,
                  "Use only this many images [all; for fd 1000 samples and 1000 real images, or "
                  "10000 on a GPU]")
      ->transform(whole_number(1, INT32_MAX));
  command.add_option("--pick", r.pick, "Which images --count selects: first|even|random [random]");
  add_every_row_flag(command, r.every_row_a_class);
  command.add_option("--batch", r.batch, "Images per batch [what fits, up to 250 on a GPU]")
      ->transform(whole_number(1, 1 << 20));
  add_choice(command, "--variance", r.variance, kVariances,
             "For bpd, or the ddpm sampler: " + kVariances.list() + " [the model's]");
  command.add_option("--per-step", flags.per_step,
                     "Also write the metric at each t to this CSV file");
  add_sampler_flags(command, r.sampling);
  command.get_option("--sampler")
      ->description("For fd: " + kSamplers.list() +
                    ", with the defaults below [20 trailing steps of ddim or euler]");
  add_device_flags(command, flags.device, r.seed);
  CLI::Option* precision = command.get_option("--precision");
  precision->description(precision->get_description() + "; fp32 for bpd");
}

Action define_eval(CLI::App& command) {
  const auto flags = std::make_shared<EvalFlags>();
  add_eval_flags(command, *flags);
  command.footer(
      "Example:\n  ddpm eval --model run --data photos --metric bpd --count 256\n  ddpm eval "
      "--samples drawn.npz --data photos --size 32 --metric fd");

  return [flags](const Job& job) { return run_evaluation(*flags, nullptr, job); };
}

}  // namespace ddpm::app
