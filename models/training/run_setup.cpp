#include "models/training/run_setup.h"

#include <algorithm>

#include "engine/io/text.h"
#include "engine/io/toml.h"
#include "kernels/core/option_name.h"
#include "models/architectures.h"
#include "models/data/data_source.h"
#include "models/data/held_out.h"
#include "models/training/recipes.h"
#include "models/training/run_folder.h"
#include "models/training/run_plan.h"
#include "models/training/step.h"
#include "models/training/stored_run.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

// Besides what the table's conditions drop, a value also replaces a choice that rules it out.
Settings over_file(const Settings& given, Settings file) {
  const auto is = [](const Settings& settings, const char* key, const Json& value) {
    return settings.value(key, Json()) == value;
  };
  if ((given.contains("beta-start") || given.contains("beta-end")) &&
      is(file, "schedule", "cosine"))
    file.erase("schedule");
  if (given.contains("label-dropout") && is(file, "conditional", false)) file.erase("conditional");
  if (is(given, "predict", "eps")) file.erase("zero-snr");
  if (given.contains("model")) {
    for (const char* key : {"every-row-a-class", "weights", "muon-except"}) file.erase(key);
  }
  // The hybrid loss and the learned variance need each other, but for the bound, which suits any.
  const auto clash = [&](const Settings& with_loss, const Settings& with_variance) {
    return with_loss.contains("loss") && with_variance.contains("variance") &&
           !is(with_loss, "loss", "vlb") &&
           is(with_loss, "loss", "hybrid") != is(with_variance, "variance", "learned");
  };
  if (clash(given, file)) file.erase("variance");
  if (clash(file, given)) file.erase("loss");
  return overlay(given, file);
}

std::string size_text(ImageShape shape) { return fmt::format("{}x{}", shape.height, shape.width); }

// Writes paths and sizes in one way, so that two commands can be compared.
Settings normalised(Settings settings) {
  check_values(settings);
  for (const std::string key : {"data", "condition", "model", "autoencoder", "features"}) {
    if (!settings.contains(key)) continue;
    const Path path = path_from_toml(settings[key]);
    DDPM_REQUIRE(!path.empty(), "a path cannot be empty");
    if (key == "data" || key == "condition" ||
        (fs::exists(path) && !(key == "model" && find_preset(path))))
      settings[key] = fs::weakly_canonical(fs::absolute(path)).string();
  }
  if (settings.contains("size")) settings["size"] = size_text(parse_size(settings["size"]));
  return settings;
}

Settings given_settings(const RunRequest& request, const Job& job) {
  if (!request.config) return request.settings;
  const Settings file = read_settings(*request.config);
  const std::string recipe = file.value("recipe", "");
  if (file.contains("origin") && request.settings.value("recipe", recipe) != recipe) {
    job.notice(
        option_message("`recipe` sets only defaults, and {} spells out all those of the {} recipe: "
                       "remove the keys "
                       "that should change",
                       *request.config, recipe));
  }
  return over_file(request.settings, file);
}

// Of a run with no checkpoint.
Settings starting_settings(Settings given, bool has_config, const RunPaths& paths, const Job& job) {
  given.erase("origin");  // a config file may have brought another run's
  if (!given.value("resume", false)) return given;
  if (fs::exists(paths.options())) {
    if (paths.holds_run()) {
      given = normalised(restarted_settings(given, paths));
    } else if (!has_config) {
      given = normalised(over_file(given, read_settings(paths.options())));
    }
  }
  DDPM_REQUIRE(given.contains("data"), "{} contains no run to resume", paths.root.string());
  job.notice(
      fmt::format("{} contains no checkpoint yet: starting from step 0", paths.root.string()));
  return given;
}

// Unless a recipe is named, fine-tuning goes on with the model's own, and with its optimiser.
void take_trained_model(Settings& given, ModelSource& source) {
  source.trained->weight_files();  // which the record must be about
  const auto& record = source.spec.training = source.trained->spec().training;
  if (given.contains("recipe") || !record || record->recipe.empty()) return;
  given["recipe"] = record->recipe;
  given.emplace("optimizer", record->optimizer);
}

void tell_defaults(const Settings& given, const Settings& resolved, const Job& job) {
  std::string taken;
  for (const char* key : {"steps", "batch", "lr", "warmup", "flip"}) {
    if (!given.contains(key))
      taken +=
          fmt::format(" {}", option_name(find_train_option(key)->name, toml_value(resolved[key])));
  }
  job.notice(fmt::format("fine-tuning {}{}{}", given.value("model", ""),
                         taken.empty() ? "" : ", with the defaults", taken));
}

// Finds the model, and fills in every default that needs no data.
ModelSource resolve_model(Settings& settings, const Job& job) {
  DDPM_REQUIRE_OPTIONS(settings.contains("data"), "`data` is required");
  const bool is_named = !settings.emplace("model", usual_preset()).second;
  ModelSource source = find_model(settings["model"], is_named ? job : Job(),
                                  kWeights.parse(settings.value("weights", "ema"), "weights"));
  DDPM_REQUIRE_OPTIONS(!settings.contains("weights") || source.trained,
                       "`weights` needs a `model` that has been trained");
  if (source.trained) take_trained_model(settings, source);
  if (settings.contains("autoencoder")) add_autoencoder(source, settings["autoencoder"], job);
  const Settings given = std::exchange(settings, with_recipe(settings, source));
  if (source.trained) tell_defaults(given, settings, job);

  ModelSpec& spec = source.spec;
  resolve_diffusion(settings, spec.scheduler);
  spec.network.dropout = *settings.emplace("dropout", spec.network.dropout).first;
  if (!spec.takes_labels()) settings.emplace("conditional", false);  // or else the data says
  if (settings.contains("label-dropout")) settings.emplace("conditional", true);
  settings.emplace("data-rules", newest_data_rules);
  if (settings.contains("size")) spec.network_shape(parse_size(settings["size"]));

  const int64_t steps = settings["steps"],
                interval = std::max(steps / 200, TrainerOptions().save_every);
  settings.emplace("save-every", interval);
  settings.emplace("eval-every", interval);
  settings.emplace("preview-every", std::clamp<int64_t>(steps / 5 / 50 * 50, 50, interval));
  return source;
}

// The precision is stored if it is not the device's own, which a resumed run would otherwise take.
void open_device_for(Settings& settings, const RunRequest& request, bool is_new, const Job& job) {
  start_device(
      {setting<std::string>(settings, "device"), setting<std::string>(settings, "precision"),
       setting<int64_t>(settings, "threads"), request.variants},
      job, is_new);
  const Device& device = *current_device();
  if (device.precision == Precision::fp16 ||
      (device.precision == Precision::bf16 && !device.is_cuda()))
    settings["precision"] = kPrecisions.of(device.precision);
}

DataSource data_source(const Settings& settings, const RunPaths& paths) {
  const auto text = [&](const char* key) { return setting<std::string>(settings, key); };
  return {.path = text("data"),
          .size = text("size"),
          .layout = text("data-layout"),
          .range = text("data-range"),
          .label_column = text("label-column"),
          .channels = setting<int>(settings, "channels"),
          .rules = setting<int>(settings, "data-rules"),
          .leave_out = paths.root,
          .condition =
              ConditionSource{text("condition"), text("condition-layout"), text("condition-range"),
                              setting<int>(settings, "condition-channels")},
          .columns = setting<std::vector<std::string>>(settings, "condition-columns")};
}

// It is read as the data of the model that is fine-tuned was, and the settings then say so.
Data data_of_new_run(Settings& settings, ModelSource& source, const RunPaths& paths,
                     const Job& job) {
  std::optional<TrainingRecord>& record = source.spec.training;
  ImageShape wanted = source.spec.picture_shape();
  if (source.preset) wanted = {0, 0, source.spec.autoencoder ? wanted.channels : 0};
  Data data = read_data(source.spec.with_own_conditions(data_source(settings, paths)), job, wanted,
                        record.value_or(TrainingRecord()));
  const DataRequest& request = *data.all.request;
  if (request.range != "auto") settings["data-range"] = request.range;
  if (request.layout != "auto") settings["data-layout"] = request.layout;
  if (!request.label_column.empty()) settings["label-column"] = request.label_column;
  settings["size"] = size_text(data.all.shape);
  settings["channels"] = data.all.shape.channels;
  if (!request.columns.empty()) settings.emplace("condition-columns", request.columns);
  if (const auto& condition = data.all.condition) {
    settings["condition-range"] = condition->request->range;
    settings["condition-layout"] = condition->request->layout;
    settings["condition-channels"] = condition->shape.channels;
  }
  if (record) {
    recognise_by_fingerprint(*record, data, job);
    choose_held_out_anew(*record, data, job);
  }
  return data;
}

// A column of measurements or captions gives nearly as many classes as images.
void refuse_single_image_classes(const Dataset& images) {
  constexpr int64_t kFewClasses = 20;
  std::vector<int64_t> counts(images.class_names.size());
  for (const int32_t label : images.labels) ++counts[label];
  const int64_t alone = std::ranges::count(counts, 1);
  DDPM_REQUIRE_OPTIONS(
      alone <= kFewClasses || 2 * alone <= images.count(),
      "{} of the {} images are alone in their class, so labels such as \"{}\" look like "
      "measurements or captions. Group them into classes, name another `label_column`, or "
      "pass `conditional = false`; `single_image_classes` accepts them as they are",
      alone, images.count(),
      excerpt(images.class_names[std::ranges::find(counts, 1) - counts.begin()]));
}

Model model_of_new_run(Settings& settings, ModelSource& source, const Dataset& images,
                       const Job& job) {
  const size_t classes = images.class_names.size();
  source.spec.settle_last_row(setting<bool>(settings, "every-row-a-class"), classes, job.notice);
  settings.emplace("conditional", !images.labels.empty() || !images.why_no_labels.empty());
  const TrainerOptions o = trainer_options(settings);
  if (o.conditional && !settings.value("single-image-classes", false))
    refuse_single_image_classes(images);
  if (!o.conditional && classes > 1) {
    job.notice(option_message("the data's {} classes are not used; `conditional` trains on them",
                              classes));
  }
  settings["origin"] =
      fmt::format("data {}, lr {}, warmup {}, ema {}, grad-clip {}", images.fingerprint(),
                  o.learning_rate, o.warmup, o.ema_decay, o.max_norm);
  return starting_model(source, images, o.conditional, o.seed, job);
}

}  // namespace

RunSetup set_up_run(const RunRequest& request, const Job& job) {
  Settings given = given_settings(request, job);
  const bool drops_condition = given.value("condition", "") == "none";
  if (drops_condition) given.erase("condition");
  const Path folder = given.value("out", "");
  DDPM_REQUIRE_OPTIONS(!folder.empty(), "`folder` is required");
  const bool resume = given.value("resume", false);
  std::vector<Path> inputs;
  if (request.config) inputs.emplace_back(*request.config);
  for (const char* key : {"data", "condition", "model", "autoencoder", "features"}) {
    if (given.contains(key)) inputs.emplace_back(given.value(key, ""));
  }
  const OpenRun run(folder, resume, inputs, job.group);

  Settings settings;
  ModelSource source;
  if (run.checkpoint) {
    settings = resumed_settings(normalised(given), *run.checkpoint, run.paths);
    source.spec = read_model_spec(*run.checkpoint, Job());
  } else {
    settings = starting_settings(normalised(given), request.config.has_value(), run.paths, job);
    source = resolve_model(settings, job);
    DDPM_REQUIRE_OPTIONS(
        source.spec.conditions.image_channels == 0 || settings.contains("condition") ||
            drops_condition,
        "this model takes a `condition`: give one, or drop it with `condition = none`");
  }
  TrainerOptions options = trainer_options(settings);
  const Diffusion& diffusion = source.spec.scheduler.diffusion;
  check_loss(diffusion, loss_for(options, diffusion), options.objective);
  check_batch_split(options, job.group.size());

  open_device_for(settings, request, !run.paths.holds_run(), job);
  Data data = run.checkpoint ? read_data(data_source(settings, run.paths), job)
                             : data_of_new_run(settings, source, run.paths, job);
  if (run.checkpoint && source.spec.training) split_as_before(*source.spec.training, data, job);
  const Model model =
      run.checkpoint ? Model(source.spec) : model_of_new_run(settings, source, data.train, job);
  for (const std::string key : {"data", "condition"}) {
    if (settings.contains(key))
      settings[key + "-from-run"] = fs::relative(settings.value(key, ""), folder).string();
  }
  data = model.spec().in_model_units(data);

  options = trainer_options(settings);
  options.folder = folder;
  options.resume = resume;
  options.inputs = inputs;
  options.notes = settings_toml(settings);
  check_variants_of_run(model, data, options, job);
  return {model, data, options};
}

}  // namespace ddpm
