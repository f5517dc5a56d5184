// The numbers that the cells of metadata files give to a tree's images.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddpm {

// As people write it, with this decimal mark. The other mark, a space or an apostrophe may stand
// between thousands.
std::optional<double> written_number(std::string_view text, char decimal_mark = '.');

class NumberColumns {
 public:
  NumberColumns(std::vector<std::string> names, size_t images);

  void add(size_t image, size_t column, int64_t row, std::string_view cell);
  // Reads the cells that one file has added. Whether 1,250 is near 1 or near 1,000 shows only in
  // the other cells. So it is with 1.250, in a file that has semicolons between its cells.
  void finish_file(const std::string& source, bool has_semicolons);

  std::vector<double> values;  // [images, columns]; NaN where no cell has given one

 private:
  struct Cell {
    size_t image;
    int64_t row;  // 0 in a file that has no rows
    std::string text;
  };

  static std::optional<char> decimal_mark_of(const std::vector<Cell>& cells);

  std::vector<std::string> names_;
  std::vector<std::vector<Cell>> cells_;  // of each column
};

}  // namespace ddpm
