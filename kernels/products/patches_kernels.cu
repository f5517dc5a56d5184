#include "kernels/core/pack.h"
#include "kernels/core/parallel.h"
#include "kernels/products/patches.h"

namespace ddpm {
namespace {

// The two 16-bit types are moved as they are, and so share their code.
template <class T>
struct MakePatches : ThinConv {
  static constexpr int kMostColumns = 64;
  // Where each column's value lies, from the wide pixel's own place in the thin map.
  struct Source {
    int8_t down, across, channel;
  };

  const T *thin, *w;
  T *patches, *padded_w;
  Source sources[kMostColumns];

  int64_t count() const {
    return (int64_t{wide_pixels()} + (w ? wide_channels : 0)) * (padded_columns() / kPack);
  }

  // A thread makes eight columns of one row. The filter's rows follow the pixels'.
  DDPM_BOTH void operator()(int64_t index) const {
    const uint32_t packs = padded_columns() / kPack, row = static_cast<uint32_t>(index) / packs;
    const int first = static_cast<int>(static_cast<uint32_t>(index) % packs) * kPack;
    Stored<T, kPack> out = {};
    if (const int channel = static_cast<int>(row) - wide_pixels(); channel >= 0) {
      DDPM_UNROLL_ON_GPU
      for (int e = 0; e < kPack; ++e) {
        if (first + e < columns()) out.values[e] = w[weight_at(channel, first + e)];
      }
      return put(padded_w + channel * padded_columns() + first, out);
    }
    const int line = row / wide_width, image = line / wide_height;
    DDPM_UNROLL_ON_GPU
    for (int e = 0; e < kPack; ++e) {
      const Source from = sources[first + e];
      const int i = line % wide_height + from.down,
                j = static_cast<int>(row % wide_width) + from.across;
      if (first + e >= columns() || i < 0 || i >= thin_height || j < 0 || j >= thin_width) continue;
      out.values[e] =
          thin[((image * thin_height + i) * thin_width + j) * thin_channels + from.channel];
    }
    put(patches + index * kPack, out);
  }
};

template <class T>
void make_patches_of(Device& device, const ThinConv& conv, const void* thin, void* patches,
                     const void* w, void* padded_w) {
  MakePatches<T> body = {conv, static_cast<const T*>(thin), static_cast<const T*>(w),
                         static_cast<T*>(patches), static_cast<T*>(padded_w)};
  for (int tap = 0; tap < conv.taps(); ++tap) {
    for (int channel = 0; channel < conv.thin_channels; ++channel) {
      body.sources[conv.column_of(tap, channel)] = {
          static_cast<int8_t>(conv.reach(tap / conv.kernel)),
          static_cast<int8_t>(conv.reach(tap % conv.kernel)), static_cast<int8_t>(channel)};
    }
  }
  for_each(device, body.count(), body);
}

struct CollectTerms : ThinConv {
  const float* terms;
  const void *bias, *residual;
  void* thin;

  DDPM_BOTH void operator()(int64_t index) const {
    const auto at = static_cast<uint32_t>(index);
    const uint32_t pixel = at / thin_channels, line = pixel / thin_width;
    const int channel = at % thin_channels, image = line / thin_height;
    float sum = bias ? load<1>(Input{bias, type}, channel)[0] : 0;
    if (residual) sum += load<1>(Input{residual, type}, at)[0];
    for (int r = 0; r < kernel; ++r) {
      for (int s = 0; s < kernel; ++s) {
        const int i = static_cast<int>(line % thin_height) - reach(r),
                  j = static_cast<int>(pixel % thin_width) - reach(s);
        if (i < 0 || i >= wide_height || j < 0 || j >= wide_width) continue;
        sum += terms[((image * wide_height + i) * wide_width + j) * padded_columns() +
                     column_of(r * kernel + s, channel)];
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

}  // namespace

void make_patches(Device& device, const ThinConv& conv, const void* thin, void* patches,
                  const void* w, void* padded_w) {
  const auto make = is_half(conv.type) ? make_patches_of<uint16_t> : make_patches_of<float>;
  make(device, conv, thin, patches, w, padded_w);
}

void collect_terms(Device& device, const ThinConv& conv, const float* terms, const void* bias,
                   const void* residual, void* thin) {
  for_each(device, int64_t{conv.batch} * conv.thin_height * conv.thin_width * conv.thin_channels,
           CollectTerms{conv, terms, bias, residual, thin});
}

void unpad_filter(Device& device, const ThinConv& conv, const float* padded_dw, void* dw) {
  for_each(device, int64_t{conv.wide_channels} * conv.columns(), UnpadFilter{conv, padded_dw, dw});
}

}  // namespace ddpm
