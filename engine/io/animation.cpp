#ifdef DDPM_WITH_VIPS
#include <vips/vips8>
#endif

#include "engine/io/grid.h"
#include "engine/io/images.h"
#include "engine/io/text.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr int64_t max_gif_pixels = int64_t{1} << 28;  // over all frames

bool names_gif(const Path& path) { return lower_case(path.extension().string()) == ".gif"; }

std::string encode_strip(std::span<const Images> frames) {
  const int64_t count = frames[0].count(), values = frames[0].shape.values();
  const auto columns = static_cast<int>(frames.size());
  const ImageGrid grid(frames[0].shape, count * columns, columns);
  Picture picture = grid.blank_picture();
  for (int frame = 0; frame < columns; ++frame) {
    for (int64_t i = 0; i < count; ++i) {
      const auto image = std::span(frames[frame].values).subspan(i * values, values);
      grid.draw(i * columns + frame, image, picture);
    }
  }
  return encode_png(picture);
}

std::string encode_gif([[maybe_unused]] std::span<const Images> frames, const Path& path) {
#ifdef DDPM_WITH_VIPS
  // libvips takes an animation as one tall image, cut into pages.
  const ImageShape page = ImageGrid(frames[0].shape, frames[0].count(), 0).shape();
  std::vector<uint8_t> pages;
  pages.reserve(page.values() * frames.size());
  for (const Images& frame : frames) {
    const Picture picture = make_grid(frame);
    pages.insert(pages.end(), picture.pixels.begin(), picture.pixels.end());
  }
  std::vector<int> delays_ms(frames.size(), 100);
  delays_ms.back() = 2000;  // time to look at the result
  try {
    vips::VImage tall = vips::VImage::new_from_memory(pages.data(), pages.size(), page.width,
                                                      page.height * static_cast<int>(frames.size()),
                                                      page.channels, VIPS_FORMAT_UCHAR)
                            .copy(vips::VImage::option()->set(
                                "interpretation", page.channels == 3 ? VIPS_INTERPRETATION_sRGB
                                                                     : VIPS_INTERPRETATION_B_W));
    tall.set("page-height", page.height);
    tall.set("delay", delays_ms);
    tall.set("loop", 0);
    void* buffer = nullptr;
    size_t size = 0;
    tall.write_to_buffer(".gif", &buffer, &size);
    const std::unique_ptr<void, void (*)(void*)> owner(buffer, g_free);
    return {static_cast<const char*>(buffer), size};
  } catch (const vips::VError& error) {
    fail("cannot encode {}: {}", shown(path), excerpt(error.what()));
  }
#else
  fail("writing {} needs libvips", shown(path));
#endif
}

}  // namespace

void check_animation(const Path& path, ImageShape shape, int64_t count, int frames) {
  DDPM_REQUIRE(names_gif(path) || lower_case(path.extension().string()) == ".png",
               "cannot tell what to write to {}; end it with .png (a strip) or .gif (an animation)",
               shown(path));
  DDPM_REQUIRE(frames > 0, "{} needs at least one frame", shown(path));
  const ImageShape page = ImageGrid(shape, count, names_gif(path) ? 0 : 1).shape();
  if (names_gif(path)) {
    const int64_t pixels = int64_t{page.height} * page.width * frames;
    DDPM_REQUIRE(pixels <= max_gif_pixels,
                 "{} would hold {} pixels, and the limit is {}; ask for fewer images or frames",
                 shown(path), pixels, max_gif_pixels);
    start_vips("writing " + shown(path));
  } else {
    const ImageGrid strip(shape, count * frames, frames);
  }
  const AtomicFile trial(path);
}

void write_animation(const Path& path, std::span<const Images> frames) {
  DDPM_REQUIRE(!frames.empty() && frames[0].shape.values() > 0, "{} needs at least one frame",
               shown(path));
  for (const Images& frame : frames) {
    DDPM_REQUIRE(frame.shape == frames[0].shape && frame.values.size() == frames[0].values.size(),
                 "the frames of {} differ in shape", shown(path));
  }
  check_animation(path, frames[0].shape, frames[0].count(), static_cast<int>(frames.size()));
  write_atomically(path, names_gif(path) ? encode_gif(frames, path) : encode_strip(frames));
}

}  // namespace ddpm
