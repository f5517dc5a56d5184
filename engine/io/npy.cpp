#include "engine/io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/portable.h"

namespace ddpm {
namespace {

constexpr uint32_t max_npy_header_bytes = 65535;
constexpr size_t max_npy_rank = 32;

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, with the keys in any order.
class NpyHeaderParser {
 public:
  NpyHeaderParser(std::string_view text, std::string name) : rest_(text), name_(std::move(name)) {}

  ArrayHeader parse() {
    std::optional<NumberFormat> format;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> shape;
    need("{");
    list_until("}", [&] {
      const std::string_view key = string();
      need(":");
      if (key == "descr") {
        format = number_format();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        if (!*fortran_order) need("False");
      } else if (key == "shape") {
        shape = dimensions();
      } else {
        fail("{} has a damaged .npy header: the key '{}' is unknown", name_, excerpt(key));
      }
    });
    DDPM_REQUIRE(format && fortran_order && shape,
                 "{} has a damaged .npy header: it needs descr, fortran_order and shape", name_);
    return {*format, *shape, *fortran_order};
  }

 private:
  bool take(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  [[noreturn]] void fail_for_want_of(std::string_view wanted) const {
    fail("{} has a damaged .npy header: expected {} at \"{}\"", name_, wanted, excerpt(rest_, 24));
  }

  void need(std::string_view word) {
    if (!take(word)) fail_for_want_of(word);
  }

  template <class ReadItem>
  void list_until(std::string_view end, ReadItem read_item) {
    while (!take(end)) {
      read_item();
      if (!take(",")) return need(end);
    }
  }

  std::string_view string() {
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') need("'");
    const size_t end = rest_.find(quote);
    if (end == std::string_view::npos) fail_for_want_of("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::vector<int64_t> dimensions() {
    std::vector<int64_t> shape;
    need("(");
    list_until(")", [&] {
      int64_t size = -1;
      const auto read = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (size < 0) fail_for_want_of("a size that does not overflow");
      rest_.remove_prefix(read.ptr - rest_.data());
      take("L");  // as Python 2 wrote long integers
      shape.push_back(size);
      DDPM_REQUIRE(shape.size() <= max_npy_rank, "{} has more than {} axes", name_, max_npy_rank);
    });
    return shape;
  }

  NumberFormat number_format() {
    DDPM_REQUIRE(!take("["), "{} holds records with named fields; save one field on its own",
                 name_);
    return npy_format(string(), name_);
  }

  std::string_view rest_;
  std::string name_;
};

}  // namespace

NumberFormat npy_format(std::string_view descr, const std::string& name) {
  using Kind = NumberFormat::Kind;
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const std::string_view type = descr.substr(has_order ? 1 : 0);
  DDPM_REQUIRE(!type.starts_with('O'),
               "{} holds pickled Python objects, which are never opened; save one array of "
               "numbers, as with np.save(path, np.stack(images))",
               name);
  const auto is_one_of = [&](std::initializer_list<std::string_view> types) {
    return std::find(types.begin(), types.end(), type) != types.end();
  };
  DDPM_REQUIRE(is_one_of({"b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"}),
               "{} has the dtype '{}'; save it as booleans, integers or floats of up to 64 bits",
               name, excerpt(descr));
  const Kind kind = type[0] == 'b'   ? Kind::boolean
                    : type[0] == 'u' ? Kind::unsigned_integer
                    : type[0] == 'i' ? Kind::signed_integer
                                     : Kind::ieee_float;
  return {kind, type[1] - '0', descr[0] == '>'};
}

ArrayReader open_npy(std::unique_ptr<ByteStream> stream) {
  const std::string name = stream->name();
  const auto header_part = [&](size_t length) {
    std::string part = stream->text(length);
    DDPM_REQUIRE(part.size() == length, "{} is cut short inside its .npy header", name);
    return part;
  };
  DDPM_REQUIRE(stream->text(npy_magic.size()) == npy_magic,
               "{} is not a .npy file; write it with np.save", name);
  const int version = static_cast<unsigned char>(header_part(2)[0]);
  DDPM_REQUIRE(version >= 1 && version <= 3, "{} is .npy version {}; 1 to 3 can be read", name,
               version);
  const std::string length_bytes = header_part(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  DDPM_REQUIRE(length <= max_npy_header_bytes,
               "{} is damaged: it claims a header of {} bytes, and the limit is {}", name, length,
               max_npy_header_bytes);
  const std::string text = header_part(length);
  return {std::move(stream), NpyHeaderParser(text, name).parse()};
}

std::string npy_header(std::string_view descr, const std::vector<int64_t>& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", descr, sizes);
  constexpr size_t preamble = npy_magic.size() + 4;
  text.resize(round_up(preamble + text.size() + 1, size_t{64}) - preamble, ' ');
  text.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size() & 0xff),
                                     static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic).append(version_and_length, 4) + text;
}

}  // namespace ddpm
