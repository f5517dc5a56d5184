// Scoring a denoiser on data: the ε-MSE, and the variational bound in bits per dimension.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/data/dataset.h"
#include "engine/program.h"
#include "kernels/cluster/process_group.h"
#include "models/diffusion/objective.h"

namespace ddpm {

enum class Metric { loss, bpd };

// More noise is easier to predict, so the schedule with more of it always has the lower loss.
constexpr const char* kLossCaveat = " (comparable only on the same data and noise schedule)";

struct ScoringOptions {
  Metric metric = Metric::loss;
  Variance variance = Variance::small;  // of the bound
  int batch = 64;
  uint64_t seed = 0;
  bool with_labels = false;  // whether the denoiser takes labels
};

// Only rank 0 of a job gets the figures.
struct Score {
  std::vector<double> by_timestep;  // NaN where nothing was drawn
  // The loss; or the bound, L_T + Σ L_{t−1} + L_0 (Ho et al., eq. 5), and its three parts.
  double total = 0, prior = 0, steps = 0, decoder = 0;
  // Of the total, from how the images' own scores scatter. NaN for one image.
  double standard_error = 0;
};

// The noise depends on the seed and the draw's number alone, so two scorings see the same.
class Scorer {
 public:
  using OnProgress = std::function<void(int64_t done, int64_t total)>;

  Scorer(const Denoiser& denoiser, const Diffusion& diffusion, Dataset data,
         const ScoringOptions& options);

  Program& program() { return program_; }

  // The mean over t of the squared error of ε, from `draws` pairs of image and t. The images are
  // taken in turn, and t is spread evenly.
  Score loss(int64_t draws, ProcessGroup& group, const OnProgress& on_progress = {});
  // Every image at every t.
  Score bound(ProcessGroup& group, const OnProgress& on_progress = {});

 private:
  struct Draw {
    int64_t image;
    int t;
  };

  void record(const Denoiser& denoiser);
  std::vector<double> score_batch(int64_t first, int64_t end,
                                  const std::function<Draw(int64_t)>& draw);
  std::vector<double> mean_by_timestep(int64_t draws, const std::function<Draw(int64_t)>& draw,
                                       ProcessGroup& group, const OnProgress& on_progress,
                                       const std::function<void(int64_t, double)>& on_score);
  std::vector<double> prior_terms() const;

  Diffusion diffusion_;
  Dataset data_;
  ScoringOptions options_;
  Randomness randomness_;
  TrainingImages images_;
  Tensor t_, sums_;
  Program program_;
};

}  // namespace ddpm
