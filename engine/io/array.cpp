#include "engine/io/array.h"

#include <algorithm>
#include <cstring>

#include "engine/io/text.h"
#include "engine/tensor.h"
#include "kernels/core/check.h"

namespace ddpm {

ArrayReader::ArrayReader(std::unique_ptr<ByteStream> stream, ArrayHeader header)
    : stream_(std::move(stream)), header_(std::move(header)) {
  const std::string shape = describe(header_.shape);
  const std::optional<int64_t> bytes = array_bytes(header_.shape, header_.format.bytes);
  DDPM_REQUIRE(bytes, "{} is damaged: the size of its shape {} overflows", name(), shape);
  bytes_ = *bytes;
  stream_->expect(bytes_, "the shape " + shape);
}

void ArrayReader::read_rows(std::span<std::byte> to) {
  if (header_.fortran_order && header_.shape.size() > 1 && !to.empty()) {
    read_fortran_rows(to);
  } else {
    stream_->read_expected(to);
  }
}

// Each row is strewn over the whole file, which may be compressed and larger than memory.
void ArrayReader::read_fortran_rows(std::span<std::byte> to) {
  if (!unpacked_) {
    unpacked_.emplace(static_cast<double>(bytes_), "reordering " + name());
    std::vector<std::byte> piece;
    for (int64_t left = bytes_; left > 0; left -= std::ssize(piece)) {
      piece.resize(std::min<int64_t>(left, 1 << 20));
      stream_->read_expected(piece);
      unpacked_->write(piece);
    }
  }
  const std::vector<int64_t>& shape = header_.shape;
  const int64_t size = header_.format.bytes, row_values = bytes_ / size / shape[0];
  const int64_t rows = std::ssize(to) / size / row_values;
  std::vector<std::byte> run(rows * size);
  for (int64_t stored = 0; stored < row_values; ++stored) {
    int64_t place = 0, rest = stored;
    for (size_t axis = 1; axis < shape.size(); ++axis) {
      place = place * shape[axis] + rest % shape[axis];
      rest /= shape[axis];
    }
    unpacked_->read((stored * shape[0] + next_row_) * size, run);
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(&to[(row * row_values + place) * size], &run[row * size], size);
    }
  }
  next_row_ += rows;
}

void transpose_values(std::span<const float> from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      to[column * rows + row] = from[row * columns + column];
    }
  }
}

}  // namespace ddpm
