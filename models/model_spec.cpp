#include "models/model_spec.h"

#include <algorithm>
#include <charconv>

#include "kernels/core/check.h"
#include "models/unet/config_json.h"

namespace ddpm {

void ModelSpec::take_every_row_as_a_class() {
  is_last_row_a_class = true;
  is_last_row_guessed = knows_no_label = false;
}

int ModelSpec::label_named(const std::string& name) const {
  DDPM_REQUIRE(takes_labels(), "this model was trained without labels, so it cannot draw \"{}\"",
               name);
  const auto named = std::ranges::find(class_names, name);
  if (named != class_names.end()) return static_cast<int>(named - class_names.begin());
  int row = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), row);
  if (error == std::errc() && end == name.data() + name.size() && row >= 0 && row <= no_label())
    return row;
  fail("this model has no label \"{}\": use a number from 0 to {}{:.400}", name, class_count() - 1,
       class_names.empty() ? "" : ", or one of " + to_text(class_names));
}

Json label_notes_json(const ModelSpec& spec) {
  Json notes = {{"version", 1},
                {"class_names", spec.class_names.empty() ? Json() : Json(spec.class_names)},
                {"knows_no_label", spec.knows_no_label}};
  if (spec.is_last_row_a_class) notes["every_row_is_a_class"] = true;
  if (!spec.autoencoder.empty()) notes["autoencoder"] = spec.autoencoder;
  return notes;
}

void read_label_notes(const Json& json, const std::string& source, ModelSpec& spec) {
  ConfigReader in(json, source);
  const int version = in.integer("version", 1, 1, INT32_MAX);
  DDPM_REQUIRE(version == 1, "{} has version {}, from a later release: upgrade ddpm", source,
               version);
  spec.knows_no_label = in.flag("knows_no_label", true);
  for (const Json& name : in.list("class_names", kMostClasses)) {
    spec.class_names.push_back(in.as_text("class_names", name));
  }
  spec.autoencoder = in.text("autoencoder", "");
  if (spec.takes_labels() && in.flag("every_row_is_a_class", false))
    spec.take_every_row_as_a_class();
  DDPM_REQUIRE(spec.class_names.empty() || std::ssize(spec.class_names) == spec.class_count(),
               "{} names {} classes, but the network has {}", source, spec.class_names.size(),
               spec.class_count());
}

Json model_spec_json(const ModelSpec& spec) {
  return {{"unet", unet_config_json(spec.unet)},
          {"scheduler", scheduler_config_json(spec.scheduler)},
          {"labels", label_notes_json(spec)}};
}

ModelSpec read_model_spec(const Json& json, const std::string& source) {
  ModelSpec spec = {read_unet_config(json.at("unet"), source, {}),
                    read_scheduler_config(json.at("scheduler"), source, {})};
  read_label_notes(json.at("labels"), source, spec);
  return spec;
}

}  // namespace ddpm
