// RUN/best: the model with the lowest Fréchet distance so far, and its score.json.
#pragma once

#include <cmath>

#include "models/training/run_folder.h"

namespace ddpm {

class BestModel {
 public:
  // Refuses a folder that was scored in other features or on another count: the two do not compare.
  // A run that does not resume starts with none.
  BestModel(const RunPaths& paths, const std::string& features, int64_t count, bool resumes);

  bool is_beaten_by(double distance) const { return distance < distance_; }
  // The score is written last. A run that is killed in between takes this step again.
  void replace(int64_t step, double distance, const std::function<void(const Path&)>& write_model,
               const OnNotice& on_notice);

 private:
  RunPaths paths_;
  Path folder_;
  bool is_outdated_ = false;
  Json score_;
  double distance_ = INFINITY;
};

}  // namespace ddpm
