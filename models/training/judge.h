// The Fréchet distance of a run's samples from its data: what `ddpm eval --metric fd` gives.
#pragma once

#include "models/quality/features.h"
#include "models/training/trainee.h"
#include "models/training/trainer.h"

namespace ddpm {

class Judge {
 public:
  // It only plans: `load` brings the weights of the features' network.
  Judge(const Trainee& trainee, const Data& data, const TrainerOptions& options,
        const Dinov2Config& network, int batch);
  void load(const Dinov2Folder& folder, const OnNotice& on_notice);

  int64_t count() const { return count_; }
  // Collective; the figure is on rank 0.
  double distance(ProcessGroup& group, const FeatureTaker::OnProgress& on_progress);

 private:
  int64_t count_;
  int batch_;
  Dataset real_;
  std::vector<int32_t> labels_;  // of the samples, if the network takes any
  std::optional<Features> real_features_;
  Sampler sampler_;
  FeatureTaker features_;
  OnNotice on_notice_;
};

}  // namespace ddpm
