// The options of a training run. Flags, TOML files and checkpoints all go through one list.
#pragma once

#include <optional>
#include <string>

#include "apps/common/data_flags.h"
#include "apps/common/device_flags.h"
#include "apps/common/label_rows.h"
#include "engine/io/file.h"
#include "models/diffusion/names.h"
#include "models/quality/features.h"
#include "models/training/run.h"

namespace ddpm {

// Absent means "not given". `resolve_options` fills in the defaults.
struct TrainOptions {
  std::optional<std::string> out, model, schedule, predict, loss, variance;
  DataFlags data;
  DeviceFlags device;
  std::optional<int64_t> steps, batch, warmup, accumulate, timesteps, seed;
  std::optional<int64_t> save_every, preview_every, eval_every, keep;
  std::optional<double> lr, ema, dropout, grad_clip, beta_start, beta_end, label_dropout,
      max_minutes;
  std::optional<bool> flip, zero_snr, conditional, stream, resume, every_row_a_class,
      single_image_classes;
  std::optional<std::string> recipe, optimizer, lr_decay, draw_t, weights, features;
  std::optional<double> muon_lr, weight_decay, decay_share, log_sigma_mean, log_sigma_std,
      snr_gamma, flow_shift;
  std::optional<int64_t> fd_every, fd_count;
  std::optional<std::string> origin, data_from_run;
  std::optional<std::string> config;  // the file that the others were read from; no option itself
};

enum class OnResume {
  fixed,       // it defines the run
  changeable,  // a new value replaces the stored one
  not_stored,  // it belongs to one command
};

struct OptionInfo {
  const char* name;
  std::string help;
  OnResume on_resume;
  double least = 0, most = 0;  // of a number

  // The others are the run's own notes, and only files have them.
  bool is_flag() const { return !help.empty(); }
};

// Calls `visit(info, field of each of the options…)` for every option.
template <class Visit, class... Options>
void each_option(Visit&& visit, Options&... o) {
  using enum OnResume;
  const auto add = [&](const OptionInfo& info, auto&... fields) { visit(info, fields...); };
  add({"data", "Images in a folder, zip or tar; IDX; CIFAR; .npy or .npz", changeable},
      o.data.path...);
  add({"out", "The run's folder", not_stored}, o.out...);
  add({"resume", "Go on from the run's newest checkpoint", not_stored}, o.resume...);
  add({"model",
       "tiny|small|cifar10|celebahq256, a config.json, or a folder, a checkpoint or the hub's "
       "OWNER/NAME to "
       "fine-tune [tiny]",
       fixed},
      o.model...);
  add({"weights", "Of a checkpoint or a run: ema|raw [ema]", fixed}, o.weights...);
  add({"size", "Resize and crop images to N or HxW [as the data]", fixed}, o.data.size...);
  add({"channels", "Convert images to this many channels [as the data]", fixed, 1, 16384},
      o.data.channels...);
  add({"data-layout", "Axes of an array: auto|nhwc|nchw [auto]", changeable}, o.data.layout...);
  add({"data-range", "The values of black and white, as LOW,HIGH [a trained model's, or auto]",
       changeable},
      o.data.range...);
  add({"label-column", "The column of metadata.csv or .jsonl with the labels [label]", changeable},
      o.data.label_column...);
  add({"data-rules", "Read data as an earlier release did: 1 or 2 [3]", changeable, 1,
       newest_data_rules},
      o.data.rules...);
  add({"recipe",
       "paper|fast: the defaults of the flags below; fast needs under a third of the steps [paper, "
       "or that of the run that is fine-tuned]",
       fixed},
      o.recipe...);
  add({"steps", "Steps in all [the preset's: 2000 for tiny]", changeable, 1, kMostSteps},
      o.steps...);
  add({"max-minutes", "Save and stop after training this long [no limit]", not_stored, 0, 1e9},
      o.max_minutes...);
  add({"batch", "Images a step, over all ranks [the preset's: 32 for tiny]", changeable, 1,
       kMostBatch},
      o.batch...);
  add({"accumulate", "Gradient accumulation: take each batch in this many parts [1]", changeable, 1,
       kMostAccumulations},
      o.accumulate...);
  add({"lr", "Learning rate [the preset's: 1e-3 for tiny]", changeable, 1e-30, 1e30}, o.lr...);
  add({"warmup", "Steps over which the rate rises [the preset's: 100 for tiny]", changeable, 0,
       kMostSteps},
      o.warmup...);
  add({"lr-decay", "How the rates fall to 0: " + kRateDecays.list() + " [none]", changeable},
      o.lr_decay...);
  add({"decay-share", "The last share of --steps, over which they fall [0.7]", changeable, 1e-9, 1},
      o.decay_share...);
  add({"optimizer", "adam|muon, which takes the inner matrices and filters [adam]", fixed},
      o.optimizer...);
  add({"muon-lr", "Muon's rate [the preset's: 0.01 for tiny]", changeable, 1e-30, 1e30},
      o.muon_lr...);
  add({"weight-decay", "Decoupled decay of matrices and filters, as in AdamW [0]", changeable, 0,
       1e30},
      o.weight_decay...);
  add({"ema", "Highest decay of the weights' EMA [0.9999]", changeable, 0, 1}, o.ema...);
  add({"grad-clip", "Largest gradient norm; 0 for no clipping [1]", changeable, 0, 1e30},
      o.grad_clip...);
  add({"dropout", "Dropout rate [the model's: 0.1 for cifar10]", fixed, 0, 0.999}, o.dropout...);
  add({"flip", "Mirror half of the images [on for cifar10 and celebahq256]", fixed}, o.flip...);
  add({"timesteps", "Length T of the forward process [1000]", fixed, 2, Schedule::kMostTimesteps},
      o.timesteps...);
  add({"schedule", kSchedules.list() + " [linear]", fixed}, o.schedule...);
  add({"beta-start", "The first beta [0.0001]", fixed, 0, 1}, o.beta_start...);
  add({"beta-end", "The last beta [0.02]", fixed, 0, 1}, o.beta_end...);
  add({"zero-snr", "Rescale the schedule to end in pure noise [off]", fixed}, o.zero_snr...);
  add({"predict", kPredictions.list() + " [eps]", fixed}, o.predict...);
  add({"flow-shift", "With --predict flow: above 1, more of the timesteps are noisy [1]", fixed,
       Schedule::kLeastShift, Schedule::kMostShift},
      o.flow_shift...);
  add({"loss", kLosses.list() + " [simple; hybrid with a learned variance]", fixed}, o.loss...);
  add({"snr-gamma", "Where min-snr caps the signal-to-noise ratio [5]", fixed, 1e-30, 1e30},
      o.snr_gamma...);
  add({"draw-t", "uniform|log-normal, in which ln(noise / signal) is normal [uniform]", fixed},
      o.draw_t...);
  add({"log-sigma-mean", "The mean of that normal [0]", fixed, -10, 10}, o.log_sigma_mean...);
  add({"log-sigma-std", "Its standard deviation [1.3]", fixed, 0.01, 100}, o.log_sigma_std...);
  add({"variance", kVariances.list() + " [small; large for cifar10]", fixed}, o.variance...);
  add({"conditional", "Train on the data's labels [off, unless the model and the data have them]",
       fixed},
      o.conditional...);
  add({"label-dropout", "Share of labels hidden, for classifier-free guidance [0.1]", fixed, 0,
       0.999},
      o.label_dropout...);
  add({"single-image-classes", "Train on labels even if most images are alone in their class [off]",
       fixed},
      o.single_image_classes...);
  add({"every-row-a-class", kEveryRowHelp, fixed}, o.every_row_a_class...);
  add({"save-every", "Steps between checkpoints; 0 for only the last [500, or a 200th of the run]",
       changeable, 0, kMostSteps},
      o.save_every...);
  add({"preview-every",
       "Steps between preview grids; 0 for none [likewise, or a fifth of a short run]", changeable,
       0, kMostSteps},
      o.preview_every...);
  add({"eval-every", "Steps between held-out losses; 0 for none [as for checkpoints]", changeable,
       0, kMostSteps},
      o.eval_every...);
  add({"fd-every", "Steps between Frechet distances; the lowest's model is kept as best/ [0: none]",
       changeable, 0, kMostSteps},
      o.fd_every...);
  add({"fd-count", "Images a side for each of them [1000; 10000 on a GPU]", changeable,
       kLeastImages, kMostSamples},
      o.fd_count...);
  add({"features",
       fmt::format("The DINOv2 for distances: a folder, or a name on the hub [{}]", kUsualFeatures),
       changeable},
      o.features...);
  add({"keep", "Checkpoints to keep [3]", changeable, 1, 1e6}, o.keep...);
  add({"stream", "Feed batches from the host [on a GPU, only if the data does not fit]",
       changeable},
      o.stream...);
  add({"seed", "Seed of the weights, the noise and the order [0]", fixed, 0, 0x1p63}, o.seed...);
  add({"device", "auto|cpu|cuda|cuda:N [auto]", changeable}, o.device.device...);
  add({"precision",
       kPrecisions.list() +
           " [bf16; fp32 on the CPU; on a card without bf16, fp16 to train and else fp32]",
       changeable},
      o.device.precision...);
  add({"threads", "CPU threads [every core]", not_stored, 1, 4096}, o.device.threads...);
  add({"origin", "", fixed}, o.origin...);
  add({"data-from-run", "", changeable}, o.data_from_run...);
}

template <class T, class Default>
T& or_default(std::optional<T>& option, Default value) {
  if (!option) option = value;
  return *option;
}

// Refuses a number out of its range.
void check_ranges(const TrainOptions& options);

// `over`, with whatever it leaves out taken from `under`.
TrainOptions overlay(TrainOptions over, const TrainOptions& under);

// The same for flags and a file. A flag also wins over what the file holds for the choice that it
// replaces, such as --schedule cosine over the betas of a linear one.
TrainOptions flags_over_file(const TrainOptions& flags, TrainOptions file);

// TOML holds only UTF-8, so other bytes of a path are stored as \xNN.
Path path_from_toml(const std::string& text);

// Keys are the flags' names, in any case, with dashes or underscores. An unknown key is refused.
TrainOptions parse_options(std::string_view toml, const std::string& source);
TrainOptions read_options(const Path& path);
// The options that a run stores.
std::string options_toml(const TrainOptions& options);

// Each fixed option that both have, with its two values; empty if all are the same.
std::string fixed_differences(const TrainOptions& run, const TrainOptions& checkpoint);

// `stored`, with every option of `later` that a resume may change.
TrainOptions with_changes(const TrainOptions& later, TrainOptions stored);
// The options of a resumed run. Refuses changes to fixed ones, naming them all.
TrainOptions resumed_options(const TrainOptions& given, const TrainOptions& stored);

}  // namespace ddpm
