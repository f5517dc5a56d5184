// Files made byte by byte from each format's description, with none of the engine's code.
#pragma once

#include <zlib.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace ddpm::test {

template <class T>
std::string little(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
std::string big(T value) {
  const std::string bytes = little(value);
  return {bytes.rbegin(), bytes.rend()};
}

template <class T, class From = T>
std::string packed(const std::vector<From>& values, bool big_endian = false) {
  std::string bytes;
  for (const From v : values)
    bytes += big_endian ? big(static_cast<T>(v)) : little(static_cast<T>(v));
  return bytes;
}

inline uint32_t crc_of(const std::string& bytes) {
  return crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

inline std::string zlib_packed(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string result(size, '\0');
  compress(reinterpret_cast<Bytef*>(result.data()), &size,
           reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return result.substr(0, size);
}

inline std::string deflated(const std::string& bytes) {
  const std::string wrapped = zlib_packed(bytes);
  return wrapped.substr(2, wrapped.size() - 6);
}

inline std::string gzipped(const std::string& bytes) {
  return "\x1f\x8b\x08" + std::string(7, '\0') + deflated(bytes) + little(crc_of(bytes)) +
         little<uint32_t>(bytes.size());
}

inline std::string zip_file(const std::vector<std::pair<std::string, std::string>>& members) {
  constexpr uint16_t kNamesAreUtf8 = 1 << 11;
  std::string body, directory;
  for (const auto& [name, bytes] : members) {
    const std::string stored = deflated(bytes);
    const std::string common = packed<uint16_t>({20, kNamesAreUtf8, 8, 0, 0x21}) +
                               little(crc_of(bytes)) +
                               packed<uint32_t, size_t>({stored.size(), bytes.size()}) +
                               packed<uint16_t, size_t>({name.size(), 0});
    directory.append("PK\1\2").append(little<uint16_t>(20)).append(common).append(10, '\0');
    directory.append(little<uint32_t>(body.size())).append(name);
    body.append("PK\3\4").append(common).append(name).append(stored);
  }
  return body + directory + "PK\5\6" +
         packed<uint16_t, size_t>({0, 0, members.size(), members.size()}) +
         packed<uint32_t, size_t>({directory.size(), body.size()}) + little<uint16_t>(0);
}

struct TarMember {
  std::string name, bytes;
  char type = '0';  // '1' is a hard link to `bytes`, and '2' a symbolic one
};

inline std::string tar_header(const TarMember& member, uint64_t size) {
  std::string header(512, '\0');
  const auto put = [&](size_t at, const std::string& text) {
    header.replace(at, text.size(), text);
  };
  const auto octal = [](uint64_t value, int digits) {
    std::string text(digits, '0');
    for (; digits-- > 0; value >>= 3) text[digits] = static_cast<char>('0' + (value & 7));
    return text;
  };
  put(0, member.name);
  put(100, octal(0644, 7));
  put(124, octal(size, 11));
  put(148, std::string(8, ' '));
  header[156] = member.type;
  if (member.type != '0') put(157, member.bytes);
  put(257, "ustar");
  put(263, "00");
  unsigned sum = 0;
  for (const char byte : header) sum += static_cast<unsigned char>(byte);
  put(148, octal(sum, 6) + '\0');
  return header;
}

inline std::string tar_file(const std::vector<TarMember>& members) {
  std::string bytes;
  for (const TarMember& member : members) {
    const std::string body = member.type == '0' ? member.bytes : "";
    bytes.append(tar_header(member, body.size())).append(body).append(-body.size() % 512, '\0');
  }
  return bytes + std::string(1024, '\0');
}

// `shape` is Python's, such as "(2, 3)".
inline std::string npy_file(const std::string& descr, const std::string& shape,
                            const std::string& data, bool fortran = false) {
  const std::string header = "{'descr': '" + descr +
                             "', 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1" + std::string(1, '\0') + little<uint16_t>(header.size()) + header + data;
}

inline std::string idx_file(const std::vector<uint32_t>& shape, const std::string& data,
                            uint8_t type = 8) {
  return packed<uint8_t, size_t>({0, 0, type, shape.size()}) + packed<uint32_t>(shape, true) + data;
}

// Grey, grey with alpha, RGB or RGBA, by the number of values for each pixel.
inline std::string png_file(int height, int width, const std::vector<int>& values, int bits = 8) {
  const auto chunk = [](const std::string& typed) {
    return big<uint32_t>(typed.size() - 4) + typed + big(crc_of(typed));
  };
  const std::string pixels = bits == 8 ? packed<uint8_t>(values) : packed<uint16_t>(values, true);
  const size_t row_bytes = pixels.size() / height;
  std::string rows;
  for (int y = 0; y < height; ++y) rows += '\0' + pixels.substr(y * row_bytes, row_bytes);
  constexpr int colour_types[] = {0, 0, 4, 2, 6};
  return "\x89PNG\r\n\x1a\n" +
         chunk(
             "IHDR" + packed<uint32_t, int>({width, height}, true) +
             packed<uint8_t, int>({bits, colour_types[values.size() / height / width], 0, 0, 0})) +
         chunk("IDAT" + zlib_packed(rows)) + chunk("IEND");
}

// A TIFF header and one directory, from tags of one value each.
inline std::string tiff_directory(const std::vector<std::pair<int, int>>& tags) {
  std::string bytes =
      "II" + little<uint16_t>(42) + little<uint32_t>(8) + little<uint16_t>(tags.size());
  for (const auto& [tag, value] : tags) bytes += packed<uint16_t, int>({tag, 3, 1, 0, value, 0});
  return bytes + little<uint32_t>(0);
}

// One row. `photometric` is 1 for grey and 5 for CMYK.
template <class T>
std::string tiff_file(int photometric, int bands, const std::vector<T>& values) {
  const int count = static_cast<int>(values.size()), size = sizeof(T), pixels_at = 256;
  std::string bytes = tiff_directory({{256, count / bands},
                                      {257, 1},
                                      {258, 8 * size},
                                      {259, 1},
                                      {262, photometric},
                                      {273, pixels_at},
                                      {277, bands},
                                      {278, 1},
                                      {279, count * size},
                                      {339, std::is_integral_v<T> ? 1 : 3}});
  bytes.resize(pixels_at);
  return bytes + packed<T>(values);
}

// One row of four pixels, each blue, green, red.
inline std::string bmp_file(const std::vector<int>& values) {
  return "BM" + packed<uint32_t>({66, 0, 54, 40, 4, 1, 24 << 16 | 1, 0, 12, 0, 0, 0, 0}) +
         packed<uint8_t>(values);
}

// Grey, made of flat 8×8 blocks, which JPEG keeps exactly.
inline std::string jpeg_file(int block_rows, const std::vector<int>& blocks, int orientation = 1) {
  const auto segment = [](uint16_t marker, const std::string& body) {
    return big(marker) + big<uint16_t>(body.size() + 2) + body;
  };
  std::string bits;
  const auto put = [&](int value, int count) {
    while (count-- > 0) bits += (value >> count & 1) != 0 ? '1' : '0';
  };
  int previous = 128;
  for (const int level : blocks) {
    const int step = level - std::exchange(previous, level);
    int size = 0;
    while (std::abs(step) >> size != 0) ++size;
    put(size, 4);
    put(step < 0 ? step - 1 : step, size);
    put(0, 1);  // the block's end
  }
  put(-1, 7);
  std::string scan;
  for (size_t i = 0; i + 8 <= bits.size(); i += 8) {
    scan += static_cast<char>(std::stoi(bits.substr(i, 8), nullptr, 2));
    if (scan.back() == '\xff') scan += '\0';
  }
  const int columns = static_cast<int>(blocks.size()) / block_rows;
  return "\xff\xd8" +
         segment(0xffe1, "Exif" + std::string(2, '\0') + tiff_directory({{274, orientation}})) +
         segment(0xffdb, '\0' + std::string(64, 8)) +
         segment(0xffc0, "\x08" + packed<uint16_t, int>({8 * block_rows, 8 * columns}, true) +
                             packed<uint8_t>({1, 1, 0x11, 0})) +
         segment(0xffc4, packed<uint8_t>({0, 0, 0, 0, 9}) + std::string(12, '\0') +
                             packed<uint8_t>({0, 1, 2, 3, 4, 5, 6, 7, 8})) +
         segment(0xffc4, "\x10\x01" + std::string(16, '\0')) +
         segment(0xffda, packed<uint8_t>({1, 1, 0, 0, 63, 0})) + scan + "\xff\xd9";
}

}  // namespace ddpm::test
