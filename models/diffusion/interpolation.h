// Between two images, by way of the noise that DDIM draws each from (Song et al., section 5.3).
#pragma once

#include <span>
#include <vector>

namespace ddpm {

// Along the great circle from a (share 0) to b (share 1). A straight line would pass through
// shorter vectors than Gaussian noise ever gives.
std::vector<float> slerp(std::span<const float> a, std::span<const float> b, double share);

}  // namespace ddpm
