#include "engine/data/number_columns.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {

std::optional<double> written_number(std::string_view text, char decimal_mark) {
  constexpr std::string_view typeset_minus = "\u2212";
  text = trimmed_cell(text);
  const bool is_negative = text.starts_with('-') || text.starts_with(typeset_minus);
  if (is_negative || text.starts_with('+'))
    text.remove_prefix(text.starts_with(typeset_minus) ? typeset_minus.size() : 1);
  std::string plain(text);
  const char group_mark = decimal_mark == '.' ? ',' : '.';
  for (const std::string_view gap : {" ", "'", "\u00a0", "\u202f", "\u2019"}) {
    for (size_t at = plain.find(gap); at != std::string::npos; at = plain.find(gap))
      plain.replace(at, gap.size(), 1, group_mark);
  }
  const auto digits_from = [&](size_t at) {
    return std::min(plain.find_first_not_of("0123456789", at), plain.size()) - at;
  };
  size_t at = digits_from(0);
  const bool may_have_groups = at >= 1 && at <= 3 && plain[0] != '0';
  for (; may_have_groups && plain[at] == group_mark && digits_from(at + 1) == 3; at += 3)
    plain.erase(at, 1);
  if (plain.starts_with('-') || plain.find(group_mark) != std::string::npos) return {};
  std::ranges::replace(plain, ',', '.');
  double number = NAN;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (end != plain.data() + plain.size() || !std::isfinite(static_cast<float>(number))) return {};
  return is_negative ? -number : number;
}

NumberColumns::NumberColumns(std::vector<std::string> names, size_t images)
    : values(images * names.size(), NAN), names_(std::move(names)), cells_(names_.size()) {}

void NumberColumns::add(size_t image, size_t column, int64_t row, std::string_view cell) {
  cells_[column].push_back({image, row, std::string(trimmed_cell(cell))});
}

// By the first cell that can be read in only one way.
std::optional<char> NumberColumns::decimal_mark_of(const std::vector<Cell>& cells) {
  for (const Cell& cell : cells) {
    const bool has_point = written_number(cell.text, '.').has_value();
    if (has_point != written_number(cell.text, ',').has_value()) return has_point ? '.' : ',';
  }
  return std::nullopt;
}

void NumberColumns::finish_file(const std::string& source, bool has_semicolons) {
  std::optional<char> mark_of_file;
  for (const std::vector<Cell>& cells : cells_) {
    if (!mark_of_file) mark_of_file = decimal_mark_of(cells);
  }
  for (size_t column = 0; column < names_.size(); ++column) {
    const std::vector<Cell> cells = std::exchange(cells_[column], {});
    const auto place = [&](const Cell& cell) {
      return fmt::format("{}{}, column \"{}\"", source,
                         cell.row > 0 ? fmt::format(", row {}", cell.row) : "",
                         excerpt(names_[column]));
    };
    const std::optional<char> own_mark = decimal_mark_of(cells),
                              mark = own_mark ? own_mark : mark_of_file;
    for (const Cell& cell : cells) {
      DDPM_REQUIRE(!cell.text.empty(), "{}: it is empty; give it a number, or remove the row",
                   place(cell));
      const std::optional<double> number = written_number(cell.text, mark.value_or('.')),
                                  other = written_number(cell.text, mark == ',' ? '.' : ',');
      DDPM_REQUIRE(number, "{}: \"{}\" is not a number{}", place(cell), excerpt(cell.text),
                   other ? " with the decimal mark that the others have" : "");
      DDPM_REQUIRE(
          mark || number == other || (!has_semicolons && cell.text.find(',') == std::string::npos),
          "{}: the mark in {} may be a decimal mark or stand between thousands; save the numbers "
          "without thousands marks, and with a fourth decimal if they have three",
          place(cell), excerpt(cell.text));
      double& value = values[cell.image * names_.size() + column];
      DDPM_REQUIRE(std::isnan(value) || value == *number,
                   "{}: its image is listed twice, with two numbers", place(cell));
      value = *number;
    }
  }
}

}  // namespace ddpm
