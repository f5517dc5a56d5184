#include "engine/data/image_file.h"

#ifdef DDPM_WITH_VIPS
#include <vips/vips8>
#endif

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <shared_mutex>

#include "engine/data/fit.h"
#include "engine/io/file_kind.h"
#include "engine/io/text.h"
#include "engine/io/vips_start.h"
#include "kernels/core/check.h"

namespace ddpm {

#ifdef DDPM_WITH_VIPS

namespace {

using vips::VImage;

// We choose the loader, since libvips would also hand scripts, PDF and much else to other
// programs' parsers, whatever the file's name says.
const char* loader_for(const EncodedImage& file) {
  const Path& path = file.path;
  using namespace std::string_view_literals;
  const std::string start =
      file.bytes ? std::string(file.bytes->substr(0, 64)) : InputFile(path).text(0, 64);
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
const char* set_vips_input(vips::VOption& options, const EncodedImage& file,
                           std::string_view loader) {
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

VImage open_with_vips(const EncodedImage& file, VipsFailOn strictness, int jpeg_shrink = 1) {
  const Path& path = file.path;
  const char* loader = loader_for(file);
  DDPM_REQUIRE(vips_type_find("VipsOperation", loader) != 0,
               "{} needs libvips' {}, which is not installed; convert it to PNG", shown(path),
               loader);
  const bool is_jpeg = std::string_view(loader) == "jpegload";
  VImage image;
  // libjpeg calls it only a warning when it fills a damaged file with grey. Elsewhere warnings are
  // about tags and profiles.
  vips::VOption* options = VImage::option()
                               ->set("access", VIPS_ACCESS_SEQUENTIAL)
                               ->set("fail_on", is_jpeg ? strictness : VIPS_FAIL_ON_ERROR)
                               ->set("out", &image);
  if (is_jpeg) options->set("shrink", jpeg_shrink);
  VImage::call((std::string(loader) + set_vips_input(*options, file, loader)).c_str(), options);
  DDPM_REQUIRE(int64_t{image.width()} * image.height() <= max_file_pixels,
               "{} has {}x{} pixels, and the limit is {}", shown(path), image.height(),
               image.width(), max_file_pixels);
  return image;
}

// Some cameras write these into every file, and no pixel suffers. But many bytes left over at the
// end of a scan mean that the decoder lost its place.
bool is_harmless_jpeg_flaw(const std::string& warning) {
  unsigned bytes = 0, marker = 0;
  if (std::sscanf(warning.c_str(), "%*[^0-9]%u extraneous bytes before marker %x", &bytes,
                  &marker) == 2) {
    const bool ends_scan = marker >= 0xd0 && marker <= 0xd9;
    return !ends_scan || bytes <= 16;
  }
  return warning.find("Invalid SOS parameters") != std::string::npos ||
         warning.find("unknown JFIF revision") != std::string::npos;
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
    return work(VIPS_FAIL_ON_WARNING);
  } catch (const vips::VError&) {    // NOLINT(bugprone-empty-catch): it fails again below
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): alone, it may fit
  }
  const std::unique_lock alone(vips_error_mutex);
  for (const VipsFailOn strictness : {VIPS_FAIL_ON_WARNING, VIPS_FAIL_ON_ERROR}) {
    vips_error_clear();
    errno = 0;
    try {
      return work(strictness);
    } catch (const std::bad_alloc&) {
      refuse_for_memory(path);
    } catch (const vips::VError& error) {
      const std::string_view text = error.what();
      if (errno == ENOMEM || text.find("out of memory") != std::string::npos ||
          text.find("Insufficient memory") != std::string::npos) {
        refuse_for_memory(path);
      }
      const std::string cause = excerpt(text.substr(0, text.find('\n')), 160);
      DDPM_REQUIRE(is_harmless_jpeg_flaw(cause), "{} is cut short or damaged{}", shown(path),
                   cause.empty() ? "" : " (" + cause + ")");
    }
  }
  fail("{} is cut short or damaged", shown(path));
}

bool needs_srgb(const VImage& image) {
  const VipsInterpretation space = image.interpretation();
  return space == VIPS_INTERPRETATION_CMYK || space == VIPS_INTERPRETATION_LAB ||
         space == VIPS_INTERPRETATION_LABQ || space == VIPS_INTERPRETATION_LABS;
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

// All the pixels, computed on this thread: libvips' own workers cost more than a small image does.
class DecodedPixels {
 public:
  explicit DecodedPixels(const VImage& image)
      : region_(vips_region_new(image.get_image()), g_object_unref) {
    const VipsRect all{0, 0, image.width(), image.height()};
    if (!region_ || vips_region_prepare(region_.get(), &all) != 0) throw vips::VError();
  }

  const std::byte* at(int y, int x) const {
    return reinterpret_cast<const std::byte*>(VIPS_REGION_ADDR(region_.get(), x, y));
  }

 private:
  std::unique_ptr<VipsRegion, void (*)(void*)> region_;
};

void check_float_pixels(const DecodedPixels& pixels, const ImageFileHeader& header, int bands,
                        bool range_is_given, const Path& path) {
  std::vector<float> row(static_cast<size_t>(header.shape.width) * bands);
  Extremes seen;
  for (int y = 0; y < header.shape.height; ++y) {
    decode_numbers(header.format, pixels.at(y, 0), row);
    DDPM_REQUIRE(seen.include(row), "{} holds NaN or infinity", shown(path));
  }
  DDPM_REQUIRE(range_is_given || (header.format.is_float() && ValueRange{0, 1}.holds(seen)),
               "{} has values from {} to {}, so its range is ambiguous; say which are black and "
               "white with --data-range LOW,HIGH",
               shown(path), seen.least, seen.greatest);
}

DecodedImage fit_decoded(const VImage& image, const Path& path, ImageShape shape,
                         const Decoding& decoding) {
  const std::optional<ValueRange>& asked = decoding.range;
  const ImageFileHeader header = header_of(image, path);
  const DecodedPixels pixels(image);
  const size_t bands = image.bands(), channels = header.shape.channels;
  const std::optional<ValueRange> implied = range_of_format(header.format);
  if (!implied) check_float_pixels(pixels, header, image.bands(), asked.has_value(), path);
  ValueRange native = implied.value_or(ValueRange{0, 1});
  if (image.get_typeof("ppm-max-value") != 0) {  // PGM and PPM name their own white
    native.high = std::max(image.get_double("ppm-max-value"), 1.0);
  }
  const ValueRange range = asked.value_or(native);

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
  std::vector<float> values = fit_image(header.shape, read_row, shape);
  return {std::move(values), range, seen};
}

}  // namespace

ImageFileHeader read_image_header(const EncodedImage& file) {
  return with_vips_errors(file.path, [&](VipsFailOn strictness) {
    ImageFileHeader header = header_of(open_with_vips(file, strictness), file.path);
    const std::string_view loader = loader_for(file);
    header.may_be_grey = loader == "magickload" || loader == "webpload";
    return header;
  });
}

DecodedImage decode_image_file(const EncodedImage& file, ImageShape shape,
                               const Decoding& decoding) {
  return with_vips_errors(file.path, [&](VipsFailOn strictness) {
    VImage image = open_with_vips(file, strictness);
    const int shrink = jpeg_shrink_for(header_of(image, file.path).shape, shape);
    if (shrink > 1) image = open_with_vips(file, strictness, shrink);
    if (needs_srgb(image)) image = image.colourspace(VIPS_INTERPRETATION_sRGB);
    // Turning reads the rows out of order, which a decoder cannot serve.
    if (vips_image_get_orientation(image.get_image()) != 1) image = image.copy_memory().autorot();
    return fit_decoded(image, file.path, shape, decoding);
  });
}

#else  // start_vips throws

ImageFileHeader read_image_header(const EncodedImage& file) {
  start_vips("reading " + shown(file.path));
  return {};
}

DecodedImage decode_image_file(const EncodedImage& file, ImageShape /*shape*/,
                               const Decoding& /*decoding*/) {
  start_vips("reading " + shown(file.path));
  return {};
}

#endif

}  // namespace ddpm
