// The one loop that samples a plan's images, batch by batch and over all ranks.
#pragma once

#include <span>

#include "models/autoencoder/coder.h"
#include "models/sampling/sample_plan.h"

namespace ddpm {

// Every rank is called in each round, with its own images of it, which may be none. They are in the
// data's units. The rounds, and within them the ranks, are in the images' order.
using TakeImages = std::function<void(std::span<const float>)>;

class ImageSampler {
 public:
  // It records and prepares the reverse step, and runs nothing yet.
  ImageSampler(Model model, SamplePlan plan, int batch);
  // With the plan's batch, or else with as large a one as fits.
  static ImageSampler fitting(const Model& model, const SamplePlan& plan, const Job& job);

  const SamplePlan& plan() const { return plan_; }
  int steps() const { return sampler_.steps(); }
  // How often one process takes an image through the network.
  int64_t passes() const;
  // Of those passes.
  double flops();

  // Collective. Progress is shown after every step.
  void draw_images(const Job& job, const TakeImages& take, const char* activity = "sampling");
  // The same into memory, on rank 0.
  Images images(const Job& job, const char* activity = "sampling");

 private:
  std::vector<float> to_network(const std::vector<float>& pictures);
  std::vector<float> to_pictures(const std::vector<float>& values);
  // Returns them as pictures.
  GivenImages::Batch place_given_images(int64_t first);
  // Those of `count` images from `first`, as the network takes them.
  std::vector<float> joined_conditions(int64_t first, int count);
  std::vector<float> results(int64_t count, const GivenImages::Batch& given);

  Model model_;
  SamplePlan plan_;
  int batch_;
  Sampler sampler_;
  std::optional<Coder> encoder_, decoder_;  // of a latent model, if they are needed
};

}  // namespace ddpm
