// Everything about a model but its weights.
#pragma once

#include <string>
#include <vector>

#include "models/diffusion/scheduler_json.h"
#include "models/training_record.h"
#include "models/unet/blocks.h"
#include "models/unet/config.h"

namespace ddpm {

class CheckpointFile;

constexpr int kUnknownClass = -1;

struct ModelSpec {
  UNetConfig unet;
  SchedulerConfig scheduler;
  // One for each class; empty if the folder has none.
  std::vector<std::string> class_names;
  bool knows_no_label = true;  // false if it was trained without label dropout
  Initialisation initialisation = Initialisation::pytorch;
  // Usually the label table's last row stands for "no label". diffusers' folders do not say.
  bool is_last_row_a_class = false, is_last_row_guessed = false;
  // What its outputs must go through to become pictures; empty if they are pictures.
  std::string autoencoder = std::string();
  // Absent for the models of other programs, and of earlier releases.
  std::optional<TrainingRecord> training = std::nullopt;

  bool takes_labels() const { return unet.classes.has_value(); }
  int no_label() const { return unet.classes.value_or(1) - 1; }
  int class_count() const { return no_label() + (is_last_row_a_class ? 1 : 0); }
  void take_every_row_as_a_class();
  // A class's name, or else a row's number.
  int label_named(const std::string& name) const;
  // The row of each of some data's classes, or kUnknownClass.
  std::vector<int> rows_of_classes(const std::vector<std::string>& names) const;
};

// What diffusers has no key for, as the pipeline folder's ddpm.json.
Json label_notes_json(const ModelSpec& spec);
// All but the training record, whose digests lie elsewhere.
void read_label_notes(const Json& json, const std::string& source, ModelSpec& spec);

// The three configs in one object, for a checkpoint.
Json model_spec_json(const ModelSpec& spec);
ModelSpec read_model_spec(const CheckpointFile& checkpoint, const OnNotice& on_notice);

}  // namespace ddpm
