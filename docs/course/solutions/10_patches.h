// A solution to the exercise of the same name.
#pragma once

__device__ inline int patch_offset(int pixel, int column, int side, int channels) {
  const int tap = column / channels, channel = column % channels;
  const int y = pixel / side + tap / 3 - 1, x = pixel % side + tap % 3 - 1;
  const bool is_inside = y >= 0 && y < side && x >= 0 && x < side;
  return is_inside ? (y * side + x) * channels + channel : -1;
}
