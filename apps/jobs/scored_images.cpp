#include "apps/jobs/scored_images.h"

#include <algorithm>

#include "apps/common/model_data.h"
#include "apps/jobs/stored_run.h"
#include "engine/io/text.h"

namespace ddpm {
namespace {

// The images of `source` that --split asks for, if the model's training has a say in that.
struct ImageSelection {
  std::string split, source;
  std::optional<std::vector<bool>> were_trained_on = std::nullopt;

  Dataset of(const Data& data) const {
    const Dataset images = choose_split(data, source);
    return were_trained_on ? select_where(images, *were_trained_on, split == "train") : images;
  }
};

ImageSelection choose_by_training(const std::optional<std::string>& split,
                                  const TrainingRecord& record, const ReadData& read,
                                  const Job& job) {
  const bool has_own_test = read.data.has_own_test;
  if (split && split != "test" && (has_own_test || split != "train")) return {*split, *split};
  ImageSelection whole =
      has_own_test ? ImageSelection{"test", "test"} : ImageSelection{"all", "all"};
  const std::vector<bool> flags =
      were_trained_on(record, read, [&](const Data& data) { return whole.of(data); });
  const int64_t count = std::ssize(flags), unseen = std::ranges::count(flags, false);
  if (unseen == count) return split ? ImageSelection{*split, *split} : whole;
  if (split == "train") return {"train", whole.source, flags};
  DDPM_REQUIRE(unseen > 0 || !split,
               "the model was trained on all {} of these images, so none is a test image: use "
               "--split all",
               count);
  if (unseen == 0) return whole;
  job.notice(
      fmt::format("the model was trained on {} of the {} {}images, so the other {} are taken; "
                  "--split all takes every image",
                  count - unseen, count, has_own_test ? "test " : "", unseen));
  return {"test", whole.source, flags};
}

}  // namespace

ScoredImages choose_scored_images(const EvalRequest& request, PipelineFolder* model,
                                  ImageShape shape, int64_t count,
                                  const std::optional<std::string>& usual_split, const Job& job) {
  DataFlags flags = request.data;
  TrainingRecord record;
  if (model) {
    model->weight_files();  // which the record must be about
    record = model->spec().training.value_or(TrainingRecord());
    if (!model->files().folder().empty())
      flags.leave_out = run_around(model->files().folder()).root;
  } else {
    flags.leave_out = request.samples.value();
  }
  const ReadData read = read_data(flags, shape, record, job);
  const ImageSelection choice =
      choose_by_training(request.split ? request.split : usual_split, record, read, job);
  const auto picked = [&](const Data& data, const Job& told) {
    return pick_images(choice.of(data), count, request.pick.value_or("random"), request.seed, told);
  };
  const std::vector<bool> trained =
      were_trained_on(record, read, [&](const Data& data) { return picked(data, Job{job.group}); });
  ScoredImages scored = {picked(read.data, job),
                         ScoredPart{choice.split, choice.of(read.data).count()}};
  const int64_t trained_on = std::ranges::count(trained, true);
  if (trained_on > 0 || knows_every_image(record)) scored.part.trained_on = trained_on;
  return scored;
}

std::optional<Dataset> with_model_labels(Dataset images, const ModelSpec& spec, const Job& job) {
  const std::vector<int> rows = spec.rows_of_classes(images.class_names);
  const auto is_unknown = [&](int32_t label) { return rows[label] == kUnknownClass; };
  const int64_t unknown = std::ranges::count_if(images.labels, is_unknown);
  if (unknown == std::ssize(images.labels)) return std::nullopt;
  if (unknown > 0) {
    const std::string name =
        excerpt(images.class_names[*std::ranges::find_if(images.labels, is_unknown)]);
    DDPM_REQUIRE(spec.knows_no_label, "this model needs labels, and has no class \"{}\"", name);
    job.notice(fmt::format(
        "{} images are of classes that the model lacks, such as \"{}\", so they go without labels",
        unknown, name));
  }
  for (int32_t& label : images.labels) label = is_unknown(label) ? spec.no_label() : rows[label];
  images.class_names.clear();
  return images;
}

}  // namespace ddpm
