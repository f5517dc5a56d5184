#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"
#include "kernels/nn/elementwise.h"
#include "kernels/products/patches.h"

namespace ddpm {
namespace {

// The two 16-bit types are moved as they are, and so share their code.
template <class T>
struct MakePatches : ThinConv {
  PixelRange pixels;
  const T *thin, *w;
  T *patches, *padded_w;

  // A thread makes eight columns of one row. The filter's rows follow the pixels'.
  DDPM_BOTH void operator()(int64_t index) const {
    const uint32_t packs = padded_columns() / kPack;
    const int row = static_cast<uint32_t>(index) / packs,
              first = static_cast<uint32_t>(index) % packs * kPack;
    if (row < pixels.count)
      return put(patches + index * kPack, of_pixel(pixels.first + row, first));
    Stored<T, kPack> out = {};
    DDPM_UNROLL_ON_GPU
    for (int e = 0; e < kPack; ++e) {
      if (first + e < columns()) out.values[e] = w[weight_at(row - pixels.count, first + e)];
    }
    put(padded_w + (row - pixels.count) * padded_columns() + first, out);
  }

  DDPM_BOTH Stored<T, kPack> of_pixel(uint32_t pixel, uint32_t first) const {
    const uint32_t line = pixel / wide_width;
    const T* image = thin + int64_t{line / wide_height} * thin_height * thin_width * thin_channels;
    const int top = line % wide_height * stride, left = pixel % wide_width * stride;
    const uint32_t tap = has_thin_input ? first / thin_channels : first % taps();
    int r = tap / kernel, s = tap % kernel,
        channel = has_thin_input ? first % thin_channels : first / taps();
    const auto source = [&]() -> const T* {
      const int i = top + reach(r), j = left + reach(s);
      const bool is_inside = r < kernel && channel < thin_channels && i >= 0 && i < thin_height &&
                             j >= 0 && j < thin_width;
      return is_inside ? image + (i * thin_width + j) * thin_channels + channel : nullptr;
    };
    Stored<T, kPack> out = {};
    if (has_thin_input && thin_channels % kPack == 0)
      return source() ? fetch<kPack>(source()) : out;
    // Counts on, and says whether it came round to 0.
    const auto wraps = [](int& count, int end) {
      return (count = count + 1 < end ? count + 1 : 0) == 0;
    };
    DDPM_UNROLL_ON_GPU
    for (int e = 0; e < kPack; ++e) {
      if (const T* from = source()) out.values[e] = *from;
      if (has_thin_input && wraps(channel, thin_channels) && wraps(s, kernel)) ++r;
      if (!has_thin_input && wraps(s, kernel) && wraps(r, kernel)) ++channel;
    }
    return out;
  }
};

template <class T>
void make_patches_of(Device& device, const ThinConv& conv, PixelRange pixels, const void* thin,
                     void* patches, const void* w, void* padded_w) {
  for_each(device,
           (int64_t{pixels.count} + (w ? conv.wide_channels : 0)) * (conv.padded_columns() / kPack),
           MakePatches<T>{conv, pixels, static_cast<const T*>(thin), static_cast<const T*>(w),
                          static_cast<T*>(patches), static_cast<T*>(padded_w)});
}

struct CollectTerms : ThinConv {
  PixelRange pixels;
  int64_t first_value;
  const float* terms;
  const void *bias, *residual;
  void* thin;

  DDPM_BOTH void operator()(int64_t index) const {
    const auto at = static_cast<uint32_t>(first_value + index);
    const uint32_t pixel = at / thin_channels, line = pixel / thin_width;
    const int channel = at % thin_channels, image = line / thin_height;
    float sum = bias ? load<1>(Input{bias, type}, channel)[0] : 0;
    if (residual) sum += load<1>(Input{residual, type}, at)[0];
    for (int r = 0; r < kernel; ++r) {
      const int i = reaching(line % thin_height, r, wide_height);
      for (int s = 0; i >= 0 && s < kernel; ++s) {
        const int j = reaching(pixel % thin_width, s, wide_width),
                  row = (image * wide_height + i) * wide_width + j - pixels.first;
        if (j < 0 || row < 0 || row >= pixels.count) continue;
        sum += terms[row * padded_columns() + column_of(r * kernel + s, channel)];
      }
    }
    store(Output{thin, type}, at, Pack<1>{sum});
  }
};

struct UnpadFilter : ThinConv {
  const float* padded_dw;
  void* dw;

  DDPM_BOTH void operator()(int64_t index) const {
    const int channel = static_cast<int>(index) / columns(),
              column = static_cast<int>(index) % columns();
    store(Output{dw, type}, weight_at(channel, column),
          Pack<1>{padded_dw[channel * padded_columns() + column]});
  }
};

bool goes_by_rows(const Device& device, const ThinConv& conv) {
  return !device.tuning.for_gpu && conv.has_thin_input && conv.thin_channels % kPack == 0;
}

}  // namespace

void make_patches(Device& device, const ThinConv& conv, PixelRange pixels, const void* thin,
                  void* patches, const void* w, void* padded_w) {
  if (goes_by_rows(device, conv) && w == nullptr)
    return make_patches_by_rows(device, conv, pixels, thin, patches);
  const auto make = is_half(conv.type) ? make_patches_of<uint16_t> : make_patches_of<float>;
  make(device, conv, pixels, thin, patches, w, padded_w);
}

void collect_terms(Device& device, const ThinConv& conv, PixelRange pixels, const float* terms,
                   const void* bias, const void* residual, void* thin) {
  const int in_an_image = conv.wide_height * conv.wide_width;
  const int64_t values = int64_t{conv.thin_height} * conv.thin_width * conv.thin_channels;
  const bool goes_on = pixels.first % in_an_image != 0;
  if (goes_on) {
    bias = nullptr;
    residual = thin;
  }
  if (goes_by_rows(device, conv))
    return collect_terms_by_rows(device, conv, pixels, terms, bias, residual, thin);
  for_each(
      device, ceil_div(pixels.count, in_an_image) * values,
      CollectTerms{conv, pixels, pixels.first / in_an_image * values, terms, bias, residual, thin});
}

void unpad_filter(Device& device, const ThinConv& conv, const float* padded_dw, void* dw) {
  const int64_t count = int64_t{conv.wide_channels} * conv.columns();
  if (goes_by_rows(device, conv))
    return kernels::combine(device, {count, {dw, conv.type}, {padded_dw}});
  for_each(device, count, UnpadFilter{conv, padded_dw, dw});
}

}  // namespace ddpm
