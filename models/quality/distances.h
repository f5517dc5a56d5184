// How far two sets of features lie apart, by dgm-eval's conventions (Stein et al. 2023). All sums
// are in fp64, over tiles, so memory does not grow with the square of the counts.
#pragma once

#include <cstdint>
#include <vector>

namespace ddpm {

// A DINOv2 by its name on the hub.
constexpr const char* kUsualFeatures = "facebook/dinov2-small";

struct Features {
  int width = 0;
  std::vector<float> values = std::vector<float>();  // a row for each image

  int64_t count() const { return static_cast<int64_t>(values.size()) / width; }
};

// A point's ball reaches its fifth nearest neighbour, so a set needs one more than that.
constexpr int kNeighbours = 5, kLeastImages = kNeighbours + 1;

// ‖μ₁ − μ₂‖² + tr Σ₁ + tr Σ₂ − 2·tr √(Σ₁Σ₂) (Heusel et al. 2017)
double frechet_distance(const Features& real, const Features& drawn, int threads);

// The unbiased MMD² under k(x, y) = (x·y / width + 1)³ (Bińkowski et al. 2018), as the mean over
// 100 subsets of up to 1,000 a side. It can be negative.
double kernel_distance(const Features& real, const Features& drawn, uint64_t seed, int threads);

// The share of `points` that lie in some ball of `set` (Kynkäänniemi et al. 2019). With the real
// images as the set it is precision, and with the samples, recall.
double share_inside(const Features& points, const Features& set, int threads);

// Balls shrink as a set grows, so both figures are of at most this many random points a side.
constexpr int64_t kMostPrecisionPoints = 10'000;

struct PrecisionAndRecall {
  double precision = 0, recall = 0;
  int64_t real_count = 0, drawn_count = 0;  // that they are of
};
PrecisionAndRecall precision_and_recall(const Features& real, const Features& drawn, uint64_t seed,
                                        int threads);

struct Neighbour {
  int64_t index;
  double distance;
};

// For each point, the nearest of `set`.
std::vector<Neighbour> nearest_neighbours(const Features& points, const Features& set, int threads);
// For each of these members of `set`, up to kNeighbours others: the nearest that differ from it.
std::vector<std::vector<Neighbour>> neighbours_within(const std::vector<int64_t>& members,
                                                      const Features& set, int threads);

}  // namespace ddpm
