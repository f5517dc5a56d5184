// The matrix of patches of a 3×3 convolution with padding 1. Its row is a pixel, and its column a
// tap and a channel. Give that element's offset in x, [side, side, channels], or −1 where the
// element is padding. This one knows only the middle tap. Pixels and taps are both numbered row by
// row, so tap 0 is above and to the left of the pixel, and tap 1 is straight above it.
#pragma once

__device__ inline int patch_offset(int pixel, int column, int side, int channels) {
  const int tap = column / channels, channel = column % channels;
  const int y = pixel / side, x = pixel % side;
  return tap == 4 ? (y * side + x) * channels + channel : -1;
}
