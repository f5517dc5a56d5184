#include "engine/data/jpeg.h"

#ifdef DDPM_WITH_VIPS

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstring>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

class JpegDecoder {
 public:
  JpegDecoder(std::string_view bytes, bool checks_all) : bytes_(bytes), checks_all_(checks_all) {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) { std::longjmp(owner_of(state).failure_, 1); };
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level < 0 && !owner_of(state).is_harmless()) state->err->error_exit(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  // A failure jumps back to its start, so nothing in it may have a destructor.
  bool decode(int shrink, JpegPixels& to) {
    if (setjmp(failure_) != 0) return false;
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    jpeg_read_header(&state_, TRUE);
    state_.scale_denom = shrink;
    jpeg_start_decompress(&state_);
    // libjpeg rounds the size up, to take in a last row and column that are only part of a pixel.
    to.shape = {static_cast<int>(state_.image_height) / shrink,
                static_cast<int>(state_.image_width) / shrink, state_.output_components};
    const size_t row_bytes = size_t{1} * to.shape.width * to.shape.channels;
    to.values.resize(state_.output_height * row_bytes + to.shape.channels);
    while (state_.output_scanline < state_.output_height) {
      auto* row = reinterpret_cast<JSAMPROW>(&to.values[state_.output_scanline * row_bytes]);
      jpeg_read_scanlines(&state_, &row, 1);
    }
    to.values.resize(to.shape.values());
    if (checks_all_) jpeg_finish_decompress(&state_);
    return true;
  }

  [[noreturn]] void refuse(const Path& path) {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    char cause[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), cause);
    fail("{} is cut short or damaged ({})", shown(path), printable(cause));
  }

 private:
  static JpegDecoder& owner_of(j_common_ptr state) {
    return *static_cast<JpegDecoder*>(state->client_data);
  }

  // Some cameras write these flaws into every file, and no pixel suffers. But many bytes left over
  // at the end of a scan, unless they are padding, mean that the decoder lost its place.
  bool is_harmless() const {
    if (!checks_all_) return errors_.msg_code != JWRN_JPEG_EOF;
    if (errors_.msg_code != JWRN_EXTRANEOUS_DATA) {
      return errors_.msg_code == JWRN_NOT_SEQUENTIAL || errors_.msg_code == JWRN_JFIF_MAJOR;
    }
    constexpr size_t few = 16;
    const size_t count = errors_.msg_parm.i[0];
    const bool follows_scan = state_.input_scan_number > 0;
    if (!follows_scan || count <= few) return true;
    const std::string_view before_marker =
        bytes_.substr(0, bytes_.size() - state_.src->bytes_in_buffer);
    return before_marker.size() - before_marker.find_last_not_of('\0') + few > count;
  }

  std::string_view bytes_;
  bool checks_all_;
  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf failure_{};
};

}  // namespace

JpegPixels decode_jpeg(std::string_view bytes, const Path& path, int shrink, bool checks_all) {
  JpegDecoder decoder(bytes, checks_all);
  JpegPixels pixels;
  if (!decoder.decode(shrink, pixels)) decoder.refuse(path);
  if (pixels.shape.channels == 4) {  // stored as Adobe does, with 0 for full ink
    for (std::byte& value : pixels.values) value = ~value;
  }
  return pixels;
}

}  // namespace ddpm

#endif
