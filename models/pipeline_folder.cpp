#include "models/pipeline_folder.h"

#include <map>
#include <set>

#include "kernels/core/check.h"
#include "models/unet/config_json.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeightsStem = "diffusion_pytorch_model";

// Each component lies in its subfolder if there is one, and otherwise in the root.
Path component_folder(const Path& given, const char* component) {
  DDPM_REQUIRE(fs::is_directory(given), "{} is not a model folder: {}", given.string(),
               fs::exists(given) ? "it is a file" : "it does not exist");
  const Path root = fs::is_directory(given / "model") ? given / "model" : given;
  return fs::is_directory(root / component) ? root / component : root;
}

// The shards that an index lists.
std::vector<Path> shards_of(const Path& index_path) {
  const Json index = read_json(index_path);
  ConfigReader in(index, index_path.string());
  const Json* map = in.find("weight_map");
  DDPM_REQUIRE(map && map->is_object(), "{} has no weight_map", index_path.string());
  std::set<Path> shards;
  for (const Json& entry : *map) {
    const Path name = in.as_text("weight_map", entry);
    if (name != name.filename()) in.refuse("weight_map", entry, "a file in the same folder");
    shards.insert(index_path.parent_path() / name);
  }
  return {shards.begin(), shards.end()};
}

// The full-precision weights if they are there, or else a variant.
std::vector<Path> weight_files(const Path& folder) {
  for (const char* variant : {"", ".fp32", ".fp16", ".bf16"}) {
    const Path whole = folder / fmt::format("{}{}.safetensors", kWeightsStem, variant);
    if (fs::exists(whole)) return {whole};
    for (const std::string& index :
         {fmt::format("{}.safetensors.index{}.json", kWeightsStem, variant),
          fmt::format("{}.safetensors{}.index.json", kWeightsStem, variant)}) {
      if (fs::exists(folder / index)) return shards_of(folder / index);
    }
  }
  for (const char* ending : {".bin", ".fp16.bin", ".bin.index.json"}) {
    const Path pickle = folder / (std::string(kWeightsStem) + ending);
    DDPM_REQUIRE(
        !fs::exists(pickle),
        "{} is a PyTorch pickle, which can run code and is not read here. Convert it with: "
        "python3 -c \"import diffusers; diffusers.DDPMPipeline.from_pretrained('MODEL')"
        ".save_pretrained('CONVERTED')\"",
        pickle.string());
  }
  fail("{} holds no {}.safetensors", folder.string(), kWeightsStem);
}

std::string current_tensor_name(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {".query.", ".to_q."},
      {".key.", ".to_k."},
      {".value.", ".to_v."},
      {".proj_attn.", ".to_out.0."}};
  for (const auto& [before, now] : kRenamed) {
    if (const size_t at = name.find(before); at != std::string::npos)
      name.replace(at, before.size(), now);
  }
  return name;
}

void write_config(const Path& path, Json json) {
  json["_diffusers_version"] = "0.35.2";  // the oldest that these keys were checked against
  write_atomically(path, to_text(json, 2) + "\n");
}

}  // namespace

ModelSpec read_pipeline_spec(const Path& folder, const OnNotice& on_notice) {
  const Path unet = component_folder(folder, "unet") / "config.json";
  const Path scheduler = component_folder(folder, "scheduler") / "scheduler_config.json";
  const Path root = component_folder(folder, ".");
  DDPM_REQUIRE(fs::exists(unet) || !fs::exists(root / "model.safetensors"),
               "{} holds a network that is not a U-Net: only the program that made it can run it",
               folder.string());
  DDPM_REQUIRE(fs::exists(unet), "{} holds no model: there is no config.json in it or in unet/",
               folder.string());
  DDPM_REQUIRE(
      fs::exists(scheduler),
      "{} holds no scheduler_config.json, so its noise schedule is unknown: name the whole "
      "pipeline folder, or add one that holds {{}} for the usual schedule",
      folder.string());
  ModelSpec spec = {read_unet_config(read_json(unet), unet.string(), on_notice),
                    read_scheduler_config(read_json(scheduler), scheduler.string(), on_notice)};
  if (const Path notes = root / "ddpm.json"; fs::exists(notes)) {
    read_label_notes(read_json(notes), notes.string(), spec);
  }
  DDPM_REQUIRE(spec.scheduler.diffusion.variance != Variance::learned ||
                   spec.unet.out_channels == 2 * spec.unet.in_channels,
               "{} asks for a learned variance, but the network's out_channels is not twice its "
               "in_channels",
               scheduler.string());
  return spec;
}

void assign_pipeline_weights(const Path& folder, Parameters& parameters) {
  const Layout& layout = parameters.entries();
  struct Found {
    size_t file;
    std::string name;
  };
  const std::vector<Path> paths = weight_files(component_folder(folder, "unet"));
  std::vector<SafetensorsFile> files;
  std::map<std::string, const Parameters::Entry*> wanted;
  for (const auto& entry : layout) wanted[entry.name] = &entry;
  std::map<std::string, Found> found;
  for (const Path& path : paths) {
    for (const auto& [name, shape] : files.emplace_back(path).shapes()) {
      const auto entry = wanted.find(current_tensor_name(name));
      DDPM_REQUIRE(entry != wanted.end(),
                   "{} holds the tensor {}, which its config.json has no place for", path.string(),
                   name);
      DDPM_REQUIRE(shape == shape_in_file(*entry->second),
                   "{}: the tensor {} is {}, but config.json needs {}", path.string(), name,
                   describe(shape), describe(shape_in_file(*entry->second)));
      DDPM_REQUIRE(found.emplace(entry->first, Found{files.size() - 1, name}).second,
                   "{}: the tensor {} is there twice", path.string(), entry->first);
    }
  }
  for (const auto& entry : layout) {
    DDPM_REQUIRE(found.contains(entry.name), "the weights in {} lack the tensor {}",
                 folder.string(), entry.name);
  }

  std::vector<float> flat(parameters.flat_size());
  for (const auto& entry : layout) {
    const auto& [file, name] = found[entry.name];
    const std::vector<float> values = files[file].floats(name);
    DDPM_REQUIRE(all_finite(values), "{}: the tensor {} holds NaN or infinite values",
                 paths[file].string(), name);
    place_in_flat(entry, values, flat);
  }
  parameters.assign(flat);
}

void write_pipeline(const Path& folder, const ModelSpec& spec, const Layout& layout,
                    std::span<const float> weights) {
  for (const char* component : {"unet", "scheduler"}) fs::create_directories(folder / component);
  write_safetensors(folder / "unet" / (std::string(kWeightsStem) + ".safetensors"),
                    to_named(layout, weights), {{"format", "pt"}});
  const Json scheduler = scheduler_config_json(spec.scheduler);
  write_config(folder / "scheduler/scheduler_config.json", scheduler);
  write_atomically(folder / "ddpm.json", to_text(label_notes_json(spec), 2) + "\n");
  write_config(folder / "unet/config.json", unet_config_json(spec.unet));
  const bool is_ddim = spec.scheduler.sampling.kind == SamplerKind::ddim;
  write_config(folder / "model_index.json",
               {{"_class_name", is_ddim ? "DDIMPipeline" : "DDPMPipeline"},
                {"unet", Json::array({"diffusers", "UNet2DModel"})},
                {"scheduler", Json::array({"diffusers", scheduler["_class_name"]})}});
}

}  // namespace ddpm
