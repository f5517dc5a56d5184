#include "models/architectures.h"

#include <algorithm>

#include "engine/io/hub/settings.h"
#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/dit/architecture.h"
#include "models/model.h"
#include "models/unet/architecture.h"

namespace ddpm {
namespace {

std::deque<Architecture>& registry() {
  static std::deque<Architecture> all = {
      unet_architecture(),
      dit_architecture(),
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
  std::string name = ConfigReader(json, source).text("_class_name", registry()[0].name);
  // diffusers once had one class for all of its transformers.
  if (name == "Transformer2DModel" && json.value("norm_type", Json()) == "ada_norm_zero")
    name = "DiTTransformer2DModel";
  if (const auto& complete = architecture_of({name}).complete_config) {
    whole = parse_json(complete(to_text(json), source, on_notice), source);
    if (json.contains("sample_size")) whole["sample_size"] = json["sample_size"];
  }
  whole["_class_name"] = name;
  return network_config_from(whole, source);
}

void check_image_size(const NetworkConfig& config, ImageShape shape, int downscale) {
  const Architecture& architecture = architecture_of(config);
  const int multiple = architecture.side_multiple ? architecture.side_multiple(config) : 1;
  DDPM_REQUIRE_OPTIONS(!architecture.needs_square_images || shape.height == shape.width,
                       "this network takes only square images, not {}x{}: use `size = {}`",
                       shape.height, shape.width,
                       round_up(std::min(shape.height, shape.width), multiple * downscale));
  check_image_sides(multiple * downscale, shape.height, shape.width);
}

bool is_label_table(const NetworkConfig& config, const std::string& parameter) {
  const std::string& ending = architecture_of(config).label_table;
  return !ending.empty() && parameter.ends_with(ending);
}

std::vector<std::string> layers_left_to_adam(const NetworkConfig& config,
                                             const Parameters& parameters) {
  std::vector<std::string> starts = architecture_of(config).outer_layers;
  for (const Parameters::Entry& entry : parameters.entries()) {
    const auto covers = [&](const std::string& start) { return entry.name.starts_with(start); };
    if (is_label_table(config, entry.name) && std::ranges::none_of(starts, covers))
      starts.push_back(entry.name);
  }
  return starts;
}

}  // namespace ddpm
