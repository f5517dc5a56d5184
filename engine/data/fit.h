// Bringing an image to the shape that a model takes. Files and arrays all come through here, so
// the same pixels give the same result in every format.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/data/dataset.h"

namespace ddpm {

// Keys 1981.
double cubic_kernel(double distance, double a);

// The source pixels that make one output pixel, along one axis, in Pillow's BICUBIC, which most
// published pipelines resize with. The weights are not normalised.
struct BicubicWindow {
  int first;
  std::vector<double> weights;
};
// `step` is the source pixels per output pixel. Data sets' fingerprints depend on these bits.
BicubicWindow pillow_window(double centre, double step, int source_size);

// `native` with what the request overrides. Refuses a size past the limit, and any change of
// channels but grey to RGB and back. `name` stands for the data in messages.
ImageShape fitted_shape(ImageShape native, const DataRequest& request, const std::string& name);

// The member by which messages name the request's channels.
std::string channels_option(const DataRequest& request);

// Fills `pixels` from row `y`, starting at column `x`, with floats in [−1, 1]. Rows are asked for
// as they are needed, so that a large photo never has to exist as floats.
using RowReader = std::function<void(int y, int x, std::span<float> pixels)>;

// Scales the image until it just covers `to`, with an antialiased bicubic filter, and keeps the
// centre. The filter overshoots at edges, so its results are kept within ±`limit`.
std::vector<float> fit_image(ImageShape from, const RowReader& read_row, ImageShape to,
                             float limit = 1);
std::vector<float> fit_image(ImageShape from, std::vector<float> image, ImageShape to,
                             float limit = 1);

}  // namespace ddpm
