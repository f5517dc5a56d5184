// From an embedded ICC profile to sRGB, through Little CMS. libvips would build its tables again
// for each image, which takes longer than decoding a small one.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "engine/io/numbers.h"

namespace ddpm {

// Only builds with libvips have this.
class ColourConversion {
 public:
  // For grey or RGB pixels, which may have a further band. Safe from several threads.
  static std::shared_ptr<const ColourConversion> find(std::string_view profile, int bands,
                                                      NumberFormat format);
  ColourConversion(std::string_view profile, int bands, NumberFormat format);

  // False if the profile is damaged, or is for another kind of pixel.
  bool is_usable() const { return is_usable_; }
  // False if that is so, or if it is sRGB already.
  bool is_needed() const { return transform_ != nullptr; }
  void apply(std::span<std::byte> pixels) const;

 private:
  std::shared_ptr<void> transform_;
  size_t pixel_bytes_;
  bool is_usable_ = false;
};

}  // namespace ddpm
