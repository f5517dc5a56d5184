#include "models/quality/scored_images.h"

#include <algorithm>

#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/data/held_out.h"
#include "models/data/subsets.h"

namespace ddpm {
namespace {

ScoredImages named_part(const std::string& split, const Dataset& images) {
  return {images, ScoredPart{split, images.count()}};
}

// The model's training has a say in which images are its test and its training images.
ScoredImages choose_by_training(const std::optional<std::string>& split,
                                const TrainingRecord& record, const Data& data, const Job& job) {
  const auto by_name = [&](const std::string& name) {
    return named_part(name, choose_split(data, name));
  };
  if (split && split != "test" && (data.has_own_test || split != "train")) return by_name(*split);
  ScoredImages whole = by_name(data.has_own_test ? "test" : "all");
  const std::vector<bool> flags = were_trained_on(record, whole.images, job);
  const int64_t count = std::ssize(flags), unseen = std::ranges::count(flags, false);
  if (unseen == count) {
    return !split || (split == "test" && knows_every_image(record)) ? whole : by_name(*split);
  }
  if (split == "train") return named_part("train", select_where(whole.images, flags, true));
  DDPM_REQUIRE_OPTIONS(unseen > 0 || !split,
                       "the model was trained on all {} of these images, so none is a test image: "
                       "use `split = all`",
                       count);
  if (unseen == 0) return whole;
  job.notice(option_message(
      "the model was trained on {} of the {} {}images, so the other {} are scored; `split = all` "
      "scores every image",
      count - unseen, count, data.has_own_test ? "test " : "", unseen));
  return named_part("test", select_where(whole.images, flags, false));
}

}  // namespace

ScoredImages choose_scored_images(const Data& data, const EvalRequest& request,
                                  TrainingRecord record, const Job& job) {
  DDPM_REQUIRE_OPTIONS(request.count.value_or(1) >= 1 && request.batch.value_or(1) >= 1,
                       "`count` and `batch` must be at least 1");
  recognise_by_fingerprint(record, data, job);
  ScoredImages scored = choose_by_training(request.split, record, data, job);
  DDPM_REQUIRE(scored.images.count() > 0, "the part \"{}\" of the data has no images",
               scored.part.split);
  scored.images = pick_images(scored.images, request.count.value_or(INT32_MAX), request.pick,
                              request.seed, job);
  const int64_t trained_on = std::ranges::count(were_trained_on(record, scored.images, job), true);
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

Dataset labelled_for(Dataset images, const ModelSpec& spec, const Job& job) {
  if (!spec.takes_labels()) return images;
  if (std::optional<Dataset> labelled = with_model_labels(images, spec, job)) return *labelled;
  DDPM_REQUIRE(spec.knows_no_label,
               "this model needs labels, and the data does not have its classes");
  job.notice("the data does not have the model's classes, so it is scored without labels");
  images.labels.assign(images.count(), spec.no_label());
  return images;
}

}  // namespace ddpm
