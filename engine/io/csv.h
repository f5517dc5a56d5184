// CSV as spreadsheets save it, through libcsv.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ddpm {

inline constexpr size_t max_csv_columns = 20'000;

// What is asked of the quote that opens a cell. One in the middle of a cell is only text.
enum class CsvQuotes { unchecked, closed, end_cells };

// A row's number is the one that a spreadsheet shows.
using TakeCsvRow = std::function<bool(int64_t number, const std::vector<std::string>& cells)>;

// Calls `take` with each row, until it returns false. `source` names the text in errors.
void for_each_csv_row(std::string_view text, char separator, CsvQuotes quotes,
                      const std::string& source, const TakeCsvRow& take);

}  // namespace ddpm
