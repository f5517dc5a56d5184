// Trying a variant of attention on noise, against float64. No Program may be recording.
#pragma once

#include "engine/ops/attention.h"

namespace ddpm {

class AttentionTrial {
 public:
  // Each queues one pass, as often as it is called, and returns what a launch observer counted.
  struct Passes {
    std::function<LaunchCounters()> forward, backward;
  };

  AttentionTrial(const kernels::AttentionShape& shape, bool with_backward);

  Passes prepare(const std::string& variant);
  // `run` queues the passes that were prepared last.
  Verdict judge(const std::function<void()>& run) const;

 private:
  // A place in y or in the gradient, and what belongs there.
  using Expected = std::vector<std::pair<int64_t, double>>;

  // Of some queries of one head. Only they keep their dy, so only they add to its dk and dv.
  void expect_head(int image, int head, const std::vector<float>& qkv,
                   const std::vector<float>& keys, std::vector<float>& dy);

  kernels::AttentionShape shape_;
  AttentionTensors inputs_;
  Tensor dy_;
  Tensor results_[2];  // y, and the gradient
  Expected expected_[2];
};

}  // namespace ddpm
