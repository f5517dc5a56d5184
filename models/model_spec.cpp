#include "models/model_spec.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <numeric>

#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/architectures.h"
#include "models/checkpoint/run_paths.h"
#include "models/migrations.h"
#include "models/network/network_config.h"

namespace ddpm {
namespace {

std::optional<int> whole_number_in(const std::string& name) {
  int value = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), value);
  const bool is_whole = error == std::errc() && end == name.data() + name.size() && value >= 0;
  return is_whole ? std::optional(value) : std::nullopt;
}

// It lies in the run's model/. A run that was killed in its first save has only its name.
std::shared_ptr<const Autoencoder> autoencoder_of_checkpoint(const Path& checkpoint,
                                                             const Json& notes, const Job& job) {
  std::string failure;
  for (const std::string& name :
       {run_around(folder_of(checkpoint)).model().string(), notes.at("name").get<std::string>()}) {
    try {
      auto autoencoder = Autoencoder::open(name, job);
      if (autoencoder->digest() == notes.at("digest")) return autoencoder;
      failure = fmt::format("{} now contains a different one", printable(name));
    } catch (const Error& error) {
      failure = error.what();
    }
  }
  fail("{} needs the autoencoder in its run's model/, or the one that it was trained with: {}",
       shown(checkpoint), failure);
}

void stop_clipping(SamplerOptions& sampling) {
  sampling.clip = Clip::none;
  sampling.threshold_ratio = 0;
}

}  // namespace

void ModelSpec::take_every_row_as_a_class() {
  is_last_row_a_class = true;
  is_last_row_guessed = knows_no_label = false;
}

void ModelSpec::settle_last_row(std::optional<bool> is_a_class, size_t data_classes,
                                const OnNotice& on_notice) {
  if (!is_last_row_guessed) {
    DDPM_REQUIRE_OPTIONS(!is_a_class || *is_a_class == is_last_row_a_class,
                         "`every_row_a_class` does not suit this model: {}",
                         takes_labels() ? "its ddpm.json says otherwise" : "it has no label table");
    return;
  }
  const size_t rows = no_label() + 1;
  if (is_a_class.value_or(data_classes == rows)) {
    take_every_row_as_a_class();
    if (is_a_class) return;
    on_notice(fmt::format(
        "the data has {} classes, so all of the model's label rows are treated as classes", rows));
  } else if (!is_a_class && data_classes != rows - 1) {
    on_notice(
        option_message("the model does not say what its {} label rows are, so the last is treated "
                       "as \"no label\"; "
                       "if it is a class, pass `every_row_a_class`",
                       rows));
  }
  is_last_row_guessed = false;
}

int ModelSpec::label_named(const std::string& name) const {
  DDPM_REQUIRE(takes_labels(),
               "this model was trained without labels, so it cannot generate \"{}\"", name);
  auto named = std::ranges::find(class_names, name);
  if (named == class_names.end()) {
    named = std::ranges::find_if(class_names,
                                 [&](const std::string& own) { return is_same_name(own, name); });
  }
  if (named == class_names.end()) {  // ImageNet's classes have several names, with commas between
    named = std::ranges::find_if(class_names, [&](const std::string& own) {
      return !whole_number_in(name) &&
             fmt::format(", {},", own).find(fmt::format(", {},", name)) != own.npos;
    });
  }
  if (named != class_names.end()) return static_cast<int>(named - class_names.begin());
  if (const std::optional<int> row = whole_number_in(name); row && *row <= no_label()) {
    const auto alike = std::ranges::find(class_names, row, whole_number_in);
    DDPM_REQUIRE(alike == class_names.end() || alike - class_names.begin() == *row,
                 "the label {} may mean the row of that number, or the class \"{}\": give a "
                 "class's name as it is written",
                 name, *alike);
    return *row;
  }
  fail("this model has no label \"{}\": use a number from 0 to {}{:.400}", name, class_count() - 1,
       class_names.empty() ? "" : ", or one of " + to_text(class_names));
}

std::vector<int> ModelSpec::rows_of_classes(const std::vector<std::string>& names) const {
  std::vector<int> rows(names.size(), kUnknownClass);
  if (!takes_labels()) return rows;
  // With no names to go by, as many classes as rows take them in order: numbers by their value.
  if (class_names.empty() && class_count() == std::ssize(names)) {
    std::vector<int> order(names.size());
    std::iota(order.begin(), order.end(), 0);
    if (std::ranges::all_of(names,
                            [](const auto& name) { return whole_number_in(name).has_value(); })) {
      std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
        return whole_number_in(names[a]) < whole_number_in(names[b]);
      });
    }
    for (int row = 0; row < class_count(); ++row) rows[order[row]] = row;
    return rows;
  }
  std::map<std::string, int> known;
  for (int row = 0; row < class_count(); ++row)
    known[class_names.empty() ? std::to_string(row) : class_names[row]] = row;
  for (int row = 0; row < std::ssize(class_names); ++row)
    known.emplace(normal_name(class_names[row]), row);
  // Data rules before 3 read the label 01 as 1.
  const bool has_plain_numbers = !training || training->reading.rules < 3;
  for (size_t i = 0; i < names.size(); ++i) {
    auto found = known.find(known.contains(names[i]) ? names[i] : normal_name(names[i]));
    if (const auto number = whole_number_in(names[i]);
        found == known.end() && number && has_plain_numbers)
      found = known.find(std::to_string(*number));
    if (found != known.end()) rows[i] = found->second;
  }
  return rows;
}

ImageShape ModelSpec::noised_shape() const {
  return {network.image.height, network.image.width,
          network.image.channels - conditions.channels()};
}

ImageShape ModelSpec::picture_shape() const {
  return autoencoder ? autoencoder->config().picture_shape(noised_shape()) : noised_shape();
}

int ModelSpec::condition_picture_channels() const {
  return autoencoder && conditions.image_channels > 0 ? picture_shape().channels
                                                      : conditions.image_channels;
}

ImageShape ModelSpec::network_shape(ImageShape picture) const {
  check_image_size(network, picture, autoencoder ? autoencoder->config().downscale() : 1);
  return autoencoder ? autoencoder->config().latent_shape(picture) : picture;
}

void ModelSpec::use_autoencoder(std::shared_ptr<const Autoencoder> coder) {
  autoencoder = std::move(coder);
  absent_autoencoder.clear();
  stop_clipping(scheduler.sampling);
}

void ModelSpec::check_channels(const std::string& source) const {
  if (network.architecture == kBareDenoiser && network.image.channels == 0) return;
  const int channels = noised_shape().channels, outputs = network.output_channels;
  const bool is_learned = scheduler.diffusion.variance == Variance::learned;
  DDPM_REQUIRE(outputs == 2 * channels || (!is_learned && outputs == channels),
               "{} asks for {}, but the network's out_channels is not {}its in_channels{}", source,
               is_learned ? "a learned variance" : "a denoiser", is_learned ? "twice " : "",
               conditions.channels() > 0 ? ", less those of its conditions" : "");
  const auto suit = [](const Units& some, int count) {
    return some.empty() || std::ssize(some) == count;
  };
  DDPM_REQUIRE(suit(units, picture_shape().channels) &&
                   suit(conditions.image_units, condition_picture_channels()),
               "{} does not give one unit for each channel", source);
}

void ModelSpec::fit_to_images(ImageShape shape) {
  const ImageShape picture = picture_shape();
  DDPM_REQUIRE_OPTIONS(
      !autoencoder || shape.channels == picture.channels,
      "the autoencoder takes pictures of {0} channels, not {1}: use `channels = {0}`",
      picture.channels, shape.channels);
  const int downscale = autoencoder ? autoencoder->config().downscale() : 1;
  network.image = autoencoder ? autoencoder->config().latent_shape(shape) : shape;
  network.output_channels =
      network.image.channels * (scheduler.diffusion.variance == Variance::learned ? 2 : 1);
  network.image.channels += conditions.channels();
  check_image_size(network, shape, downscale);
  if (is_unbounded()) stop_clipping(scheduler.sampling);  // it may have been chosen anew
}

void ModelSpec::fit_to_classes(const std::vector<std::string>& names) {
  DDPM_REQUIRE(names.size() < kMostClasses, "the data has {} classes; the limit is {}",
               names.size(), kMostClasses - 1);
  network.label_rows = names.empty() ? std::nullopt : std::optional<int>(names.size() + 1);
  class_names = names;
  is_last_row_a_class = is_last_row_guessed = false;
  knows_no_label = true;
}

void ModelSpec::check_kind_of_data(const Dataset& images) const {
  DDPM_REQUIRE_OPTIONS(absent_autoencoder.empty() || images.type == DType::f32,
                       "this model works on the latents of its autoencoder, {}, and this data is "
                       "pictures: encode them, and give the latents as a float .npy",
                       absent_autoencoder);
  if (!autoencoder || !images.request || images.type != DType::f32) return;
  DataRequest as_stored = *images.request;
  as_stored.height = as_stored.width = as_stored.channels = 0;
  const auto found = peek_at_data(as_stored);
  DDPM_REQUIRE(!found || found->first != noised_shape() || found->first == images.shape,
               "{} has the shape of this model's latents, but the model encodes its data itself: "
               "give it the pictures",
               shown(as_stored.path));
}

Json model_notes_json(const ModelSpec& spec) {
  Json notes = {{"version", 1},
                {"class_names", spec.class_names.empty() ? Json() : Json(spec.class_names)},
                {"knows_no_label", spec.knows_no_label}};
  if (spec.is_last_row_a_class) notes["every_row_is_a_class"] = true;
  if (!spec.absent_autoencoder.empty()) notes["autoencoder"] = spec.absent_autoencoder;
  if (!spec.units.empty()) notes["units"] = units_json(spec.units);
  if (spec.conditions.channels() > 0) notes["conditions"] = conditions_json(spec.conditions);
  if (spec.training) notes["training"] = training_record_json(*spec.training);
  return notes;
}

void read_model_notes(const Json& json, const std::string& source, ModelSpec& spec) {
  ConfigReader in(json, source);
  const int version = in.integer("version", 1, 1, INT32_MAX);
  DDPM_REQUIRE(version == 1, "{} has version {}, from a later release: upgrade ddpm", source,
               version);
  spec.knows_no_label = in.flag("knows_no_label", true);
  for (const Json& name : in.list("class_names", kMostClasses)) {
    spec.class_names.push_back(in.as_text("class_names", name));
  }
  spec.absent_autoencoder = in.text("autoencoder", "");
  spec.units = read_units(in, "units", source);
  if (!spec.units.empty()) stop_clipping(spec.scheduler.sampling);
  if (const Json* conditions = in.find("conditions"))
    spec.conditions = read_conditions(*conditions, source);
  if (spec.takes_labels() && in.flag("every_row_is_a_class", false))
    spec.take_every_row_as_a_class();
  DDPM_REQUIRE(spec.class_names.empty() || std::ssize(spec.class_names) == spec.class_count(),
               "{} names {} classes, but the network has {}", source, spec.class_names.size(),
               spec.class_count());
}

Json model_spec_json(const ModelSpec& spec) {
  Json json = {{"network", network_config_json(spec.network)},
               {"scheduler", scheduler_config_json(spec.scheduler)},
               {"labels", model_notes_json(spec)}};
  if (const auto& coder = spec.autoencoder)
    json["autoencoder"] = {{"name", coder->name()}, {"digest", coder->digest()}};
  return json;
}

ModelSpec read_model_spec(const CheckpointFile& checkpoint, const Job& job) {
  const Json json = migrated_model_notes(checkpoint.notes().model);
  const std::string& source = checkpoint.source();
  try {
    ModelSpec spec = {read_network_config(json.at("network"), source, {}),
                      read_scheduler_config(json.at("scheduler"), source, {})};
    const Json& notes = json.at("labels");
    read_model_notes(notes, source, spec);
    if (notes.contains("training")) {
      spec.training = read_training_record(
          notes["training"], source, [&]() -> auto& { return checkpoint.tensors(); }, job.notice);
    }
    if (json.contains("autoencoder"))
      spec.use_autoencoder(autoencoder_of_checkpoint(source, json["autoencoder"], job));
    return spec;
  } catch (const Json::exception& error) {
    fail("{} is not a whole checkpoint: {}", source, error.what());
  }
}

}  // namespace ddpm
