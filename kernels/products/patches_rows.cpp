// Making patches and collecting terms on the CPU, a pixel's channels at a time.
#include <vector>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/tasks.h"
#include "kernels/products/patches.h"

namespace ddpm {

void make_patches_by_rows(Device& device, const ThinConv& conv, PixelRange pixels, const void* thin,
                          void* patches) {
  const size_t bytes = conv.thin_channels * size_of(conv.type);
  cpu::for_each_task(device.threads, pixels.count, [&](int64_t row, int /*worker*/) {
    const int pixel = pixels.first + static_cast<int>(row), line = pixel / conv.wide_width;
    const int64_t image = line / conv.wide_height;
    const int top = line % conv.wide_height * conv.stride,
              left = pixel % conv.wide_width * conv.stride;
    std::byte* to = static_cast<std::byte*>(patches) + row * conv.taps() * bytes;
    for (int r = 0; r < conv.kernel; ++r) {
      for (int s = 0; s < conv.kernel; ++s, to += bytes) {
        const int i = top + conv.reach(r), j = left + conv.reach(s);
        if (i >= 0 && i < conv.thin_height && j >= 0 && j < conv.thin_width) {
          const int64_t from = (image * conv.thin_height + i) * conv.thin_width + j;
          std::memcpy(to, static_cast<const std::byte*>(thin) + from * bytes, bytes);
        } else {
          std::memset(to, 0, bytes);
        }
      }
    }
  });
}

void collect_terms_by_rows(Device& device, const ThinConv& conv, PixelRange pixels,
                           const float* terms, const void* bias, const void* residual, void* thin) {
  const int in_an_image = conv.wide_height * conv.wide_width, channels = conv.thin_channels;
  const int lines = ceil_div(pixels.count, in_an_image) * conv.thin_height;
  // For each thin row or column, the taps and the wide ones that reach it.
  const auto taps_reaching = [&](int thin_size, int wide_size) {
    std::vector<std::vector<std::pair<int, int>>> all(thin_size);
    for (int own = 0; own < thin_size; ++own) {
      for (int tap = 0; tap < conv.kernel; ++tap) {
        if (const int wide = conv.reaching(own, tap, wide_size); wide >= 0)
          all[own].emplace_back(tap, wide);
      }
    }
    return all;
  };
  const auto down = taps_reaching(conv.thin_height, conv.wide_height),
             across = taps_reaching(conv.thin_width, conv.wide_width);
  cpu::for_each_task(device.threads, lines, [&](int64_t index, int /*worker*/) {
    const int64_t line = pixels.first / in_an_image * conv.thin_height + index;
    const int64_t image = line / conv.thin_height;
    const auto& of_line = down[line % conv.thin_height];
    std::vector<const float*> reached;
    reached.reserve(conv.taps());
    for (int column = 0; column < conv.thin_width; ++column) {
      reached.clear();
      for (const auto& [r, i] : of_line) {
        for (const auto& [s, j] : across[column]) {
          const int64_t row = (image * conv.wide_height + i) * conv.wide_width + j - pixels.first;
          if (row >= 0 && row < pixels.count)
            reached.push_back(terms + row * conv.columns() + (r * conv.kernel + s) * channels);
        }
      }
      const int64_t at = (line * conv.thin_width + column) * channels;
      cpu::for_each_vector(channels, [&](int64_t c, auto count) {
        cpu::Floats sum = bias ? cpu::load_vector(Input{bias, conv.type}, c, count) : cpu::Floats{};
        if (residual) sum += cpu::load_vector(Input{residual, conv.type}, at + c, count);
        for (const float* of_tap : reached) sum += cpu::load_vector(of_tap + c, count);
        cpu::store_vector(Output{thin, conv.type}, at + c, sum, count);
      });
    }
  });
}

}  // namespace ddpm
