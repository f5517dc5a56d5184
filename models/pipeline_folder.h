// The one format of a model's folder: diffusers' pipeline.
#pragma once

#include <span>
#include <vector>

#include "engine/io/hub/model_files.h"
#include "engine/io/state_dict.h"
#include "models/diffusion/names.h"
#include "models/model.h"
#include "models/model_spec.h"
#include "models/network/component_files.h"

namespace ddpm {

constexpr Names<Weights, 2> kWeights = {{"ema", "raw"}};

class PipelineFolder {
 public:
  // `name` is a pipeline folder, flat or nested, a training run that holds one as model/, one of
  // its checkpoints, a checkpoint of diffusers' training example, or a model on the hub. Of a
  // folder it reads no weights yet. A caller that has built the network needs no architecture.
  PipelineFolder(const std::string& name, const Job& job, Weights weights = Weights::ema,
                 bool needs_architecture = true);

  const std::string& name() const { return name_; }
  const ModelSpec& spec() const { return spec_; }
  const ModelFiles& files() const { return files_; }
  // It downloads them if need be. If another program has saved them since the training record was
  // written, that record is then no longer complete.
  const std::vector<Path>& weight_files();

  // The flat array of these parameters. The files stay open, so later calls give the same.
  std::vector<float> read_weights(const Parameters& parameters);
  // On the current device.
  Model load();

 private:
  void open_folder(Weights weights, bool needs_architecture);
  void open_checkpoint(const Path& file, Weights weights);
  void read_notes(const Path& path);
  void infer_condition();
  void read_index(const Path& path);
  WeightSearch weight_search();
  std::optional<Path> find_network(Weights weights);
  Path find_scheduler();

  std::string name_;
  ModelFiles files_;
  OnNotice on_notice_;
  Path root_, network_;  // inside the model's files
  ModelSpec spec_;
  bool is_saved_by_ddpm_ = false;  // last of all: diffusers would have rewritten the config
  std::vector<Path> weight_files_;
  std::vector<std::shared_ptr<const SafetensorsFile>> opened_;
  std::string prefix_;  // of the tensors that are wanted
};

// Whether `name` can only mean a checkpoint.
bool names_checkpoint(const Path& name);

// Each file is replaced atomically, and the index comes last. Within a run only the weights ever
// change, so a reader always gets one whole model.
void write_pipeline(const Path& folder, const ModelSpec& spec, const Layout& layout,
                    std::span<const float> weights);

}  // namespace ddpm
