#include "engine/io/csv.h"

#ifdef DDPM_WITH_CSV
#include <csv.h>
#endif

#include <exception>
#include <memory>

#include "kernels/core/check.h"

namespace ddpm {

#ifdef DDPM_WITH_CSV

namespace {

struct CsvRows {
  const std::string& source;
  const std::function<bool(const std::vector<std::string>&)>& take;
  std::vector<std::string> row = std::vector<std::string>();
  bool wants_more = true;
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
      DDPM_REQUIRE(self.row.size() < max_csv_columns, "{} has over {} columns, which is the limit",
                   self.source, max_csv_columns);
      self.row.emplace_back(length > 0 ? static_cast<const char*>(bytes) : "", length);
    });
  }

  static void end_row(int /*character*/, void* state) {
    guarded(state, [](CsvRows& self) {
      self.wants_more = self.take(self.row);
      self.row.clear();
    });
  }
};

}  // namespace

void for_each_csv_row(std::string_view text, char separator, const std::string& source,
                      const std::function<bool(const std::vector<std::string>&)>& take) {
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 20);
  CsvRows rows = {source, take};
  while (!text.empty() && rows.wants_more) {
    const std::string_view piece = text.substr(0, 1 << 16);
    DDPM_REQUIRE(csv_parse(&parser, piece.data(), piece.size(), CsvRows::end_field,
                           CsvRows::end_row, &rows) == piece.size(),
                 "cannot read {}: {}", source, csv_strerror(csv_error(&parser)));
    text.remove_prefix(piece.size());
  }
  // Only this one of its strict rules: an open quote would swallow the rest of the rows.
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  const bool is_closed = csv_fini(&parser, CsvRows::end_field, CsvRows::end_row, &rows) == 0;
  if (rows.failure) std::rethrow_exception(rows.failure);
  DDPM_REQUIRE(is_closed || !rows.wants_more, "{} has a quote that is never closed", source);
}

#else

void for_each_csv_row(std::string_view /*text*/, char /*separator*/, const std::string& source,
                      const std::function<bool(const std::vector<std::string>&)>& /*take*/) {
  fail("reading {} needs libcsv, and this build has none; install libcsv-dev and build again",
       source);
}

#endif

}  // namespace ddpm
