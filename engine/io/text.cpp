#include "engine/io/text.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <iterator>
#include <memory>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

struct CodePoint {
  char32_t value = 0;
  size_t bytes = 0;  // 0: not UTF-8
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < bytes) return {};
  char32_t value = lead & (0x7f >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if ((text[i] & 0xc0) != 0x80) return {};
    value = value << 6 | (text[i] & 0x3f);
  }
  constexpr char32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xd800 && value <= 0xdfff;
  if (value < least[bytes] || value > 0x10ffff || surrogate) return {};
  return {value, bytes};
}

// The C0 and C1 controls, line separators, and the marks that reverse the text after them.
bool steers_terminal(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

std::string with_escapes(std::string_view text, bool escape_controls) {
  std::string result;
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    const std::string_view piece = text.substr(0, point.bytes == 0 ? 1 : point.bytes);
    if (point.bytes == 0 || (escape_controls && steers_terminal(point.value))) {
      for (const char c : piece) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      result += piece;
    }
    text.remove_prefix(piece.size());
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return with_escapes(text, true); }

std::string valid_utf8(std::string_view text) { return with_escapes(text, false); }

std::string excerpt(std::string_view text, size_t limit) {
  return printable(text.substr(0, limit)) + (text.size() > limit ? "..." : "");
}

std::string as_utf8(std::string bytes, const std::string& source) {
  if (bytes.starts_with("\xef\xbb\xbf")) return bytes.erase(0, 3);
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", "UTF-16"),
                                                          iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  DDPM_REQUIRE(iconv(converter.get(), &from, &left, &to, &room) == 0,
               "{} starts as UTF-16, but is not; save it as UTF-8", source);
  return text.erase(text.size() - room);
}

std::string_view trimmed(std::string_view text) {
  constexpr const char* space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::string lower_case(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

std::string describe_dimensions(std::span<const int64_t> dimensions) {
  std::string list;
  for (const int64_t size : dimensions) list += (list.empty() ? "" : ", ") + std::to_string(size);
  return "[" + list + "]";
}

}  // namespace ddpm
