// An array of numbers in a file, read a few rows at a time. A row is one index of the first axis.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/io/byte_stream.h"
#include "engine/io/numbers.h"

namespace ddpm {

struct ArrayHeader {
  NumberFormat format;
  std::vector<int64_t> shape;
  bool fortran_order = false;  // the first axis varies fastest

  bool operator==(const ArrayHeader&) const = default;
};

class ArrayReader {
 public:
  // `stream` stands at the first number. Refuses a shape that does not fit its length.
  ArrayReader(std::unique_ptr<ByteStream> stream, ArrayHeader header);

  const std::string& name() const { return stream_->name(); }
  const ArrayHeader& header() const { return header_; }

  // Fills `to` with the next whole rows: numbers as stored, but always in C order.
  void read_rows(std::span<std::byte> to);

 private:
  void read_fortran_rows(std::span<std::byte> to);

  std::unique_ptr<ByteStream> stream_;
  ArrayHeader header_;
  int64_t bytes_ = 0, next_row_ = 0;
  std::optional<ScratchFile> unpacked_;
};

// Turns one image from [C, H·W] into [H·W, C]; with `rows` and `columns` swapped, back again.
void transpose_values(std::span<const float> from, int64_t rows, int64_t columns, float* to);

}  // namespace ddpm
