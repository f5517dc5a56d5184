#include "models/model_spec.h"

#include <algorithm>
#include <charconv>

#include "kernels/core/check.h"
#include "models/unet/config_json.h"

namespace ddpm {

int ModelSpec::label_named(const std::string& name) const {
  DDPM_REQUIRE(takes_labels(), "this model was trained without labels, so it cannot draw \"{}\"",
               name);
  const auto named = std::ranges::find(class_names, name);
  if (named != class_names.end()) return static_cast<int>(named - class_names.begin());
  int row = -1;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), row);
  if (error == std::errc() && end == name.data() + name.size() && row >= 0 && row <= no_label())
    return row;
  fail("this model has no label \"{}\": use a number from 0 to {}{:.400}", name, no_label() - 1,
       class_names.empty() ? "" : ", or one of " + to_text(class_names));
}

Json label_notes_json(const ModelSpec& spec) {
  return {{"version", 1},
          {"class_names", spec.class_names.empty() ? Json() : Json(spec.class_names)},
          {"knows_no_label", spec.knows_no_label}};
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
  DDPM_REQUIRE(spec.class_names.empty() || std::ssize(spec.class_names) == spec.no_label(),
               "{} names {} classes, but the network has {}", source, spec.class_names.size(),
               spec.no_label());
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
