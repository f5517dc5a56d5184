#include "engine/io/text.h"

#include <fmt/core.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Moves `at` past it. Negative for bytes that are not UTF-8.
UChar32 next_character(std::string_view text, size_t& at) {
  UChar32 character = 0;
  U8_NEXT(text.data(), at, text.size(), character);
  return character;
}

// How many bytes at the start are UTF-8.
size_t utf8_length(std::string_view text) {
  size_t length = 0;
  for (size_t at = 0; at < text.size() && next_character(text, at) > 0;) length = at;
  return length;
}

std::string normalised_by(const icu::Normalizer2* (*form)(UErrorCode&), std::string_view text) {
  std::string result;
  icu::StringByteSink sink(&result);
  UErrorCode status = U_ZERO_ERROR;
  if (const icu::Normalizer2* normaliser = form(status)) {
    normaliser->normalizeUTF8(0, {text.data(), static_cast<int32_t>(text.size())}, sink, nullptr,
                              status);
  }
  DDPM_REQUIRE(U_SUCCESS(status), "ICU cannot normalise text: {}", u_errorName(status));
  return result;
}

// The C0 and C1 controls, line separators, and the marks that reverse the text after them.
bool steers_terminal(UChar32 c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
         (c >= 0x2066 && c <= 0x2069);
}

std::string with_escapes(std::string_view text, bool escape_controls) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const UChar32 character = next_character(text, at);
    const std::string_view piece = text.substr(start, at - start);
    if (character < 0 || (escape_controls && steers_terminal(character))) {
      for (const char c : piece) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      result += piece;
    }
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return with_escapes(text, true); }

std::string valid_utf8(std::string_view text) { return with_escapes(text, false); }

std::string with_replacement_marks(std::string_view text) {
  std::string result;
  return icu::UnicodeString::fromUTF8({text.data(), static_cast<int32_t>(text.size())})
      .toUTF8String(result);
}

std::string excerpt(std::string_view text, size_t limit) {
  return printable(text.substr(0, limit)) + (text.size() > limit ? "..." : "");
}

bool is_ascii(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](unsigned char c) { return c < 0x80; });
}

bool is_utf8(std::string_view text) { return utf8_length(text) == text.size(); }

std::string decoded_text(std::string bytes, const std::string& source) {
  UErrorCode status = U_ZERO_ERROR;
  int32_t mark = 0;
  const auto size = static_cast<int32_t>(bytes.size());
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &status);
  if (encoding == nullptr || encoding == std::string_view("UTF-8")) return bytes.erase(0, mark);
  const icu::LocalUConverterPointer converter(ucnv_open(encoding, &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &status);
  std::string text(2 * bytes.size(), '\0');
  const int32_t length = ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), text.data(), 2 * size,
                                            bytes.data() + mark, size - mark, &status);
  DDPM_REQUIRE(U_SUCCESS(status), "{} is marked with the encoding {}, but is not in it; {}", source,
               encoding, "save it as UTF-8");
  return text.erase(length);
}

void require_utf8(std::string_view text, const std::string& source) {
  const size_t length = utf8_length(text);
  DDPM_REQUIRE(length == text.size(), "{}, line {}: the encoding is not UTF-8{}; save it as UTF-8",
               source, std::count(text.begin(), text.begin() + length, '\n') + 1,
               text[length] == '\0' ? " (it has a NUL byte, as UTF-16 does)" : "");
}

std::string as_utf8(std::string bytes, const std::string& source) {
  std::string text = decoded_text(std::move(bytes), source);
  require_utf8(text, source);
  return text;
}

std::string normal_name(std::string_view name) {
  return is_ascii(name) ? std::string(name) : normalised_by(icu::Normalizer2::getNFCInstance, name);
}

bool is_same_name(std::string_view a, std::string_view b) {
  return a == b || normal_name(a) == normal_name(b);
}

std::string caseless_name(std::string_view name) {
  return normalised_by(icu::Normalizer2::getNFKCCasefoldInstance, name);
}

std::string_view trimmed_cell(std::string_view text) {
  size_t first = text.size(), end = text.size();
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const UChar32 character = next_character(text, at);
    if (u_isUWhiteSpace(character) || character == 0x200b || character == 0xfeff) continue;
    first = std::min(first, start);
    end = at;
  }
  return text.substr(first, end - first);
}

std::string_view trimmed(std::string_view text) {
  constexpr const char* space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> parts;
  for (size_t at = 0, end = 0; at <= text.size(); at = end + 1) {
    end = std::min(text.find(',', at), text.size());
    parts.emplace_back(trimmed_cell(text.substr(at, end - at)));
  }
  return parts;
}

std::string lower_case(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

}  // namespace ddpm
