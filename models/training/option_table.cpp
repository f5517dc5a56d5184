#include "models/training/option_table.h"

#include <algorithm>

#include "engine/io/toml.h"
#include "models/architectures.h"
#include "models/diffusion/names.h"
#include "models/pipeline_folder.h"

namespace ddpm {
namespace {

constexpr double kMostSteps = 2e9, kTiny = 1e-30, kHuge = 1e30;

// A row of the table, while it is being written.
struct OptionRow : TrainOption {
  OptionRow(const char* option_key, Type value_type, OnResume resuming, std::string description)
      : TrainOption{option_key, value_type, resuming, std::move(description)} {
    name = key;
    std::ranges::replace(name, '-', '_');
  }

  OptionRow& from(double lowest, double highest) {
    least = lowest;
    most = highest;
    return *this;
  }

  template <class Enum, size_t kCount>
  OptionRow& one_of(const Names<Enum, kCount>& names) {
    words.assign(names.words.begin(), names.words.end());
    help = names.list() + (help.empty() || help[0] == '[' ? " " : ": ") + help;
    return *this;
  }

  OptionRow& only_if(const char* other, std::vector<Json> values = std::vector<Json>()) {
    conditions.push_back({other, std::move(values)});
    return *this;
  }

  OptionRow& unless(const char* other, const char* value) {
    conditions.push_back({other, std::vector<Json>(1, value), true});
    return *this;
  }

  OptionRow& unlisted() {
    is_listed = false;
    return *this;
  }

  // Unless the help gives a default in brackets, it gets the member's.
  OptionRow& sets(const char* member, decltype(read) reader, decltype(write) writer) {
    name = member;
    read = std::move(reader);
    write = std::move(writer);
    if (help.empty() || help.ends_with(']')) return *this;
    const Json usual = read(TrainerOptions());
    help += fmt::format(" [{}]", usual.is_string() ? usual.get<std::string>() : toml_value(usual));
    return *this;
  }

  template <class T>
  OptionRow& sets(const char* member, T TrainerOptions::*field) {
    return sets(
        member, [=](const TrainerOptions& o) { return Json(o.*field); },
        [=](const Json& value, TrainerOptions& o) { o.*field = value.get<T>(); });
  }

  template <class T>
  OptionRow& sets(const char* member, std::optional<T> TrainerOptions::*field) {
    return sets(
        member, [=](const TrainerOptions& o) { return o.*field ? Json(*(o.*field)) : Json(); },
        [=](const Json& value, TrainerOptions& o) { o.*field = value.get<T>(); });
  }

  template <class Part, class T>
  OptionRow& sets(const char* member, Part TrainerOptions::*part, T Part::*field) {
    return sets(
        member, [=](const TrainerOptions& o) { return Json(o.*part.*field); },
        [=](const Json& value, TrainerOptions& o) { o.*part.*field = value.get<T>(); });
  }

  OptionRow& sets(const char* member, double LogNormal::*field) {
    return sets(
        member,
        [=](const TrainerOptions& o) { return o.objective.log_sigma.value_or(LogNormal()).*field; },
        [=](const Json& value, TrainerOptions& o) {
          o.objective.log_sigma.value().*field = value;
        });
  }
};

template <class Value>
std::string with_default(const char* help, const Value& value) {
  return fmt::format("{} [{}]", help, value);
}

std::vector<TrainOption> make_table() {
  using enum TrainOption::Type;
  using enum OnResume;
  using O = TrainerOptions;
  using Choice = Names<bool, 2>;
  std::deque<OptionRow> rows;
  const auto add = [&](const char* key, TrainOption::Type type, OnResume on_resume,
                       const std::string& help) -> OptionRow& {
    return rows.emplace_back(key, type, on_resume, help);
  };
  const ScheduleOptions betas;

  // The run, its model and its data.
  add("data", text, changeable, "Images in a folder, zip or tar; IDX; CIFAR; .npy or .npz");
  add("out", text, not_stored, "The run's folder [required]").sets("folder", &O::folder);
  add("resume", flag, not_stored, "Resume from the run's newest checkpoint [off]")
      .sets("resume", &O::resume);
  add("model", text, fixed,
      fmt::format(
          "A preset ({}) or a config.json; or, to fine-tune, a model folder, a checkpoint or "
          "OWNER/NAME on the Hugging Face hub [{}]",
          preset_names(), usual_preset()));
  add("weights", word, fixed, "which weights to load from a checkpoint or a run [ema]")
      .one_of(kWeights);
  add("autoencoder", text, fixed,
      "Train on the latents of this autoencoder, a folder or a name on the hub [none, or a trained "
      "model's]");
  add("size", text, fixed, "Resize and crop images to N or HxW [as the data]");
  add("channels", integer, fixed, "Convert images to this many channels [as the data]")
      .from(1, kMostWidth);
  add("data-layout", word, changeable, "Axes of an array: auto|nhwc|nchw [auto]");
  add("data-range", text, changeable,
      "The values of black and white, as LOW,HIGH; or standard, for measurements in their own "
      "units [a trained model's, or auto]");
  add("label-column", text, changeable,
      "The column of metadata.csv or .jsonl with the labels [label]");
  add("data-rules", integer, changeable, "Read data as an earlier release did")
      .from(1, newest_data_rules)
      .unlisted();

  // The optimiser.
  add("recipe", word, fixed,
      "the defaults of the options below; fast needs under a third of the steps [fast for tiny, "
      "else paper; or that of "
      "the run that is fine-tuned]")
      .one_of(Choice{{"paper", "fast"}});
  add("steps", integer, changeable, "Total number of steps [the recipe's]")
      .from(1, kMostSteps)
      .sets("steps", &O::steps);
  add("max-minutes", number, not_stored, "Save and stop after training this long [no limit]")
      .from(0, 1e9)
      .sets("max_minutes", &O::max_minutes);
  add("batch", integer, changeable, "Images per step, summed over all ranks [the recipe's]")
      .from(1, kMostBatch)
      .sets("batch", &O::batch);
  add("accumulate", integer, changeable,
      "Gradient accumulation: split each batch into this many parts")
      .from(1, kMostAccumulations)
      .sets("accumulate", &O::accumulate);
  add("lr", number, changeable, "Learning rate [the recipe's]")
      .from(kTiny, kHuge)
      .sets("learning_rate", &O::learning_rate);
  add("warmup", integer, changeable, "Steps of learning rate warm-up [the recipe's]")
      .from(0, kMostSteps)
      .sets("warmup", &O::warmup);
  add("lr-decay", word, changeable, "how the learning rates decay to 0")
      .one_of(kRateDecays)
      .sets(
          "rate_decay", [](const O& o) { return kRateDecays.of(o.rate_decay); },
          [](const std::string& word, O& o) {
            o.rate_decay = kRateDecays.parse(word, "lr-decay");
          });
  add("decay-share", number, changeable,
      "Fraction of the steps, at the end, over which the learning rates decay")
      .from(1e-9, 1)
      .only_if("lr-decay", {"linear", "cosine"})
      .sets("decay_share", &O::decay_share);
  add("optimizer", word, fixed,
      "muon updates the hidden layers' matrices and filters, and Adam the rest")
      .one_of(Choice{{"adam", "muon"}})
      .sets(
          "muon", [](const O& o) { return o.muon.learning_rate != 0 ? "muon" : "adam"; },
          [](const Json& /*word*/, O& /*o*/) {});  // its rate turns it on
  add("muon-lr", number, changeable, "Muon's learning rate [the recipe's]")
      .from(kTiny, kHuge)
      .only_if("optimizer", {"muon"})
      .sets("muon.learning_rate", &O::muon, &MuonOptions::learning_rate);
  add("muon-except", list, fixed, "")
      .only_if("optimizer", {"muon"})
      .sets("muon.except", &O::muon, &MuonOptions::except);
  add("weight-decay", number, changeable, "Decoupled decay of matrices and filters, as in AdamW")
      .from(0, kHuge)
      .sets("weight_decay", &O::weight_decay);
  add("ema", number, changeable, "Highest decay of the weights' EMA")
      .from(0, 1)
      .sets("ema_decay", &O::ema_decay);
  add("grad-clip", number, changeable, "Largest gradient norm; 0 for no clipping")
      .from(0, kHuge)
      .sets("max_norm", &O::max_norm);
  add("dropout", number, fixed, "Dropout rate [the model's]").from(0, 0.999);
  add("flip", flag, fixed, "Mirror half of the images [the recipe's]").sets("flip", &O::flip);

  // The diffusion and its loss.
  add("timesteps", integer, fixed, with_default("Length T of the forward process", betas.timesteps))
      .from(2, Schedule::kMostTimesteps);
  add("schedule", word, fixed, "[the recipe's]").one_of(kSchedules).unless("predict", "flow");
  add("beta-start", number, fixed, with_default("The first beta", betas.beta_start))
      .from(0, 1)
      .unless("predict", "flow")
      .unless("schedule", "cosine");
  add("beta-end", number, fixed, with_default("The last beta", betas.beta_end))
      .from(0, 1)
      .unless("predict", "flow")
      .unless("schedule", "cosine");
  add("zero-snr", flag, fixed, "Rescale the schedule to end in pure noise [off]")
      .unless("predict", "flow");
  add("predict", word, fixed, "[the recipe's]").one_of(kPredictions);
  add("flow-shift", number, fixed,
      "For flow matching: above 1, shifts the timesteps towards high noise [1]")
      .from(Schedule::kLeastShift, Schedule::kMostShift)
      .only_if("predict", {"flow"});
  add("loss", word, fixed, "[simple; hybrid with a learned variance]")
      .one_of(kLosses)
      .sets(
          "loss", [](const O& o) { return o.loss ? Json(kLosses.of(*o.loss)) : Json(); },
          [](const std::string& word, O& o) { o.loss = kLosses.parse(word, "loss"); });
  add("snr-gamma", number, fixed, "The cap on the signal-to-noise ratio in the min-snr loss")
      .from(kTiny, kHuge)
      .only_if("loss", {"min-snr"})
      .sets("objective.snr_gamma", &O::objective, &ObjectiveOptions::snr_gamma);
  add("draw-t", word, fixed,
      "how timesteps are sampled; log-normal makes ln(noise / signal) normal")
      .one_of(Choice{{"uniform", "log-normal"}})
      .sets(
          "objective.log_sigma",
          [](const O& o) { return o.objective.log_sigma ? "log-normal" : "uniform"; },
          [](const Json& word, O& o) {
            if (word == "log-normal") o.objective.log_sigma = LogNormal();
          });
  add("log-sigma-mean", number, fixed, "Mean of ln(noise / signal), for log-normal timesteps")
      .from(-10, 10)
      .only_if("draw-t", {"log-normal"})
      .sets("objective.log_sigma.mean", &LogNormal::mean);
  add("log-sigma-std", number, fixed,
      "Standard deviation of ln(noise / signal), for log-normal timesteps")
      .from(0.01, 100)
      .only_if("draw-t", {"log-normal"})
      .sets("objective.log_sigma.deviation", &LogNormal::deviation);
  add("variance", word, fixed, "[the model's]").one_of(kVariances).unless("predict", "flow");

  // Labels.
  add("conditional", flag, fixed,
      "Train on the data's labels [off, unless the model and the data have them]")
      .sets("conditional", &O::conditional);
  add("label-dropout", number, fixed, "Fraction of labels dropped, for classifier-free guidance")
      .from(0, 0.999)
      .only_if("conditional", {Json(true)})
      .sets("label_dropout", &O::label_dropout);
  add("single-image-classes", flag, fixed,
      "Train on labels even if most images are alone in their class [off]");
  add("every-row-a-class", flag, fixed,
      "The model's last label row is a class, and not \"no label\" [as ddpm.json or the data "
      "says]");

  // Other conditions.
  add("condition", text, changeable,
      "Images to condition on, in any format of the data; files are paired with the data by name, "
      "and "
      "arrays by position [none]");
  add("condition-layout", word, changeable, "Axes of the condition's array [as the data's]");
  add("condition-range", text, changeable,
      "Range of the condition's values [as the data's, if it suits]");
  add("condition-channels", integer, fixed,
      "Convert the condition's images to this many channels [as they are]")
      .from(1, kMostWidth);
  add("condition-columns", list, fixed,
      "Numbers to condition on, as A,B: columns of the metadata, or arrays of an .npz [a trained "
      "model's, or none]");
  add("condition-dropout", number, fixed,
      with_default("Fraction of the condition's images and numbers dropped, for guidance",
                   O().label_dropout))
      .from(0, 0.999)
      .sets("condition_dropout", &O::condition_dropout);

  // What is saved and shown.
  add("save-every", integer, changeable,
      fmt::format("Steps between checkpoints; 0 for only the last [{}, or a 200th of the run]",
                  O().save_every))
      .from(0, kMostSteps)
      .sets("save_every", &O::save_every);
  add("preview-every", integer, changeable,
      "Steps between preview grids; 0 for none [as for checkpoints, or a fifth of a short run]")
      .from(0, kMostSteps)
      .sets("preview_every", &O::preview_every);
  add("eval-every", integer, changeable,
      "Steps between held-out losses; 0 for none [as for checkpoints]")
      .from(0, kMostSteps)
      .sets("eval_every", &O::eval_every);
  add("fd-every", integer, changeable,
      "Steps between Frechet distances; the best-scoring model is kept as best/ [0: none]")
      .from(0, kMostSteps)
      .sets(
          "fd_every", [](const O& o) { return o.fd_every != 0 ? Json(o.fd_every) : Json(); },
          [](int64_t steps, O& o) { o.fd_every = steps; });
  add("fd-count", integer, changeable,
      "Samples, and real images, for each Frechet distance [1000; 10000 on a GPU]")
      .from(kLeastImages, 1e7)
      .only_if("fd-every")
      .sets("fd_count", &O::fd_count);
  add("features", text, changeable,
      "The DINOv2 model whose features are compared: a folder, or a name on the hub")
      .only_if("fd-every")
      .sets(
          "features", [](const O& o) { return o.features; },
          [](const std::string& name, O& o) { o.features = path_from_toml(name); });
  add("keep", integer, changeable, "Checkpoints to keep").from(1, 1e6).sets("keep", &O::keep);

  // Where it runs.
  add("stream", flag, changeable,
      "Feed batches from the host [on a GPU, only if the data does not fit]")
      .sets("stream", &O::stream);
  add("seed", integer, fixed, "Seed of the weights, the noise and the data's order")
      .from(0, 0x1p64)
      .sets("seed", &O::seed);
  add("device", word, changeable, "auto|cpu|cuda|cuda:N [auto]");
  add("precision", word, changeable,
      "[bf16 on a GPU, and for training on AMD Zen 4 and later; fp16 for training on a card "
      "without bf16; otherwise fp32]")
      .one_of(kPrecisions);
  add("threads", integer, not_stored, "CPU threads [every core]").from(1, 4096);

  // By these a run knows its own checkpoints, and finds data that has moved with it.
  add("origin", text, fixed, "");
  add("data-from-run", text, changeable, "");
  add("condition-from-run", text, changeable, "");
  return {rows.begin(), rows.end()};
}

}  // namespace

const std::vector<TrainOption>& train_options() {
  static const std::vector<TrainOption> table = make_table();
  return table;
}

const TrainOption* find_train_option(std::string_view key) {
  const auto found = std::ranges::find(train_options(), key, &TrainOption::key);
  return found == train_options().end() ? nullptr : &*found;
}

}  // namespace ddpm
