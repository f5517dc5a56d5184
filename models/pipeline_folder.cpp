#include "models/pipeline_folder.h"

#include <algorithm>

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "models/architectures.h"
#include "models/migrations.h"
#include "models/model_internals.h"
#include "models/network/component_files.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTrainedImagesFile = "trained_images.safetensors";
constexpr const char* kTrainedImagesKey = "ddpm_trained_images";  // in the weights' metadata

constexpr const char* kAutoencoderComponents[] = {"vqvae", "vae", "movq", "vqgan", "autoencoder"};

// "vae (AutoencoderKL)", or nothing if the index has no such component.
std::string component_text(const Json& index, const std::string& component) {
  const Json entry = index.value(component, Json());
  if (!entry.is_array() || entry.size() != 2 || !entry[1].is_string()) return "";
  return fmt::format("{} ({})", excerpt(component), excerpt(entry[1].get<std::string>()));
}

// Without these, the network would not be given what it was trained on.
void refuse_conditioners(const Path& index_path) {
  const Json index = read_json(index_path);
  for (const auto& [component, entry] : index.items()) {
    const bool conditions = component.starts_with("text_encoder") || component == "bert" ||
                            component == "image_encoder" || component == "controlnet";
    DDPM_REQUIRE(!conditions || component_text(index, component).empty(),
                 "{} needs its {}, which cannot be run here", shown(index_path.parent_path()),
                 component_text(index, component));
  }
}

// diffusers has a pipeline for a U-Net, and for a transformer with labels and latents.
Json model_index(const ModelSpec& spec, const Json& scheduler, const char* autoencoder_folder) {
  const Architecture& architecture = architecture_of(spec.network);
  Json index = {
      {"_class_name",
       scheduler["_class_name"] == "DDIMScheduler" ? "DDIMPipeline" : "DDPMPipeline"},
      {architecture.component, Json::array({architecture.library, spec.network.architecture})},
      {"scheduler", Json::array({"diffusers", scheduler["_class_name"]})}};
  if (spec.autoencoder) {
    index["_class_name"] = "LDMPipeline";
    index[autoencoder_folder] = Json::array({"diffusers", spec.autoencoder->class_name()});
  }
  if (architecture.component == "unet") return index;
  const bool is_dit =
      architecture.component == "transformer" && spec.autoencoder && spec.takes_labels();
  index["_class_name"] = is_dit ? "DiTPipeline" : "DiffusionPipeline";
  for (size_t i = 0; is_dit && i < spec.class_names.size(); ++i)
    index["id2label"][std::to_string(i)] = spec.class_names[i];
  return index;
}

}  // namespace

bool names_checkpoint(const Path& name) {
  std::error_code missing;
  return fs::is_regular_file(name, missing) && lower_case(name.extension()) == ".safetensors";
}

PipelineFolder::PipelineFolder(const std::string& name, const Job& job, Weights weights,
                               bool needs_architecture)
    : name_(name),
      files_(names_checkpoint(name) ? folder_of(name).string() : name, job.notice,
             job.on_download()),
      on_notice_(job.notice) {
  const auto checkpoint = names_checkpoint(name) ? std::optional<Path>(name) : std::nullopt;
  if (checkpoint) {
    open_checkpoint(checkpoint->filename(), weights);
  } else {
    open_folder(weights, needs_architecture);
  }
  if (!needs_architecture) return;
  require_architecture(spec_.network, printable(name));
  if (!spec_.training && !files_.folder().empty())
    spec_.training = record_from_run(files_.folder(), checkpoint, on_notice_);
}

void PipelineFolder::open_folder(Weights weights, bool needs_architecture) {
  if (weights == Weights::raw && !files_.folder().empty()) {
    if (const std::vector<Path> saved = RunPaths{files_.folder()}.checkpoints(); !saved.empty()) {
      on_notice_("using the raw weights of " + shown(saved[0]));
      open_checkpoint(saved[0].lexically_relative(files_.folder()), weights);
      return;
    }
  }
  if (!files_.folder().empty() && fs::is_directory(files_.folder() / "model") &&
      !fs::exists(files_.folder() / "model_index.json")) {
    root_ = "model";
  }
  if (const auto index = files_.find(root_ / "model_index.json")) refuse_conditioners(*index);
  if (const std::optional<Path> config = find_network(weights)) {
    spec_.network = read_network_config(read_json(*config), config->string(), on_notice_);
    if (needs_architecture) require_architecture(spec_.network, config->string());
    is_saved_by_ddpm_ =
        read_text(*config, max_json_bytes) == config_text(network_config_json(spec_.network));
  } else if (!files_.folder().empty() && has_earlier_weights(files_.folder() / root_)) {
    spec_.network.architecture = kBareDenoiser;
    weight_files_ = {files_.find(root_ / kEarlierWeights).value()};
  } else {
    files_.refuse("contains no model: there is no config.json in it, or in a folder such as unet/");
  }
  const Path scheduler = find_scheduler();
  spec_.scheduler = read_scheduler_config(read_json(scheduler), scheduler.string(), on_notice_);
  if (const auto notes = files_.find(root_ / "ddpm.json")) {
    read_notes(*notes);
  } else {
    spec_.is_last_row_guessed =
        spec_.takes_labels() && !network_config_json(spec_.network).contains(kClassCountKey);
    infer_condition();
  }
  if (const auto index = files_.find(root_ / "model_index.json")) read_index(*index);
  spec_.check_channels(printable(name_));
}

// diffusers' super-resolution joins the condition in the same way, and its folders do not say so.
void PipelineFolder::infer_condition() {
  const int inputs = spec_.network.image.channels, outputs = spec_.network.output_channels;
  const int noised = spec_.scheduler.diffusion.variance == Variance::learned && outputs % 2 == 0 &&
                             outputs != inputs
                         ? outputs / 2
                         : outputs;
  if (noised >= inputs) return;
  spec_.conditions = {.image_channels = inputs - noised, .can_be_dropped = false};
  on_notice_(fmt::format(
      "the network takes {} channels and outputs {}, so the last {} are treated as a condition",
      inputs, noised, inputs - noised));
}

void PipelineFolder::read_index(const Path& path) {
  const Json index = read_json(path);
  const Json names = index.value("id2label", Json());
  if (spec_.class_names.empty() && names.is_object() && std::ssize(names) == spec_.class_count()) {
    ConfigReader in(names, path.string());
    for (int row = 0; row < spec_.class_count(); ++row)
      spec_.class_names.push_back(in.text(std::to_string(row), std::to_string(row)));
  }
  for (const char* component : kAutoencoderComponents) {
    const std::string text = component_text(index, component);
    if (text.empty()) continue;
    spec_.absent_autoencoder = text;
    if (!is_autoencoder_class(index[component][1]) ||
        !files_.find(root_ / component / "config.json"))
      return;
    DDPM_REQUIRE(
        spec_.conditions.channels() == 0 || files_.find(root_ / "ddpm.json"),
        "{}: its network takes a condition beside its latents, and the folder does not say "
        "how that is encoded",
        shown(path));
    spec_.use_autoencoder(std::make_shared<Autoencoder>(files_, root_ / component, on_notice_));
    DDPM_REQUIRE(spec_.autoencoder->config().latent_channels == spec_.noised_shape().channels,
                 "{}: its {} makes latents of {} channels, and its network takes {}", shown(path),
                 text, spec_.autoencoder->config().latent_channels, spec_.noised_shape().channels);
    return;
  }
}

void PipelineFolder::read_notes(const Path& path) {
  const Json notes = read_json(path);
  read_model_notes(notes, path.string(), spec_);
  if (!notes.contains("training")) return;
  std::optional<SafetensorsFile> file;
  const auto open = [&]() -> const SafetensorsFile& {
    const std::optional<Path> found = files_.find(root_ / kTrainedImagesFile);
    DDPM_REQUIRE(found, "its folder lacks {}", kTrainedImagesFile);
    return file.emplace(*found);
  };
  spec_.training = read_training_record(notes["training"], path.string(), open, on_notice_);
}

void PipelineFolder::open_checkpoint(const Path& file, Weights weights) {
  const Path path = files_.find(file).value_or(files_.folder() / file);
  DDPM_REQUIRE(SafetensorsFile(path).metadata().contains("ddpm_checkpoint"),
               "{} is not a checkpoint: for a model's weights, name the model's folder",
               shown(path));
  const auto checkpoint = std::make_shared<const CheckpointFile>(path);
  spec_ = read_model_spec(*checkpoint, {.notice = on_notice_});
  weight_files_ = {path};
  opened_.emplace_back(checkpoint, &checkpoint->tensors());
  prefix_ = weights == Weights::ema ? "ema/" : "weights/";
}

std::optional<Path> PipelineFolder::find_network(Weights weights) {
  std::optional<Path> averaged;
  if (!files_.folder().empty() && !files_.find(root_ / "model_index.json")) {
    network_ = root_ / "unet_ema";
    averaged = files_.find(network_ / "config.json");
  }
  if (averaged && weights == Weights::ema) {
    on_notice_(fmt::format("using the EMA's weights, in {}", shown(averaged->parent_path())));
    return *averaged;
  }
  std::vector<Path> folders;
  for (const Architecture& known : architectures()) folders.push_back(root_ / known.component);
  folders.push_back(root_);
  // So that a network of another program is refused by its class.
  if (!files_.folder().empty()) folders.push_back(root_ / Architecture().component);
  for (const Path& folder : folders) {
    network_ = folder;
    const std::optional<Path> config = files_.find(folder / "config.json");
    if (!config) continue;
    if (weights == Weights::ema || averaged) return *config;
    weight_files_ = weight_search().find_variant(".non_ema");
    DDPM_REQUIRE(
        !weight_files_.empty(),
        "{} contains one set of weights: raw ones are in a checkpoint, a run that has one, "
        "or a .non_ema variant",
        printable(files_.name()));
    return *config;
  }
  return std::nullopt;
}

// diffusers' training example keeps it above its checkpoints. The root moves up to it.
Path PipelineFolder::find_scheduler() {
  for (bool is_above = false;; is_above = true) {
    for (const Path& folder : {root_ / "scheduler", root_}) {
      const std::optional<Path> config = files_.find(folder / "scheduler_config.json");
      if (!config) continue;
      if (is_above) on_notice_("using the noise schedule from " + shown(fs::canonical(*config)));
      return *config;
    }
    const std::string own =
        files_.folder().empty() ? "" : fs::canonical(files_.folder() / root_).filename();
    if (!own.starts_with("checkpoint") && !own.starts_with("unet")) break;
    root_ /= "..";
  }
  files_.refuse(
      "contains no scheduler_config.json, so its noise schedule is unknown: name the whole "
      "pipeline "
      "folder, or copy in the one that it was trained with");
}

WeightSearch PipelineFolder::weight_search() {
  return {files_, network_, on_notice_, is_saved_by_ddpm_};
}

const std::vector<Path>& PipelineFolder::weight_files() {
  if (weight_files_.empty()) weight_files_ = weight_search().find_weights();
  if (!opened_.empty()) return weight_files_;
  std::vector<std::shared_ptr<const SafetensorsFile>> opened;
  for (const Path& path : weight_files_) opened.push_back(std::make_shared<SafetensorsFile>(path));
  opened_ = std::move(opened);
  if (spec_.training && !spec_.training->images.empty() &&
      !opened_[0]->metadata().contains(kTrainedImagesKey)) {
    spec_.training->is_complete = false;
  }
  return weight_files_;
}

std::vector<float> PipelineFolder::read_weights(const Parameters& parameters) {
  weight_files();
  std::vector<const SafetensorsFile*> files(opened_.size());
  std::ranges::transform(opened_, files.begin(), [](const auto& file) { return file.get(); });
  const StoredWeights stored(files, prefix_, architecture_of(spec_.network).parameter_name);
  std::vector<float> flat = stored.flat(parameters);
  files_.mark_whole();
  return flat;
}

Model PipelineFolder::load() {
  Model model(spec_);
  model.parameters().assign(read_weights(model.parameters()));
  ModelInternals::set_spec(model, spec_);
  return model;
}

void write_pipeline(const Path& folder, const ModelSpec& spec, const Layout& layout,
                    std::span<const float> weights) {
  const Architecture& architecture = architecture_of(spec.network);
  const Path network = folder / architecture.component;
  for (const Architecture& other : architectures()) {
    DDPM_REQUIRE(
        other.component == architecture.component ||
            !fs::exists(folder / other.component / "config.json"),
        "{} contains a diffusers pipeline of another kind of network, in {}/: choose another "
        "folder",
        shown(folder), other.component);
  }
  for (const Path& component : {network, folder / "scheduler"}) make_folder(component);
  const bool replaces_earlier_weights = has_earlier_weights(folder);
  Metadata metadata;
  if (spec.training && !spec.training->images.empty()) {
    write_safetensors(folder / kTrainedImagesFile, trained_image_tensors(*spec.training), {});
    metadata[kTrainedImagesKey] = kTrainedImagesFile;
  }
  write_weights(network / kWeightsFile, layout, weights, metadata);
  remove_shards(network);
  const Json scheduler = scheduler_config_json(spec.scheduler);
  write_config(folder / "scheduler/scheduler_config.json", scheduler);
  // On one line it is no longer than in a checkpoint, so it is within the limit of a JSON file.
  const int indent = spec.class_names.size() > 1000 ? -1 : 2;
  write_atomically(folder / "ddpm.json", to_text(model_notes_json(spec), indent) + "\n");
  write_config(network / "config.json", network_config_json(spec.network));
  if (replaces_earlier_weights) fs::remove(folder / kEarlierWeights);
  const char* autoencoder_folder = architecture.component == "unet" ? "vqvae" : "vae";
  if (spec.autoencoder) spec.autoencoder->save(folder / autoencoder_folder);
  write_config(folder / "model_index.json", model_index(spec, scheduler, autoencoder_folder));
}

}  // namespace ddpm
