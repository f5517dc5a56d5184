#include "models/quality/distances.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "kernels/core/check.h"
#include "kernels/cpu/linear_algebra.h"
#include "kernels/cpu/tasks.h"

namespace ddpm {
namespace {

constexpr int64_t kTileRows = 256;

// As for_each_task, which keeps BLAS on one thread, but the work may throw.
void for_each_with_blas(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  std::vector<std::exception_ptr> failures(count);
  cpu::for_each_task(threads, count, [&](int64_t task, int /*worker*/) {
    try {
      work(task);
    } catch (...) {
      failures[task] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

std::vector<double> tile_from(const Features& features, int64_t first) {
  const auto values = features.values.begin();
  return {values + first * features.width,
          values + std::min(first + kTileRows, features.count()) * features.width};
}

// Calls `visit(i, j, a[i]·b[j])` for every j, and every i of the tile that starts at `first`.
template <class Visit>
void each_dot_product(const Features& a, int64_t first, const Features& b, const Visit& visit) {
  const std::vector<double> rows = tile_from(a, first);
  for (int64_t start = 0; start < b.count(); start += kTileRows) {
    const std::vector<double> dots = cpu::dot_products(rows, tile_from(b, start), a.width);
    const int64_t columns = std::min(kTileRows, b.count() - start);
    for (int64_t i = 0; i < std::ssize(dots) / columns; ++i) {
      for (int64_t j = 0; j < columns; ++j) visit(first + i, start + j, dots[i * columns + j]);
    }
  }
}

struct Gaussian {
  std::vector<double> mean, covariance;
};

Gaussian gaussian_of(const Features& features) {
  const int64_t width = features.width, count = features.count();
  Gaussian fit = {std::vector<double>(width), std::vector<double>(width * width)};
  for (int64_t i = 0; i < count * width; ++i) fit.mean[i % width] += features.values[i];
  for (double& sum : fit.mean) sum /= static_cast<double>(count);
  for (int64_t first = 0; first < count; first += kTileRows) {
    const int64_t rows = std::min(kTileRows, count - first);
    std::vector<double> centred(width * rows);  // transposed
    for (int64_t i = 0; i < rows * width; ++i) {
      centred[i % width * rows + i / width] =
          features.values[first * width + i] - fit.mean[i % width];
    }
    const std::vector<double> part = cpu::dot_products(centred, centred, rows);
    for (size_t i = 0; i < part.size(); ++i)
      fit.covariance[i] += part[i] / static_cast<double>(count - 1);
  }
  return fit;
}

// Σ₁Σ₂ has the eigenvalues of the symmetric R·Σ₂·Rᵀ, where Σ₁ = Rᵀ·R.
double trace_of_root(const Gaussian& one, const Gaussian& other) {
  const auto width = static_cast<int>(one.mean.size());
  const auto root = [](double value) { return std::sqrt(std::max(value, 0.0)); };
  cpu::Eigen eigen = cpu::symmetric_eigen(one.covariance, width, true);
  std::vector<double>& r = eigen.vectors;
  for (size_t i = 0; i < r.size(); ++i) r[i] *= root(eigen.values[i / width]);
  const std::vector<double> product =
      cpu::dot_products(cpu::dot_products(r, other.covariance, width), r, width);
  double trace = 0;
  for (const double value : cpu::symmetric_eigen(product, width, false).values)
    trace += root(value);
  return trace;
}

Features subset_of(const Features& all, int64_t count, std::mt19937_64& random) {
  Features subset = {all.width};
  for (int64_t i = 0; subset.count() < count; ++i) {  // Knuth's selection sampling
    if (static_cast<int64_t>(random() % (all.count() - i)) >= count - subset.count()) continue;
    const auto row = all.values.begin() + i * all.width;
    subset.values.insert(subset.values.end(), row, row + all.width);
  }
  return subset;
}

// Within one set, a point is not paired with itself.
double mean_kernel(const Features& a, const Features& b) {
  const bool is_one_set = &a == &b;
  double sum = 0;
  for (int64_t first = 0; first < a.count(); first += kTileRows) {
    each_dot_product(a, first, b, [&](int64_t i, int64_t j, double dot) {
      const double base = dot / a.width + 1;
      if (!is_one_set || i != j) sum += base * base * base;
    });
  }
  return sum / static_cast<double>(a.count() * (b.count() - (is_one_set ? 1 : 0)));
}

std::vector<double> squared_norms(const Features& features) {
  std::vector<double> norms(features.count());
  for (size_t i = 0; i < features.values.size(); ++i)
    norms[i / features.width] += std::pow(features.values[i], 2);
  return norms;
}

// Calls `visit(i, j, ‖a[i] − b[j]‖²)` for every pair. Each i is left to one thread.
template <class Visit>
void each_squared_distance(const Features& a, const Features& b, int threads, const Visit& visit) {
  const std::vector<double> a_norms = squared_norms(a), b_norms = squared_norms(b);
  for_each_with_blas(ceil_div(a.count(), kTileRows), threads, [&](int64_t tile) {
    each_dot_product(a, tile * kTileRows, b, [&](int64_t i, int64_t j, double dot) {
      // Rounding must not decide whether two equal points lie apart.
      const double both = a_norms[i] + b_norms[j], squared = both - 2 * dot;
      visit(i, j, squared > 1e-13 * both ? squared : 0);
    });
  });
}

void check_sets(const Features& one, const Features& other) {
  DDPM_REQUIRE(one.width == other.width && std::min(one.count(), other.count()) >= kLeastImages,
               "a distance needs at least {} images in each set, and there are {} and {}",
               kLeastImages, one.count(), other.count());
}

}  // namespace

double frechet_distance(const Features& real, const Features& drawn, int threads) {
  check_sets(real, drawn);
  std::array<Gaussian, 2> fits;
  for_each_with_blas(2, threads,
                     [&](int64_t side) { fits[side] = gaussian_of(side == 0 ? real : drawn); });
  double distance = 0;
  for_each_with_blas(1, threads,
                     [&](int64_t /*task*/) { distance = -2 * trace_of_root(fits[0], fits[1]); });
  for (int64_t i = 0; i < real.width; ++i) {
    distance += std::pow(fits[0].mean[i] - fits[1].mean[i], 2);
    for (const Gaussian& fit : fits) distance += fit.covariance[i * real.width + i];
  }
  return std::max(distance, 0.0);
}

double kernel_distance(const Features& real, const Features& drawn, uint64_t seed, int threads) {
  check_sets(real, drawn);
  const int64_t size = std::min({int64_t{1000}, real.count(), drawn.count()});
  const bool takes_all = real.count() == size && drawn.count() == size;
  std::vector<double> scores(takes_all ? 1 : 100);
  for_each_with_blas(std::ssize(scores), threads, [&](int64_t subset) {
    std::mt19937_64 random(seed * scores.size() + subset);
    const Features x = subset_of(real, size, random), y = subset_of(drawn, size, random);
    scores[subset] = mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y);
  });
  return std::accumulate(scores.begin(), scores.end(), 0.0) / static_cast<double>(scores.size());
}

double share_inside(const Features& points, const Features& set, int threads) {
  check_sets(points, set);
  std::array<double, kNeighbours> far{};
  far.fill(INFINITY);
  std::vector nearest(set.count(), far);  // rising
  each_squared_distance(set, set, threads, [&](int64_t i, int64_t j, double squared) {
    if (i == j || squared >= nearest[i].back()) return;
    nearest[i].back() = squared;
    std::sort(nearest[i].begin(), nearest[i].end());
  });
  std::vector<char> is_inside(points.count());
  each_squared_distance(points, set, threads, [&](int64_t i, int64_t j, double squared) {
    if (squared < nearest[j].back()) is_inside[i] = 1;
  });
  return static_cast<double>(std::count(is_inside.begin(), is_inside.end(), 1)) /
         static_cast<double>(points.count());
}

PrecisionAndRecall precision_and_recall(const Features& real, const Features& drawn, uint64_t seed,
                                        int threads) {
  std::mt19937_64 random(seed);
  const Features x = subset_of(real, std::min(real.count(), kMostPrecisionPoints), random);
  const Features y = subset_of(drawn, std::min(drawn.count(), kMostPrecisionPoints), random);
  return {share_inside(y, x, threads), share_inside(x, y, threads), x.count(), y.count()};
}

std::vector<Neighbour> nearest_neighbours(const Features& points, const Features& set,
                                          int threads) {
  std::vector<Neighbour> nearest(points.count(), {0, INFINITY});
  each_squared_distance(points, set, threads, [&](int64_t i, int64_t j, double squared) {
    if (squared < nearest[i].distance) nearest[i] = {j, squared};
  });
  for (Neighbour& neighbour : nearest) neighbour.distance = std::sqrt(neighbour.distance);
  return nearest;
}

std::vector<std::vector<Neighbour>> neighbours_within(const std::vector<int64_t>& members,
                                                      const Features& set, int threads) {
  Features points = {set.width};
  for (const int64_t member : members) {
    const auto row = set.values.begin() + member * set.width;
    points.values.insert(points.values.end(), row, row + set.width);
  }
  std::vector<std::vector<Neighbour>> nearest(members.size());  // rising
  each_squared_distance(points, set, threads, [&](int64_t i, int64_t j, double squared) {
    std::vector<Neighbour>& own = nearest[i];
    const double distance = std::sqrt(squared);
    if (squared == 0 || (own.size() == kNeighbours && distance >= own.back().distance)) return;
    own.insert(std::ranges::upper_bound(own, distance, {}, &Neighbour::distance), {j, distance});
    if (own.size() > kNeighbours) own.pop_back();
  });
  return nearest;
}

}  // namespace ddpm
