// GroupNorm with everything that a residual block does around it. For each image and channel:
//
//   x̂ = (x + shift − μ) / √(σ² + epsilon)        μ and σ² of x + shift, over pixels and the group
//   z = (γ·x̂ + β)·(1 + scale) + offset
//   y = dropout(SiLU(z))
//
// Layout: [batch, pixels, channels]. x may come as two tensors, side by side along the channels,
// so that a U-Net never copies a concatenation; a group may straddle the join.
// Bytes: forward reads x and writes y. Backward reads x, dy and any addends, and writes dx.
//
// Dropout is off if its threshold is 0. Otherwise a value's factor is that of the element
// pixel·channels + channel, in `dropout.key.of_image(image)`. The mask goes from forward to
// backward as a bit for each value: the byte at `mask_at(image, channel) + pixel` has those of
// eight channels.
#pragma once

#include "kernels/core/kernel.h"
#include "kernels/core/random.h"
#include "kernels/nn/per_channel.h"

namespace ddpm::kernels {

struct GroupNormShape {
  int batch, pixels, channels, groups;
  int first_channels;  // in the first source; equal to `channels` when there is no second
  DType type;

  DDPM_BOTH int group_width() const { return channels / groups; }
  // Then x̂ is always 0, and so is dx. The formula would give its rounding, times 1/√epsilon.
  DDPM_BOTH bool has_groups_of_one_value() const { return pixels == 1 && channels == groups; }
  DDPM_BOTH int source_of(int channel) const { return channel < first_channels ? 0 : 1; }
  DDPM_BOTH int width_at(int channel) const {
    return channel < first_channels ? first_channels : channels - first_channels;
  }
  // Where a channel of some row (a pixel, or a row of sums) lies within its own source.
  DDPM_BOTH int64_t in_source(int64_t row, int channel) const {
    return row * width_at(channel) +
           (channel < first_channels ? channel : channel - first_channels);
  }
  // The mask has a byte for eight channels of a pixel. Pixels count fastest, as a slab's threads
  // do.
  DDPM_BOTH int64_t mask_at(int image, int channel) const {
    return (int64_t{image} * channels + channel) / kPack * pixels;
  }
};

// What forward keeps for backward, for each image and channel.
struct ChannelStatistics {
  float center;         // μ − shift, so that x̂ = (x − center)·inverse_sigma
  float inverse_sigma;  // 1 / √(σ² + epsilon)
  float mean_x_hat;     // of this channel alone
};

struct GroupNormInputs {
  GroupNormShape shape;
  const void* x[2];
  const float* gamma;
  const float* beta;
  PerChannel<const float> shift, scale, offset;
  float epsilon;
  bool silu;
  Dropout dropout;

  // z = gain·x̂ + bias
  DDPM_BOTH float gain(int image, int c) const { return gamma[c] * (1 + scale.at(image, c)); }
  DDPM_BOTH float bias(int image, int c) const {
    return beta[c] * (1 + scale.at(image, c)) + offset.at(image, c);
  }
};

struct GroupNorm : GroupNormInputs {
  void* y;
  ChannelStatistics* statistics;  // [batch, channels]
  float* workspace;               // 2 · channels · batch · group_norm_chunks, if that is above 1
  uint8_t* mask = nullptr;        // for a backward pass with dropout, if the channels divide by 8
};
extern const Kernel<GroupNorm> group_norm;

// With dz = dy·dropout·SiLU′(z), and ⟨·⟩ the mean over pixels and the group:
//   dx = (gain·dz − ⟨gain·dz⟩ − x̂·⟨gain·dz·x̂⟩)·inverse_sigma + addends
struct GroupNormBackward : GroupNormInputs {
  const ChannelStatistics* statistics;
  const void* dy;
  const void* addends[2]
                     [2];  // for each source, gradients that reached it by other paths, then null
  void* dx[2];
  // Σ dx over the pixels, [batch · group_norm_chunks, channels of the source]: summing its rows
  // gives the bias gradient of the layer before without another pass over dx.
  float* dx_sums[2];
  float* d_gamma_beta;  // [batch, 2, channels], to be summed over the batch
  PerChannel<float> d_shift, d_scale, d_offset;  // added to
  float* workspace;                              // as for forward
  const uint8_t* mask;

  // Everything that follows from one channel's Σ dz and Σ dz·x̂, and its group's two means.
  DDPM_BOTH void write_channel_gradients(int image, int c, float sum_dz, float sum_dz_x_hat,
                                         float mean_g, float mean_g_x_hat) const {
    const int64_t row = int64_t{image} * shape.channels;
    const float stretch = 1 + scale.at(image, c);
    d_gamma_beta[2 * row + c] = stretch * sum_dz_x_hat;
    d_gamma_beta[2 * row + shape.channels + c] = stretch * sum_dz;
    d_scale.add(image, c, gamma[c] * sum_dz_x_hat + beta[c] * sum_dz);
    d_offset.add(image, c, sum_dz);
    if (shape.channels == shape.groups) return;  // the mean takes a lone channel's shift away again
    const ChannelStatistics& own = statistics[row + c];
    const float through_means = shape.pixels * (mean_g + own.mean_x_hat * mean_g_x_hat);
    d_shift.add(image, c, own.inverse_sigma * (gain(image, c) * sum_dz - through_means));
  }
};
extern const Kernel<GroupNormBackward> group_norm_backward;

// Into how many runs of pixels an image may be cut. It is 1 unless the image is too large for
// shared memory.
int group_norm_chunks(const Device& device, const GroupNormShape& shape, bool backward);

// The variants.
void group_norm_plain(Device& device, const GroupNorm& args);
void group_norm_backward_plain(Device& device, const GroupNormBackward& args);
struct Tiling;
void group_norm_tiled(Device& device, const GroupNorm& args, const Tiling& tiling);
void group_norm_tiled(Device& device, const GroupNormBackward& args, const Tiling& tiling);

}  // namespace ddpm::kernels
