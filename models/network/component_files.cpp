#include "models/network/component_files.h"

#include <set>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeightsStem = "diffusion_pytorch_model";

// diffusers has put a variant in two places.
std::set<std::string> index_names(const std::string& variant) {
  return {fmt::format("{}.safetensors.index{}.json", kWeightsStem, variant),
          fmt::format("{}.safetensors{}.index.json", kWeightsStem, variant)};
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
    if (name != name.filename() || !stays_inside(name)) {
      in.refuse("weight_map", entry, "a file in the same folder");
    }
    shards.insert(name);
  }
  return {shards.begin(), shards.end()};
}

}  // namespace

// As in diffusers, an index comes before a plain file, which an earlier save may have left.
std::vector<Path> WeightSearch::find_variant(const std::string& variant) const {
  const Path plain = folder / fmt::format("{}{}.safetensors", kWeightsStem, variant);
  // Releases that left the index when they saved over shards meant the plain file.
  if (prefers_plain_file && files.find(plain)) return {*files.find(plain)};
  for (const std::string& name : index_names(variant)) {
    const std::optional<Path> index = files.find(folder / name);
    if (!index) continue;
    std::vector<Path> shards;
    for (const Path& shard : shards_of(*index)) {
      if (const std::optional<Path> path = files.find(folder / shard)) {
        shards.push_back(*path);
        continue;
      }
      // diffusers removes the shards when it saves one file over them, and leaves their index.
      const std::optional<Path> whole = shards.empty() ? files.find(plain) : std::nullopt;
      if (!whole) files.refuse(fmt::format("lacks {}, which its index lists", shown(shard)));
      on_notice(fmt::format("the shards that {} lists are gone, so {} is used", shown(*index),
                            shown(*whole)));
      return {*whole};
    }
    return shards;
  }
  const std::optional<Path> whole = files.find(plain);
  return whole ? std::vector<Path>(1, *whole) : std::vector<Path>();
}

std::vector<Path> WeightSearch::find_weights() const {
  for (const char* variant : {"", ".ema", ".fp32", ".fp16", ".bf16"}) {
    if (std::vector<Path> paths = find_variant(variant); !paths.empty()) return paths;
  }
  const std::string pickles =
      "a PyTorch pickle, which can run code and is not read here. Convert it with: python3 -c "
      "\"import diffusers; "
      "diffusers.DDPMPipeline.from_pretrained('MODEL').save_pretrained('CONVERTED')\"";
  // One on the hub would be downloaded for nothing.
  if (files.folder().empty()) {
    files.refuse(
        fmt::format("contains no {}.safetensors. It may contain only {}", kWeightsStem, pickles));
  }
  for (const char* ending : {".bin", ".fp16.bin", ".bin.index.json"}) {
    const std::optional<Path> pickle = files.find(folder / (std::string(kWeightsStem) + ending));
    DDPM_REQUIRE(!pickle, "{} is {}", pickle->string(), pickles);
  }
  files.refuse(fmt::format("contains no {}.safetensors", kWeightsStem));
}

void remove_shards(const Path& network) {
  const Path index = network / *index_names("").begin();
  if (!fs::exists(index)) return;
  fs::remove(index);
  sync_folder(network);
  for (const auto& entry : fs::directory_iterator(network)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(fmt::format("{}-0", kWeightsStem)) && name.ends_with(".safetensors"))
      fs::remove(entry.path());
  }
}

std::string config_text(Json json) {
  json["_diffusers_version"] = "0.35.2";  // the oldest that these keys were checked against
  return to_text(json, 2) + "\n";
}

void write_config(const Path& path, const Json& json) { write_atomically(path, config_text(json)); }

}  // namespace ddpm
