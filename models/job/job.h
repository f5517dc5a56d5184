// What long work needs besides its inputs: the other processes, and someone to tell.
#pragma once

#include <functional>
#include <string>

#include "kernels/cluster/process_group.h"

namespace ddpm {

struct Progress {
  const char* activity;  // "training"
  int64_t done, total;
  double images_each = 0;    // for a rate in images a second; 0 for none
  std::string note = {};     // "loss 0.0421"
  bool is_in_a_run = false;  // which must be asked to stop, so that it saves first
};

inline ProcessGroup& this_process_alone() {
  static const auto group = single_process();
  return *group;
}

// By default it is one process, and says nothing.
struct Job {
  ProcessGroup& group = this_process_alone();
  // For what a user should know but that stops nothing.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  // It may throw, to stop the work.
  std::function<void(const Progress&)> progress = [](const Progress&) {};

  // For work that counts images.
  auto counting(const char* activity) const {
    return [this, activity](int64_t done, int64_t total) { progress({activity, done, total, 1}); };
  }
  // For a model's files. Small ones show nothing.
  auto on_download() const {
    return [show = progress](int64_t bytes, int64_t total) {
      constexpr int kMebi = 20;
      if (total >> kMebi > 0) show({"downloading MiB", bytes >> kMebi, total >> kMebi});
    };
  }
};

}  // namespace ddpm
