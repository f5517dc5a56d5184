#include "models/training/run_contents.h"

#include "kernels/core/option_name.h"
#include "models/architectures.h"
#include "models/data/held_out.h"
#include "models/data/subsets.h"
#include "models/migrations.h"
#include "models/model_internals.h"
#include "models/training/stored_run.h"

namespace ddpm {
namespace {

void check_images(const char* split, const Dataset& images, const Dataset& train,
                  bool conditional) {
  DDPM_REQUIRE(images.count() > 0, "train: data.{} has no images", split);
  DDPM_REQUIRE(images.shape == train.shape,
               "train: the images of data.{} are not shaped as those of data.train", split);
  if (!conditional) return;
  DDPM_REQUIRE(std::ssize(images.labels) == images.count(),
               "train: a model with labels needs one for each image, but data.{} has {} "
               "images and {} labels",
               split, images.count(), images.labels.size());
  for (const int32_t label : images.labels) {
    DDPM_REQUIRE(label >= 0 && label < std::ssize(train.class_names),
                 "train: data.{} has the label {}, but there are {} class_names", split, label,
                 train.class_names.size());
  }
}

void check_same_run(const OpenRun& run, const ModelSpec& before, const ModelSpec& now,
                    const Dataset& images, int64_t steps) {
  const std::string name = shown(run.paths.root);
  DDPM_REQUIRE_OPTIONS(steps >= run.checkpoint->step(),
                       "this run has already taken {} steps, so `steps`, the total, cannot be {}",
                       run.checkpoint->step(), steps);
  const DataIdentity& data = run.checkpoint->notes().data;
  DDPM_REQUIRE_OPTIONS(
      images.fingerprint() == data.fingerprint,
      "this is not the data that {0} was trained on: {1}. To train on other data, fine-tune it "
      "with "
      "`model = {0}` and another `folder`",
      name,
      images.count() != data.count
          ? fmt::format("it has {} training images, not {}", images.count(), data.count)
          : "its pixels, labels, conditions or order differ");
  DDPM_REQUIRE(scheduler_config_json({before.scheduler.diffusion}) ==
                   scheduler_config_json({now.scheduler.diffusion}),
               "{} was trained for another diffusion, and resuming cannot change that", name);
  DDPM_REQUIRE(before.network.architecture == kBareDenoiser ||
                   now.network.architecture == kBareDenoiser ||
                   network_config_json(before.network) == network_config_json(now.network),
               "{} trains another network, and resuming cannot change that", name);
  const auto digest = [](const ModelSpec& spec) {
    return spec.autoencoder ? spec.autoencoder->digest() : "";
  };
  DDPM_REQUIRE(digest(before) == digest(now),
               "{} has another autoencoder, and resuming cannot change that", name);
}

void record_run(ModelSpec& spec, const Data& data, const Settings& settings, const Job& job) {
  TrainingRecord& record = spec.training ? *spec.training : spec.training.emplace();
  record_training(record, data, job);
  record.recipe = settings.value("recipe", "");
  record.optimizer = settings["optimizer"];
  record.class_counts =
      spec.takes_labels() ? label_counts(data.train, spec.class_count()) : std::vector<int64_t>();
}

void leave_out_trained_test_images(RunContents& contents, const Job& job) {
  const TrainingRecord& record = contents.spec.training.value();
  std::optional<Dataset>& test = contents.data.test;
  contents.is_test_held_out = knows_every_image(record);
  if (!test) return;
  const Dataset untrained = untrained_test_images(record, contents.data, job);
  // A caller who has made the images, and tests only on training images, means to.
  if (untrained.count() == 0 && !test->request) {
    contents.is_test_held_out = false;
    return;
  }
  if (untrained.count() < test->count()) {
    job.notice(
        fmt::format("{} of the {} test images are also training images, so they are not scored",
                    test->count() - untrained.count(), test->count()));
  }
  test = untrained.count() > 0 ? std::optional(untrained) : std::nullopt;
}

}  // namespace

void check_training_data(const Data& data, bool takes_labels) {
  check_images("train", data.train, data.train, takes_labels);
  if (data.test) check_images("test", *data.test, data.train, takes_labels);
}

RunContents contents_of_run(const Model& model, const Data& data, const TrainerOptions& options,
                            const OpenRun& run, const Job& job) {
  RunContents contents = {parse_settings(options.notes, "the run's notes"), std::nullopt,
                          ModelInternals::current_spec(model), data};
  Settings& settings = contents.settings;
  settings.update(settings_of(options));
  ModelSpec& spec = contents.spec;
  const std::vector<std::string>& names = data.train.class_names;
  const bool has_same_classes = spec.no_label() == std::ssize(names) &&
                                (spec.class_names.empty() || spec.class_names == names);
  DDPM_REQUIRE(!spec.takes_labels() || has_same_classes || run.checkpoint,
               "the model's classes are not the data's: make it with Model::for_data");
  spec.fit_to_classes(spec.takes_labels() ? names : std::vector<std::string>());
  spec.knows_no_label = !spec.takes_labels() || options.label_dropout > 0;
  spec.conditions.can_be_dropped = options.condition_dropout != 0;
  spec.fit_to_images(data.train.shape);

  if (run.checkpoint) {
    Settings stored = stored_settings(*run.checkpoint, run.paths);
    check_resume(settings, stored);
    const ModelSpec before = read_model_spec(*run.checkpoint, job);
    check_same_run(run, before, spec, data.train, options.steps);
    spec.training = before.training;
    if (before.network.architecture != kBareDenoiser) spec = before;
    if (!spec.training) {
      spec.training = record_from_options(stored);
      record_run(spec, data, stored, job);
    }
    for (const TrainOption& option : train_options()) {  // those of the program that started it
      if (!option.read && stored.contains(option.key))
        settings.emplace(option.key, stored[option.key]);
    }
    stored["steps"] = options.steps;
    contents.sound_settings = stored;
  } else {
    record_run(spec, data, settings, job);
  }
  leave_out_trained_test_images(contents, job);
  if (!run.checkpoint && !contents.data.test && data.train.request) {
    job.notice(fmt::format("nothing is held out{}, so there is no held-out loss",
                           data.all.count() < 100 ? " of a data set of under 100 images" : ""));
  }
  return contents;
}

}  // namespace ddpm
