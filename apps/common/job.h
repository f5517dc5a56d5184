// What every job has: the other processes, and someone to tell.
#pragma once

#include <functional>
#include <string>

#include "engine/io/config_reader.h"
#include "kernels/cluster/process_group.h"
#include "kernels/core/check.h"

namespace ddpm {

struct Progress {
  const char* activity;  // "training"
  int64_t done, total;
  double images_each = 0;    // for a rate in images a second; 0 for none
  std::string note = {};     // "loss 0.0421"
  bool is_in_a_run = false;  // which must be asked to stop, so that it saves first
};

struct Job {
  ProcessGroup& group;
  OnNotice notice = [](const std::string&) {};
  std::function<void(const Progress&)> progress = [](const Progress&) {};

  // For a model's files. Small ones show nothing.
  auto on_download() const {
    return [this](int64_t bytes, int64_t total) {
      constexpr int kMebi = 20;
      if (total >> kMebi > 0) progress({"downloading MiB", bytes >> kMebi, total >> kMebi});
    };
  }
};

}  // namespace ddpm
