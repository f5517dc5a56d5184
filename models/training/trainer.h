// Training a model, or any denoiser. docs/library.md goes through it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "engine/adam.h"
#include "engine/data/dataset.h"
#include "kernels/cluster/process_group.h"
#include "models/diffusion/objective.h"
#include "models/job/job.h"
#include "models/model.h"
#include "models/quality/distances.h"

namespace ddpm {

// Where a run stands. The figures are on rank 0.
struct TrainingSummary {
  int64_t step = 0;
  bool finished = false;  // false if it was stopped, even in its last scores, or ran out of time
  int signal = 0;         // that stopped it, if one reached this process
  // Of this call, so absent if it took no step. The loss is the mean of the last ten steps.
  std::optional<double> loss = {}, images_per_second = {};
  std::optional<double> held_out_loss = {};  // if it was measured at this step
  std::optional<double> fd = {};             // likewise
};

// Later releases add fields, so set them by name.
struct TrainerOptions {
  std::filesystem::path folder = {};
  // Go on from the folder's newest checkpoint, if it has one. Otherwise it must be new or empty.
  bool resume = false;
  int64_t steps = 2000;  // in all, those before a resume included
  std::optional<double> max_minutes = {};

  int batch = 32;  // over all ranks

  // These define the run: resuming cannot change them.
  uint64_t seed = 0;
  std::optional<Loss> loss = {};  // default: simple, or hybrid with a learned variance
  bool flip = false;              // mirror half of the images
  // The denoiser gets the data's labels. For classifier-free guidance, a share of them is replaced
  // by the number of classes, so its table needs one row more than that. A Model sets this itself.
  bool conditional = false;
  double label_dropout = 0.1;

  double learning_rate = 1e-3;
  int warmup = 100;  // steps over which the rate rises from 0
  // The rate's schedule: it is multiplied by this, of the number of steps taken before.
  std::function<double(int64_t step)> rate_factor = {};
  double max_norm = 1;  // of the gradient; 0 for no clipping
  double ema_decay = 0.9999;
  int accumulate = 1;  // take each batch in this many parts, in less memory
  // Feed batches from the host. Default: unless the data fits on a GPU beside the model.
  std::optional<bool> stream = {};

  // In steps, and also at the end. 0 for none but the last checkpoint.
  int64_t save_every = 500, preview_every = 500, eval_every = 500;
  int keep = 3;  // checkpoints
  // While steps are taken, SIGINT, SIGTERM or SIGHUP on any rank makes all of them save and return.
  bool stop_on_signal = true;

  // Only rank 0 calls these. By default notices go to stderr. Progress comes a few times a second.
  std::function<void(const std::string&)> on_notice = {};
  std::function<void(const TrainingSummary&)> on_progress = {};
  // Asked on every rank, a few times a second. Once it says so on any, all save and return.
  std::function<bool()> should_stop = {};

  // These two define the run too, but for Muon's rate.
  ObjectiveOptions objective = ObjectiveOptions();
  MuonOptions muon = MuonOptions();
  double weight_decay = 0;
  // The rate falls to 0 over this share of `steps`, at their end. A run that is extended takes the
  // rates of one that was that long from the start.
  RateDecay rate_decay = RateDecay::none;
  double decay_share = 0.7;

  // Steps between Fréchet distances, which are also taken at the end; 0 for none. The EMA with the
  // lowest is kept as best/. The default count is 1,000 samples on the CPU and 10,000 on a GPU.
  int64_t fd_every = 0;
  std::optional<int64_t> fd_count = {};
  std::string features = kUsualFeatures;  // a DINOv2's folder, or its name on the hub

  // Only rank 0 calls it: the progress of scores, previews and downloads.
  std::function<void(const Progress&)> on_activity = {};
  // Files and folders that a new run's folder may already hold, such as its data.
  std::vector<std::filesystem::path> inputs = std::vector<std::filesystem::path>();
  // How the model was made and the data read, as lines of TOML with the keys of a config file. The
  // run stores them with the options above.
  std::string notes = std::string();

  // If the data has a condition or numbers: the share of each that is hidden, for guidance. It
  // defines the run. Default: as `label_dropout`'s.
  std::optional<double> condition_dropout = {};
};

// Trains on the current device, from the model's weights or from a checkpoint, and leaves their EMA
// in the model. The folder gets checkpoints, logs, previews, and the EMA as model/. A batch that
// would not fit in memory is refused. Whatever is thrown during training, sound weights are saved
// first. Of several ranks, all call it with the same arguments, and each takes its share of a
// batch.
TrainingSummary train(const Model& model, const Data& data, const TrainerOptions& options,
                      ProcessGroup& ranks = this_process_alone());

// The same for a network that needs no architecture. The denoiser is only recorded, several times,
// so it must do the same whenever it is called.
TrainingSummary train(const Denoiser& denoiser, Parameters& parameters, const Diffusion& diffusion,
                      const Data& data, const TrainerOptions& options,
                      ProcessGroup& ranks = this_process_alone());

}  // namespace ddpm
