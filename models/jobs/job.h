// What training, sampling, scoring and timing have in common: a device, the other processes,
// someone to tell, and data named by flags.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "engine/data/dataset.h"
#include "engine/io/config_reader.h"
#include "kernels/cluster/process_group.h"
#include "models/model_spec.h"

namespace ddpm {

struct Progress {
  const char* activity;  // "training"
  int64_t done, total;
  double images_each = 0;  // for a rate in images a second; 0 for none
  std::string note = {};   // "loss 0.0421"
};

struct Job {
  ProcessGroup& group;
  OnNotice notice = [](const std::string&) {};
  std::function<void(const Progress&)> progress = [](const Progress&) {};
};

struct DeviceFlags {
  std::optional<std::string> device, precision;
  std::optional<int64_t> threads;
  std::map<std::string, std::string> variants = {};  // as Tuning's; a run does not store them
};

// Opens the device, makes it current, and says which it is. A new training run takes fp16 on a card
// without bf16, unless the flags name a precision.
void start_device(const DeviceFlags& flags, const Job& job, bool starts_a_run = false);

// "32" or "24x40", into a shape without channels.
ImageShape parse_size(const std::string& text);

struct DataFlags {
  std::optional<std::string> path, size, layout, range;
  std::optional<int64_t> channels;
};

// `wanted` gives whatever the flags leave open; its zeros are left to the data.
Data load_data(const DataFlags& flags, ImageShape wanted, const Job& job);

// "all", "train" or "test". By default the test split, where there is one.
Dataset choose_split(const Data& data, const std::optional<std::string>& split);

// Warns of a schedule that leaves some of the image in x_T.
void warn_of_schedule(const Schedule& schedule, const Job& job);

// The memory that this rank may plan on: on the CPU, the machine's ranks share it.
size_t memory_for_rank(const Job& job);

// Of a batch that was not given, as much of `usual` as fits; a given one fits or is refused.
// `build(batch)` makes the tensors and prepares the programs. It also refuses a wish for a variant
// that none of them can take.
int fitting_batch(std::optional<int64_t> given, int64_t usual, const Job& job,
                  const std::function<void(int)>& build);

// Calls `plan` on every rank, on rank 0 first, so that all take its library plans. Resuming can
// then restore every rank's rounding from one checkpoint.
void plan_as_rank_zero(const Job& job, const std::function<void()>& plan);

}  // namespace ddpm
