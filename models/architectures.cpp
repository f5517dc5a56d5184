#include "models/architectures.h"

#include <algorithm>

#include "engine/io/hub/settings.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "models/model.h"
#include "models/unet/architecture.h"

namespace ddpm {
namespace {

std::deque<Architecture>& registry() {
  static std::deque<Architecture> all = {
      unet_architecture(),
  };
  return all;
}

}  // namespace

const std::deque<Architecture>& architectures() { return registry(); }

void register_architecture(Architecture architecture) {
  const std::string& name = architecture.name;
  DDPM_REQUIRE(!name.empty() && architecture.build, "an architecture needs a name and a build");
  DDPM_REQUIRE(name != kBareDenoiser && !architecture_of({name}).build,
               "there is already an architecture named {}", name);
  const Path component = architecture.component;
  DDPM_REQUIRE(
      component == component.filename() && stays_inside(component) && component != "scheduler",
      "{} cannot be kept in a folder named {}", name, shown(component));
  for (Preset& preset : architecture.presets) {
    DDPM_REQUIRE(!find_preset(preset.name), "there is already a preset named {}", preset.name);
    preset.network.architecture = name;
  }
  registry().push_back(std::move(architecture));
}

const Architecture& architecture_of(const NetworkConfig& config) {
  static const Architecture unknown = {};
  const auto found = std::ranges::find(registry(), config.architecture, &Architecture::name);
  return found == registry().end() ? unknown : *found;
}

void require_architecture(const NetworkConfig& config, const std::string& source) {
  if (architecture_of(config).build) return;
  DDPM_REQUIRE(config.architecture != kBareDenoiser,
               "{}: this network has no architecture, so only the program that made it can run it",
               source);
  std::string known;
  for (const Architecture& one : registry()) known += (known.empty() ? "" : ", ") + one.name;
  fail("{}: its _class_name is \"{}\", and this program has only {}", source,
       excerpt(config.architecture), known);
}

const Preset* find_preset(const std::string& name) {
  for (const Architecture& architecture : registry()) {
    const auto found = std::ranges::find(architecture.presets, name, &Preset::name);
    if (found != architecture.presets.end()) return &*found;
  }
  return nullptr;
}

std::string preset_names() {
  std::string names;
  for (const Architecture& architecture : registry()) {
    for (const Preset& preset : architecture.presets)
      names += (names.empty() ? "" : "|") + preset.name;
  }
  return names;
}

NetworkConfig read_network_config(const Json& json, const std::string& source,
                                  const OnNotice& on_notice) {
  Json whole = json;
  const std::string name = ConfigReader(json, source).text("_class_name", registry()[0].name);
  if (const auto& complete = architecture_of({name}).complete_config) {
    whole = parse_json(complete(to_text(json), source, on_notice), source);
    if (json.contains("sample_size")) whole["sample_size"] = json["sample_size"];
  }
  whole["_class_name"] = name;
  return network_config_from(whole, source);
}

void check_image_size(const NetworkConfig& config, ImageShape shape) {
  if (const auto& multiple = architecture_of(config).side_multiple)
    check_image_sides(multiple(config), shape.height, shape.width);
}

}  // namespace ddpm
