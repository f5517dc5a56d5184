#include "models/diffusion/interpolation.h"

#include <cmath>
#include <numeric>

namespace ddpm {

std::vector<float> slerp(std::span<const float> a, std::span<const float> b, double share) {
  const auto dot = [](auto x, auto y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const double cosine = dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
  double from_a = 1 - share, from_b = share;  // the limit, where no one circle passes through both
  if (std::abs(cosine) < 1 - 1e-6) {
    const double angle = std::acos(cosine);
    from_a = std::sin(from_a * angle) / std::sin(angle);
    from_b = std::sin(from_b * angle) / std::sin(angle);
  }
  std::vector<float> between(a.size());
  for (size_t i = 0; i < a.size(); ++i)
    between[i] = static_cast<float>(from_a * a[i] + from_b * b[i]);
  return between;
}

}  // namespace ddpm
