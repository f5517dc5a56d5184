// What a network has made of some images, such as their features or latents, in the cache.
#pragma once

#include <string>
#include <vector>

namespace ddpm {

// `subject` is the images' fingerprint, and `maker` all else that the values depend on.
struct CachedFloats {
  std::string subject, maker;

  // Nothing if they are missing or damaged.
  std::vector<float> read() const;
  void write(const std::vector<float>& values) const;
};

}  // namespace ddpm
