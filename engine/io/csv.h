// CSV as spreadsheets save it, through libcsv.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ddpm {

inline constexpr size_t max_csv_columns = 20'000;

// Calls `take` with each row that is not an empty line, until it returns false. `source` names the
// text in errors.
void for_each_csv_row(std::string_view text, char separator, const std::string& source,
                      const std::function<bool(const std::vector<std::string>&)>& take);

}  // namespace ddpm
