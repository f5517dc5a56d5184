#include <algorithm>
#include <cmath>
#include <set>

#include "engine/io/grid.h"
#include "engine/io/images.h"
#include "engine/io/json.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "engine/io/zip_writer.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

struct WritingJob {
  Path path;
  ImageShape shape;
  int64_t count;
  ImageDetails details;

  bool has_units() const { return !details.units.empty(); }

  void require_space(const Path& folder, double bytes_per_pixel) const {
    const double pixels = static_cast<double>(count) * shape.height * shape.width;
    require_free_space(folder, pixels * bytes_per_pixel, "writing " + shown(path),
                       "free some or write elsewhere");
  }

  void require_grey_or_colour() const {
    DDPM_REQUIRE(has_units() || shape.channels == 1 || shape.channels == 3,
                 "{} can hold grey or RGB images, but these have {} channels; write x.npy or x.png",
                 shown(path), shape.channels);
  }

  // Eight bits would turn NaN into black, and hide it.
  void require_numbers(int64_t index, std::span<const float> image) const {
    DDPM_REQUIRE(std::none_of(image.begin(), image.end(), [](float x) { return std::isnan(x); }),
                 "cannot write {}: image {} holds NaN", shown(path), index);
  }
};

class CountingWriter : public ImageWriter {
 public:
  explicit CountingWriter(WritingJob job) : job_(std::move(job)) {}

  void append(std::span<const float> images) final {
    const int64_t values = job_.shape.values();
    DDPM_REQUIRE(
        std::ssize(images) % values == 0 && std::ssize(images) / values <= job_.count - written_,
        "{} has room for {} more images of {} values, and was given {} values", shown(job_.path),
        job_.count - written_, values, images.size());
    for (; !images.empty(); images = images.subspan(values)) {
      write(written_, images.first(values));
      ++written_;
    }
  }

  void finish() final {
    DDPM_REQUIRE(written_ == job_.count, "{} was given {} of its {} images", shown(job_.path),
                 written_, job_.count);
    close();
  }

 protected:
  const WritingJob job_;

 private:
  virtual void write(int64_t index, std::span<const float> image) = 0;
  virtual void close() = 0;

  int64_t written_ = 0;
};

class GridWriter : public CountingWriter {
 public:
  GridWriter(const WritingJob& job, int columns)
      : CountingWriter(job),
        grid_(job.shape, job.count, columns),
        file_(job.path),
        picture_(grid_.blank_picture()) {}

 private:
  void write(int64_t index, std::span<const float> image) override {
    job_.require_numbers(index, image);
    std::vector<float> values(image.begin(), image.end());
    standardise(values, job_.details.units);
    scale_for_display(values, job_.details.units);
    grid_.draw(index, values, picture_);
  }

  void close() override {
    file_.write(bytes_of(encode_png(picture_)));
    file_.commit();
  }

  ImageGrid grid_;
  AtomicFile file_;
  Picture picture_;
};

void write_planes(std::span<const float> image, int channels, AtomicFile& file) {
  std::vector<float> planes(image.size());
  transpose_values(image, std::ssize(image) / channels, channels, planes.data());
  file.write(std::as_bytes(std::span(planes)));
}

class NpyWriter : public CountingWriter {
 public:
  explicit NpyWriter(const WritingJob& job) : CountingWriter(job), file_(job.path) {
    const auto [height, width, channels] = job.shape;
    job.require_space(folder_of(job.path), 4.0 * channels);
    file_.write(bytes_of(npy_header("<f4", {job.count, channels, height, width})));
  }

 private:
  void write(int64_t /*index*/, std::span<const float> image) override {
    write_planes(image, job_.shape.channels, file_);
  }

  void close() override { file_.commit(); }

  AtomicFile file_;
};

class NpzWriter : public CountingWriter {
 public:
  explicit NpzWriter(const WritingJob& job) : CountingWriter(job), zip_(job.path) {
    job.require_grey_or_colour();
    const int channels = job.has_units() ? job.shape.channels : 3, bytes = job.has_units() ? 4 : 1;
    job.require_space(folder_of(job.path), channels * bytes);
    add_array("arr_0.npy", job.has_units() ? "<f4" : "|u1",
              {job.count, job.shape.height, job.shape.width, channels}, bytes);
  }

 private:
  void add_array(const char* name, const char* descr, const std::vector<int64_t>& shape,
                 int element_bytes) {
    const std::string header = npy_header(descr, shape);
    zip_.add_member(name, std::ssize(header) + array_bytes(shape, element_bytes).value_or(0));
    zip_.write(bytes_of(header));
  }

  void write(int64_t index, std::span<const float> image) override {
    job_.require_numbers(index, image);
    if (job_.has_units()) return zip_.write(std::as_bytes(image));
    const bool grey = job_.shape.channels == 1;
    std::vector<uint8_t> pixels(image.size() * (grey ? 3 : 1));
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = to_pixel(image[grey ? i / 3 : i]);
    zip_.write(std::as_bytes(std::span(pixels)));
  }

  void close() override {
    if (job_.details.label_of) {
      add_array("arr_1.npy", "<i8", {job_.count}, sizeof(int64_t));
      for (int64_t i = 0; i < job_.count; ++i) {
        const int64_t label = job_.details.label_of(i);
        zip_.write(std::as_bytes(std::span(&label, 1)));
      }
    }
    zip_.commit();
  }

  ZipWriter zip_;
};

class FolderWriter : public CountingWriter {
 public:
  explicit FolderWriter(const WritingJob& job) : CountingWriter(job) {
    job.require_grey_or_colour();
    make_folder(job.path);
    job.details.name_of ? refuse_taken_names() : refuse_numbered_files();
    DDPM_REQUIRE(!std::filesystem::exists(metadata()),
                 "{} would be taken for the new images' labels; remove it or choose another folder",
                 shown(metadata()));
    const AtomicFile trial(metadata());  // a folder that cannot be written fails now
  }

 private:
  // Even one that we would not overwrite would be scored together with the new images.
  void refuse_numbered_files() const {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(job_.path, error), end; !error && entry != end;
         entry.increment(error)) {
      DDPM_REQUIRE(!is_numbered_image(entry->path()),
                   "{} already holds numbered images, such as {}; remove them or choose another "
                   "folder",
                   shown(job_.path), shown(entry->path().filename()));
    }
    DDPM_REQUIRE(!error, "cannot list {}: {}", shown(job_.path), error.message());
  }

  void refuse_taken_names() const {
    std::set<Path> names;
    for (int64_t i = 0; i < job_.count; ++i) {
      const Path name = file_name(i).lexically_normal();
      DDPM_REQUIRE(name.is_relative() && *name.begin() != "..", "{} would lie outside {}",
                   shown(name), shown(job_.path));
      DDPM_REQUIRE(names.insert(name).second, "two results would be called {}; rename an input",
                   shown(name));
      DDPM_REQUIRE(!std::filesystem::exists(job_.path / name),
                   "{} is there already; remove it or choose another folder",
                   shown(job_.path / name));
    }
  }

  Path metadata() const { return job_.path / "metadata.jsonl"; }

  void write_labels() const {
    const std::vector<std::string>& names = job_.details.class_names;
    std::string lines;
    for (int64_t i = 0; i < job_.count; ++i) {
      const int label = job_.details.label_of(i);
      lines +=
          to_text({{"file_name", file_name(i)},
                   {"label", label < std::ssize(names) ? names[label] : std::to_string(label)}});
      lines += '\n';
    }
    write_atomically(metadata(), lines);
  }

  Path file_name(int64_t index) const {
    const char* ending = job_.has_units() ? ".npy" : ".png";
    if (job_.details.name_of) return job_.details.name_of(index) + ending;
    const size_t digits = std::max<size_t>(5, std::to_string(job_.count - 1).size());
    return fmt::format("{:0{}}{}", index, digits, ending);
  }

  void write(int64_t index, std::span<const float> image) override {
    job_.require_numbers(index, image);
    const Path path = job_.path / file_name(index);
    make_folder(path.parent_path());
    AtomicFile file(path);
    if (const auto [height, width, channels] = job_.shape; job_.has_units()) {
      file.write(bytes_of(npy_header("<f4", {1, channels, height, width})));
      write_planes(image, channels, file);
    } else {
      Picture picture{job_.shape, std::vector<uint8_t>(image.size())};
      std::transform(image.begin(), image.end(), picture.pixels.begin(), to_pixel);
      file.write(bytes_of(encode_png(picture)));
    }
    file.commit_without_sync();
  }

  void close() override {
    if (job_.details.label_of) write_labels();
    sync_folder(job_.path);
  }
};

}  // namespace

bool is_numbered_image(const Path& path) {
  const std::string name = lower_case(path.filename().string());
  return (name.ends_with(".png") || name.ends_with(".npy")) &&
         name.find_first_not_of("0123456789") == name.size() - 4;
}

std::unique_ptr<ImageWriter> open_image_writer(const Path& path, ImageShape shape, int64_t count,
                                               int grid_columns, const ImageDetails& details) {
  DDPM_REQUIRE(!path.empty(), "the output path is empty; name x.png, x.npy, x.npz or a folder/");
  DDPM_REQUIRE(count > 0 && shape.values() > 0, "there are no images to write to {}", shown(path));
  const WritingJob job{path, shape, count, details};
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".png") return std::make_unique<GridWriter>(job, grid_columns);
  if (ending == ".npy") return std::make_unique<NpyWriter>(job);
  if (ending == ".npz") return std::make_unique<NpzWriter>(job);
  std::error_code missing;
  DDPM_REQUIRE(!path.has_filename() || std::filesystem::is_directory(path, missing),
               "cannot tell what to write to {}; end it with .png (a grid), .npy, .npz, or / for a "
               "folder of PNG files",
               shown(path));
  return std::make_unique<FolderWriter>(job);
}

}  // namespace ddpm
