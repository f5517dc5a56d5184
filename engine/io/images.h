// Writing images. They arrive as floats, [N, H, W, C], with −1 for black and +1 for white.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/image_shape.h"
#include "engine/io/file.h"
#include "engine/units.h"

namespace ddpm {

// 8-bit pixels, round(255·clamp(x/2 + 0.5, 0, 1)), grey or RGB.
struct Picture {
  ImageShape shape;
  std::vector<uint8_t> pixels;
};

// Left to right.
std::vector<float> mirrored(std::vector<float> images, ImageShape shape);

// `columns` 0 makes the grid about square. Images with neither 1 nor 3 channels show each channel
// as a grey tile, side by side.
Picture make_grid(const Images& images, int columns = 0);
// A row for each image, with that of every set in turn. The sets may differ in their channels.
Picture side_by_side(const std::vector<Images>& sets);
std::string encode_png(const Picture& picture);

// Takes `count` images in any number of `append` calls, in memory that does not grow with
// `count` (but for a grid, whose size is limited). The path says what is written:
//   x.png  a grid                         dir/   numbered PNG files
//   x.npz  uint8 [N, H, W, 3] as arr_0    x.npy  float32 [N, C, H, W], neither clamped nor rounded
class ImageWriter {
 public:
  virtual ~ImageWriter() = default;
  virtual void append(std::span<const float> images) = 0;
  // A single file appears only now, and whole.
  virtual void finish() = 0;
};

struct ImageDetails {
  std::function<int(int64_t index)> label_of;  // absent for images without labels
  std::vector<std::string> class_names;        // a label past their end goes by its number
  // In a folder: each image's path, less its ending. Absent for numbered images.
  std::function<std::string(int64_t index)> name_of = nullptr;
  // The images then arrive in these units, and only a grid rounds them: an .npz holds float32
  // [N, H, W, C], and a folder an .npy for each image.
  Units units = Units();
};

// Whether its name is like those of `dir/`.
bool is_numbered_image(const Path& path);

// Refuses now whatever would fail later: the ending, the place, the channels, the size. An .npz
// holds the labels too, as arr_1, and a folder their names, in metadata.jsonl.
std::unique_ptr<ImageWriter> open_image_writer(const Path& path, ImageShape shape, int64_t count,
                                               int grid_columns = 0,
                                               const ImageDetails& details = ImageDetails());

// Frames of the same images over time: x.png is a strip with a row for each image, x.gif an
// animated grid. `check_animation` refuses early what `write_animation` would.
void check_animation(const Path& path, ImageShape shape, int64_t count, int frames);
void write_animation(const Path& path, std::span<const Images> frames);

// Reads what an x.npy above holds: finite floats, [N, C, H, W].
Images read_npy_images(const Path& path);

}  // namespace ddpm
