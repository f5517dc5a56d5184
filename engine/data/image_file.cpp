#include "engine/data/image_file.h"

#ifdef DDPM_WITH_VIPS
#include <vips/vips8>
#endif

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <shared_mutex>

#include "engine/data/colour_profile.h"
#include "engine/data/fit.h"
#include "engine/data/jpeg.h"
#include "engine/data/tiff_tags.h"
#include "engine/io/file_kind.h"
#include "engine/io/text.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {

#ifdef DDPM_WITH_VIPS

namespace {

using vips::VImage;

std::string start_of(const TreeFile& file, size_t length) {
  return file.bytes ? std::string(file.bytes->substr(0, length))
                    : InputFile(file.path).text(0, length);
}

// We choose the loader, since libvips would also hand scripts, PDF and much else to other
// programs' parsers, whatever the file's name says.
std::string_view loader_for(const std::string& start, const Path& path) {
  using namespace std::string_view_literals;
  refuse_failed_download(start, path);
  const auto has = [&](size_t at, std::string_view magic) {
    return start.size() >= at && std::string_view(start).substr(at).starts_with(magic);
  };
  if (has(0, "\x89PNG")) return "pngload";
  if (has(0, "\xff\xd8")) return "jpegload";
  if (has(0, "RIFF") && has(8, "WEBP")) return "webpload";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv) || has(0, "II+\0"sv) || has(0, "MM\0+"sv)) {
    return "tiffload";
  }
  if (has(0, "BM")) return "magickload";
  if (has(0, "GIF8")) return "gifload";
  if (has(0, "P2") || has(0, "P3") || has(0, "P5") || has(0, "P6")) return "ppmload";
  if (has(0, "\xff\x0a") || has(4, "JXL ")) return "jxlload";
  if (has(4, "ftyp")) return "heifload";
  fail("{} is not an image: it starts with \"{}\"", shown(path), excerpt(start, 16));
}

// Returns what the name of the loader that takes it ends with.
const char* set_vips_input(vips::VOption& options, const TreeFile& file, std::string_view loader) {
  if (!file.bytes) {
    options.set("filename", file.path.c_str());
    return "";
  }
  if (loader == "ppmload") {  // it has no other form for memory
    options.set("source",
                vips::VSource(vips_source_new_from_memory(file.bytes->data(), file.bytes->size())));
    return "_source";
  }
  VipsBlob* blob = vips_blob_new(nullptr, file.bytes->data(), file.bytes->size());
  options.set("buffer", blob);
  vips_area_unref(VIPS_AREA(blob));
  return "_buffer";
}

// It reads no pixels yet.
VImage open_with_vips(const TreeFile& file, std::string_view loader) {
  const Path& path = file.path;
  DDPM_REQUIRE(vips_type_find("VipsOperation", std::string(loader).c_str()) != 0,
               "{} needs libvips' {}, which is not installed; convert it to PNG", shown(path),
               loader);
  VImage image;
  // Its warnings are about tags and profiles.
  vips::VOption* options = VImage::option()
                               ->set("access", VIPS_ACCESS_SEQUENTIAL)
                               ->set("fail_on", VIPS_FAIL_ON_ERROR)
                               ->set("out", &image);
  VImage::call((std::string(loader) + set_vips_input(*options, file, loader)).c_str(), options);
  DDPM_REQUIRE(int64_t{image.width()} * image.height() <= max_file_pixels,
               "{} has {}x{} pixels, and the limit is {}", shown(path), image.height(),
               image.width(), max_file_pixels);
  return image;
}

[[noreturn]] void refuse_for_memory(const Path& path) {
  throw ImageTooLargeForMemory(fmt::format(
      "there is not enough memory to decode {}: give the process more, or make the image smaller",
      shown(path)));
}

// libvips keeps one error text for the whole process. So a file that fails is tried again with
// no other thread at work, which gives the text that belongs to it.
std::shared_mutex vips_error_mutex;

template <class Work>
auto with_vips_errors(const Path& path, Work work) {
  start_vips("reading " + shown(path));
  try {
    const std::shared_lock together(vips_error_mutex);
    return work();
  } catch (const vips::VError&) {    // NOLINT(bugprone-empty-catch): it fails again below
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): alone, it may fit
  }
  const std::unique_lock alone(vips_error_mutex);
  vips_error_clear();
  errno = 0;
  try {
    return work();
  } catch (const std::bad_alloc&) {
    refuse_for_memory(path);
  } catch (const vips::VError& error) {
    const std::string_view text = error.what();
    if (errno == ENOMEM || text.find("out of memory") != std::string::npos ||
        text.find("Insufficient memory") != std::string::npos) {
      refuse_for_memory(path);
    }
    const std::string cause = excerpt(text.substr(0, text.find('\n')), 160);
    fail("{} is cut short or damaged{}", shown(path), cause.empty() ? "" : " (" + cause + ")");
  }
}

bool needs_srgb(const VImage& image) {
  const VipsInterpretation space = image.interpretation();
  return space == VIPS_INTERPRETATION_CMYK || space == VIPS_INTERPRETATION_LAB ||
         space == VIPS_INTERPRETATION_LABQ || space == VIPS_INTERPRETATION_LABS;
}

// Empty if it has none. A copy, since libvips replaces its own once it reads the pixels.
std::string profile_of(const VImage& image) {
  if (image.get_typeof(VIPS_META_ICC_NAME) == 0) return {};
  size_t length = 0;
  const void* bytes = image.get_blob(VIPS_META_ICC_NAME, &length);
  return {static_cast<const char*>(bytes), length};
}

// Whether its last band is neither a colour nor alpha.
bool has_unused_band(const VImage& image, const TreeFile& file, std::string_view loader,
                     DataRules rules) {
  if (loader != "tiffload" || !rules.reads_tiff_tags || tiff_has_alpha(file)) return false;
  return image.interpretation() == VIPS_INTERPRETATION_CMYK ? image.bands() == 5
                                                            : image.bands() % 2 == 0;
}

ImageFileHeader header_of(const VImage& image, const Path& path) {
  ImageShape shape{image.height(), image.width(), 3};
  if (vips_image_get_orientation_swap(image.get_image()) != 0) std::swap(shape.height, shape.width);
  if (needs_srgb(image)) return {shape, {}};
  const VipsBandFormat type = image.format();
  DDPM_REQUIRE(image.bands() <= 4 && vips_band_format_iscomplex(type) == 0,
               "{} has {} bands or complex values, not grey or RGB; save such data as .npy",
               shown(path), image.bands());
  if (image.bands() < 3) shape.channels = 1;
  using Kind = NumberFormat::Kind;
  const Kind kind = vips_band_format_isfloat(type) != 0  ? Kind::ieee_float
                    : vips_band_format_isuint(type) != 0 ? Kind::unsigned_integer
                                                         : Kind::signed_integer;
  return {shape, {kind, static_cast<int>(vips_format_sizeof(type))}};
}

// JPEG can decode at a half, a quarter or an eighth of its size for far less work. Leaving a
// factor of 3 to our own filter keeps the result close to that of a full decode.
int jpeg_shrink_for(ImageShape from, ImageShape to) {
  const int spare = std::min(from.height / to.height, from.width / to.width) / 3;
  return spare >= 8 ? 8 : spare >= 4 ? 4 : spare >= 2 ? 2 : 1;
}

// `header` with the pixels of libjpeg, which must outlive it.
VImage with_jpeg_pixels(const VImage& header, JpegPixels& pixels) {
  const auto [height, width, channels] = pixels.shape;
  VImage image = VImage::new_from_memory(pixels.values.data(), pixels.values.size(), width, height,
                                         channels, VIPS_FORMAT_UCHAR);
  image.get_image()->Type = header.interpretation();
  image.set(VIPS_META_ORIENTATION, vips_image_get_orientation(header.get_image()));
  if (const std::string profile = profile_of(header); !profile.empty()) {
    vips_image_set_blob_copy(image.get_image(), VIPS_META_ICC_NAME, profile.data(), profile.size());
  }
  return image;
}

// All the pixels, computed on this thread: libvips' own workers cost more than a small image does.
class DecodedPixels {
 public:
  explicit DecodedPixels(const VImage& image)
      : region_(vips_region_new(image.get_image()), g_object_unref) {
    const VipsRect all{0, 0, image.width(), image.height()};
    if (!region_ || vips_region_prepare(region_.get(), &all) != 0) throw vips::VError();
    first_ = reinterpret_cast<const std::byte*>(VIPS_REGION_ADDR(region_.get(), 0, 0));
    row_bytes_ = VIPS_REGION_LSKIP(region_.get());
    pixel_bytes_ = VIPS_IMAGE_SIZEOF_PEL(image.get_image());
  }

  const std::byte* at(int y, int x) const { return first_ + y * row_bytes_ + x * pixel_bytes_; }

  // Into a copy, since libvips may have mapped the file itself.
  void convert(const ColourConversion& conversion) {
    const VipsRect all = region_->valid;
    converted_.reserve(pixel_bytes_ * all.width * all.height);
    for (int y = 0; y < all.height; ++y)
      converted_.insert(converted_.end(), at(y, 0), at(y, all.width));
    conversion.apply(converted_);
    first_ = converted_.data();
    row_bytes_ = pixel_bytes_ * all.width;
  }

 private:
  std::unique_ptr<VipsRegion, void (*)(void*)> region_;
  std::vector<std::byte> converted_;
  const std::byte* first_;
  size_t row_bytes_, pixel_bytes_;
};

void check_float_pixels(const DecodedPixels& pixels, const ImageFileHeader& header, int bands,
                        const Decoding& decoding, const Path& path) {
  std::vector<float> row(static_cast<size_t>(header.shape.width) * bands);
  Extremes seen;
  for (int y = 0; y < header.shape.height; ++y) {
    decode_numbers(header.format, pixels.at(y, 0), row);
    DDPM_REQUIRE(seen.include(row), "{} holds {}", shown(path),
                 first_not_finite(row, {1, header.shape.width, bands}, false, y));
  }
  DDPM_REQUIRE(
      decoding.range || (header.format.is_float() && ValueRange{0, 1}.contains(seen)),
      "{} has values from {} to {}, so its range is ambiguous; {}", shown(path), seen.least,
      seen.greatest,
      decoding.range_option.empty()
          ? "save it as floats from 0 to 1, or as a PNG"
          : fmt::format("say which are black and white with {}, or keep their units with {}",
                        option_name(decoding.range_option, "LOW,HIGH"),
                        option_name(decoding.range_option, standard_range)));
}

DecodedImage fit_decoded(const VImage& image, std::string_view profile, const Path& path,
                         ImageShape shape, const Decoding& decoding) {
  const ImageFileHeader header = header_of(image, path);
  DecodedPixels pixels(image);
  const size_t bands = image.bands(), channels = header.shape.channels;
  const std::optional<ValueRange> implied = range_of_format(header.format);
  if (!implied) check_float_pixels(pixels, header, image.bands(), decoding, path);
  ValueRange native = implied.value_or(ValueRange{0, 1});
  if (image.get_typeof("ppm-max-value") != 0) {  // PGM and PPM name their own white
    native.high = std::max(image.get_double("ppm-max-value"), 1.0);
  }
  const ValueRange range = decoding.range.value_or(native);

  std::shared_ptr<const ColourConversion> conversion;
  if (!profile.empty()) conversion = ColourConversion::find(profile, image.bands(), header.format);
  if (conversion && conversion->is_needed()) pixels.convert(*conversion);

  std::vector<float> with_alpha, opacity;
  Extremes seen;
  const auto read_row = [&](int y, int x, std::span<float> row) {
    if (bands == channels) {
      decode_numbers(header.format, pixels.at(y, x), row);
      seen.include(row);
      return range.normalise(row);
    }
    opacity.resize(row.size() / channels);
    with_alpha.resize(opacity.size() * bands);
    decode_numbers(header.format, pixels.at(y, x), with_alpha);
    for (size_t i = 0; i < opacity.size(); ++i) {
      const float alpha = with_alpha[i * bands + channels] / static_cast<float>(native.high);
      opacity[i] = std::clamp(alpha, 0.0F, 1.0F);
      DDPM_REQUIRE(alpha >= 1 || !range.is_unbounded(),
                   "{} is transparent at row {}, column {}, so it has no value there; an .npy "
                   "keeps every band as a channel",
                   shown(path), y, x + i);
      if (alpha > 0) seen.include(std::span(with_alpha).subspan(i * bands, channels));
    }
    range.normalise(with_alpha);
    for (size_t i = 0; i < opacity.size(); ++i) {
      for (size_t c = 0; c < channels; ++c) {
        const float showing = decoding.is_over_black ? opacity[i] - 1 : 1 - opacity[i];
        row[i * channels + c] = with_alpha[i * bands + c] * opacity[i] + showing;
      }
    }
  };
  std::vector<float> values = fit_image(header.shape, read_row, shape, range.limit());
  return {std::move(values), range, seen, conversion && !conversion->is_usable()};
}

}  // namespace

ImageFileHeader read_image_header(const TreeFile& file, DataRules rules) {
  return with_vips_errors(file.path, [&] {
    const std::string start = start_of(file, 4096);
    const std::string_view loader = loader_for(start, file.path);
    const VImage image = open_with_vips(file, loader);
    ImageFileHeader header = header_of(image, file.path);
    header.may_be_grey = loader == "magickload" || loader == "webpload";
    const bool is_animated_png = loader == "pngload" && start.find("acTL") < start.find("IDAT");
    header.has_more_pages = is_animated_png || vips_image_get_n_pages(image.get_image()) > 1;
    header.has_unused_band = has_unused_band(image, file, loader, rules);
    return header;
  });
}

DecodedImage decode_image_file(const TreeFile& file, ImageShape shape, const Decoding& decoding) {
  constexpr size_t max_jpeg_bytes = size_t{1} << 30;
  return with_vips_errors(file.path, [&] {
    const std::string_view loader = loader_for(start_of(file, 64), file.path);
    JpegPixels jpeg;
    const VImage opened = open_with_vips(file, loader);
    VImage image = opened;
    const ImageShape upright = header_of(opened, file.path).shape;
    if (loader == "jpegload") {
      const std::string bytes = file.bytes ? "" : file.contents(max_jpeg_bytes);
      jpeg = decode_jpeg(file.bytes.value_or(bytes), file.path, jpeg_shrink_for(upright, shape),
                         decoding.rules.checks_whole_jpeg);
      image = with_jpeg_pixels(opened, jpeg);
    }
    if (has_unused_band(image, file, loader, decoding.rules)) {
      image = image.extract_band(0, VImage::option()->set("n", image.bands() - 1));
    }
    // Values with a range of their own are measurements, and not colours.
    const bool has_colours = decoding.rules.applies_colour_profiles && !decoding.range &&
                             !decoding.is_mask && !needs_srgb(image);
    const std::string profile = has_colours ? profile_of(opened) : "";
    if (needs_srgb(image)) image = image.colourspace(VIPS_INTERPRETATION_sRGB);
    // Turning reads the rows out of order, which a decoder cannot serve.
    if (vips_image_get_orientation(image.get_image()) != 1) image = image.copy_memory().autorot();
    return fit_decoded(image, profile, file.path, shape, decoding);
  });
}

#else  // start_vips throws

ImageFileHeader read_image_header(const TreeFile& file, DataRules /*rules*/) {
  start_vips("reading " + shown(file.path));
  return {};
}

DecodedImage decode_image_file(const TreeFile& file, ImageShape /*shape*/,
                               const Decoding& /*decoding*/) {
  start_vips("reading " + shown(file.path));
  return {};
}

#endif

}  // namespace ddpm
