#include "engine/io/csv.h"

#ifdef DDPM_WITH_CSV
#include <csv.h>
#endif

#include <algorithm>
#include <exception>
#include <memory>

#include "kernels/core/check.h"

namespace ddpm {

#ifdef DDPM_WITH_CSV

namespace {

struct CsvRows {
  const std::string& source;
  const TakeCsvRow& take;
  CsvQuotes quotes;
  std::vector<std::string> row = std::vector<std::string>();
  int64_t rows = 0;
  bool wants_more = true, is_after_return = false;
  std::exception_ptr failure = nullptr;

  // An exception must not cross libcsv's C frames.
  template <class Work>
  static void guarded(void* state, Work work) {
    auto& self = *static_cast<CsvRows*>(state);
    try {
      if (self.wants_more) work(self);
    } catch (...) {
      self.failure = std::current_exception();
      self.wants_more = false;
    }
  }

  static void end_field(void* bytes, size_t length, void* state) {
    guarded(state, [&](CsvRows& self) {
      if (self.quotes == CsvQuotes::unchecked && self.row.size() == max_csv_columns) return;
      DDPM_REQUIRE(self.row.size() < max_csv_columns, "{} has over {} columns, which is the limit",
                   self.source, max_csv_columns);
      self.row.emplace_back(length > 0 ? static_cast<const char*>(bytes) : "", length);
    });
  }

  static void end_row(int character, void* state) {
    guarded(state, [&](CsvRows& self) {
      const bool ends_crlf = self.is_after_return && character == '\n' && self.row.empty();
      self.is_after_return = character == '\r';
      if (!ends_crlf) self.wants_more = self.take(++self.rows, self.row);
      self.row.clear();
    });
  }
};

}  // namespace

void for_each_csv_row(std::string_view text, char separator, CsvQuotes quotes,
                      const std::string& source, const TakeCsvRow& take) {
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 20);
  CsvRows rows = {source, take, quotes};
  const auto parse = [&](size_t length, bool is_strict) {
    csv_set_opts(&parser, CSV_REPALL_NL | (is_strict ? CSV_STRICT : 0));
    length = std::min(length, text.size());
    const size_t taken =
        csv_parse(&parser, text.data(), length, CsvRows::end_field, CsvRows::end_row, &rows);
    if (taken < length && csv_error(&parser) != CSV_EPARSE) throw std::bad_alloc();
    text.remove_prefix(taken);
    return taken == length;
  };
  while (!text.empty() && rows.wants_more) {
    if (parse(1 << 16, quotes == CsvQuotes::end_cells) || !rows.wants_more) continue;
    DDPM_REQUIRE(
        parser.quoted == 0,
        "{}, row {}: a cell goes on after its closing quote; put the whole cell in quotes, "
        "and double those inside it",
        source, rows.rows + 1);
    parse(1, false);  // as in 5" wide
  }
  csv_set_opts(&parser, quotes == CsvQuotes::unchecked ? 0 : CSV_STRICT | CSV_STRICT_FINI);
  const bool is_closed = csv_fini(&parser, CsvRows::end_field, CsvRows::end_row, &rows) == 0;
  if (rows.failure) std::rethrow_exception(rows.failure);
  DDPM_REQUIRE(is_closed || !rows.wants_more, "{}, row {}: a quote is never closed", source,
               rows.rows + 1);
}

#else

void for_each_csv_row(std::string_view /*text*/, char /*separator*/, CsvQuotes /*quotes*/,
                      const std::string& source, const TakeCsvRow& /*take*/) {
  fail("reading {} needs libcsv, and this build has none; install libcsv-dev and build again",
       source);
}

#endif

}  // namespace ddpm
