// Everything about a model but its weights.
#pragma once

#include <string>
#include <vector>

#include "models/autoencoder/autoencoder.h"
#include "models/conditions.h"
#include "models/data/data_source.h"
#include "models/diffusion/scheduler_json.h"
#include "models/network/architecture.h"

namespace ddpm {

class CheckpointFile;

constexpr int kUnknownClass = -1;

struct ModelSpec {
  NetworkConfig network;
  SchedulerConfig scheduler;
  // One for each class; empty if the folder has none.
  std::vector<std::string> class_names;
  bool knows_no_label = true;  // false if it was trained without label dropout
  // Usually the label table's last row stands for "no label". diffusers' folders do not say.
  bool is_last_row_a_class = false, is_last_row_guessed = false;
  // What its outputs must go through to become pictures. If that cannot be run here, only its name
  // is known, and the model takes and gives latents.
  std::shared_ptr<const Autoencoder> autoencoder = nullptr;
  std::string absent_autoencoder = std::string();
  // Absent for the models of other programs, and of earlier releases.
  std::optional<TrainingRecord> training = std::nullopt;
  Conditions conditions = Conditions();
  Units units = Units();  // of its data and its samples

  bool takes_labels() const { return network.label_rows.has_value(); }
  int no_label() const { return network.label_rows.value_or(1) - 1; }
  int class_count() const { return no_label() + (is_last_row_a_class ? 1 : 0); }
  void take_every_row_as_a_class();
  // Where the folder does not say what the last row is: as the caller says, or else by the number
  // of classes that the data has, if there is data. Failing both, it stays "no label", with a
  // notice.
  void settle_last_row(std::optional<bool> is_a_class, size_t data_classes,
                       const OnNotice& on_notice);
  // A class's name, or else a row's number.
  int label_named(const std::string& name) const;
  // The row of each of some data's classes, or kUnknownClass.
  std::vector<int> rows_of_classes(const std::vector<std::string>& names) const;

  // Of x_t: what the network takes, less the conditions' channels.
  ImageShape noised_shape() const;
  // Of its data and its samples. The sides are 0 if they are not known.
  ImageShape picture_shape() const;
  // What the network sees of such pictures. It refuses a size that cannot be taken.
  ImageShape network_shape(ImageShape picture) const;
  // Of the condition's pictures; 0 if it takes none.
  int condition_picture_channels() const;
  // Latents and standard values have no range, so they are never clipped.
  bool is_unbounded() const { return autoencoder || !units.empty(); }
  void use_autoencoder(std::shared_ptr<const Autoencoder> coder);
  // Refuses a network whose channels do not suit its conditions, its units and its variance.
  void check_channels(const std::string& source) const;

  // Sets the network's size and channels for these pictures, its conditions and its variance.
  void fit_to_images(ImageShape shape);
  // Gives it the conditions and the units of this data. Where it has units already, they stay.
  void fit_to_data(const Dataset& images);
  // With its columns and the channels of its condition, where the source leaves those open.
  DataSource with_own_conditions(DataSource source) const;
  // The data as the network must see it, in the model's units. It refuses other conditions.
  Dataset in_model_units(Dataset images) const;
  Data in_model_units(Data data) const;
  Dataset condition_in_model_units(Dataset condition) const;
  // If the model's units leave this data far from standard, as degrees do where kelvin were.
  void warn_of_other_units(const Dataset& images, const OnNotice& on_notice) const;
  // Gives it a row for each of these classes, and one for "no label". With none, it has no table.
  void fit_to_classes(const std::vector<std::string>& names);
  // Refuses pictures for a model that takes latents, and latents for one that encodes pictures.
  void check_kind_of_data(const Dataset& images) const;
};

// What diffusers has no key for, as the pipeline folder's ddpm.json.
Json model_notes_json(const ModelSpec& spec);
// All but the training record, whose digests lie elsewhere.
void read_model_notes(const Json& json, const std::string& source, ModelSpec& spec);

// The three configs in one object, for a checkpoint.
Json model_spec_json(const ModelSpec& spec);
ModelSpec read_model_spec(const CheckpointFile& checkpoint, const Job& job);

}  // namespace ddpm
