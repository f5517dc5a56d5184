// The variant "patches": a convolution to or from a few channels, such as an image's three, as a
// plain matrix product.
//
// Tensor cores take 16 terms at a time, and three channels fill them badly. But with so few, the
// matrix of patches is small enough to store: 27 columns for each pixel, padded to 32. Call the map
// with the few channels thin, and the other one wide.
//
//   thin → wide        wide = patches of thin · w
//   wide → thin        terms = wide · w, a column for each tap and channel, which each pixel then
//                      collects from its neighbours
//   weight gradient    dw = wideᵀ · patches of thin
//
// Any other convolution can go the same way, with its input as the thin map, a slice of the pixels
// at a time. That is for the shapes where cuDNN has only its slow fallback engines, and on the CPU
// for those that Winograd's algorithm does not suit.
#pragma once

#include "kernels/core/products.h"

namespace ddpm {

bool patches_serve(const Device& device, const ConvCall& call);
PlanPointer<ConvOperands> plan_with_patches(Device& device, const ConvProblem& problem);

// Which pixel of the thin map meets which of the wide one.
struct ThinConv {
  int batch, kernel, stride, padding;
  int thin_height, thin_width, thin_channels;
  int wide_height, wide_width, wide_channels;
  bool has_thin_input;
  DType type;

  DDPM_BOTH int taps() const { return kernel * kernel; }
  DDPM_BOTH int columns() const { return taps() * thin_channels; }
  DDPM_BOTH int padded_columns() const { return round_up(columns(), 8); }
  // From a wide pixel, times the stride, to the thin one that meets it under this row or column of
  // the filter.
  DDPM_BOTH int reach(int tap) const { return has_thin_input ? tap - padding : padding - tap; }
  // Columns are in the order that the filter has them.
  DDPM_BOTH int column_of(int tap, int channel) const {
    return has_thin_input ? tap * thin_channels + channel : channel * taps() + tap;
  }
  // The wide row or column that reaches the thin one under this tap, or −1.
  DDPM_BOTH int reaching(int own, int tap, int wide_size) const {
    const int from = own - reach(tap), place = stride == 1 ? from : from / stride;
    return from >= 0 && place * stride == from && place < wide_size ? place : -1;
  }
  DDPM_BOTH int weight_at(int wide_channel, int column) const {
    return has_thin_input ? wide_channel * columns() + column
                          : column * wide_channels + wide_channel;
  }
};

// Wide pixels, counted through the batch: whole images, or a part of one.
struct PixelRange {
  int first, count;
};

// patches[wide pixel, padded column]. With `w`, also padded_w[wide channel, padded column].
void make_patches(Device& device, const ThinConv& conv, PixelRange pixels, const void* thin,
                  void* patches, const void* w, void* padded_w);
// thin = Σ terms[wide pixel, padded column] + bias + residual. An image's later parts add to it.
void collect_terms(Device& device, const ThinConv& conv, PixelRange pixels, const float* terms,
                   const void* bias, const void* residual, void* thin);
// From padded_dw[wide channel, padded column] to the filter's layout and type.
void unpad_filter(Device& device, const ThinConv& conv, const float* padded_dw, void* dw);

// The first two on a CPU's vectors, for a thin input whose channels divide by 8.
void make_patches_by_rows(Device& device, const ThinConv& conv, PixelRange pixels, const void* thin,
                          void* patches);
void collect_terms_by_rows(Device& device, const ThinConv& conv, PixelRange pixels,
                           const float* terms, const void* bias, const void* residual, void* thin);

}  // namespace ddpm
