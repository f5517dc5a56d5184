// The options of a training run. This one table drives the flags, config files, Python's keywords,
// the checks of ranges, the help, what a run stores, and what a resume may change.
#pragma once

#include <string>
#include <vector>

#include "engine/io/json.h"
#include "models/training/trainer.h"

namespace ddpm {

constexpr int kMostBatch = 1 << 20;
// Each part is recorded anew, so the program grows with their number.
constexpr int kMostAccumulations = 256;

enum class OnResume {
  fixed,       // it defines the run
  changeable,  // a new value replaces the stored one
  not_stored,  // it belongs to one command
};

struct TrainOption {
  // A word is text in which letter case does not matter.
  enum class Type { flag, integer, number, text, word, list };

  // The option has a use only if another is one of `values`, or else only if it is not.
  struct Condition {
    std::string key;
    std::vector<Json> values;  // none for any value
    bool excludes = false;
  };

  std::string key;
  Type type;
  OnResume on_resume;
  // The run's own notes have none, and only files hold them.
  std::string help;
  bool is_listed = true;  // in the help
  double least = 0, most = 0;
  std::vector<std::string> words = std::vector<std::string>();  // if only these are allowed
  std::vector<Condition> conditions = std::vector<Condition>();

  // What the library calls it: its member of TrainerOptions, if it has one. Those that have none
  // say how the model is made, the data read and the device opened, and run_setup.cpp acts on them.
  std::string name = std::string();
  std::function<Json(const TrainerOptions&)> read = nullptr;  // null if it is not set
  std::function<void(const Json&, TrainerOptions&)> write = nullptr;
};

const std::vector<TrainOption>& train_options();
// Null if there is none.
const TrainOption* find_train_option(std::string_view key);

}  // namespace ddpm
