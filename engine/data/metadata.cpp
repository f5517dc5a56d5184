#include "engine/data/metadata.h"

#include <algorithm>
#include <set>

#include "engine/data/folder_listing.h"
#include "engine/data/number_columns.h"
#include "engine/data/shards.h"
#include "engine/io/csv.h"
#include "engine/io/file_kind.h"
#include "engine/io/json.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

using Cells = std::vector<std::string>;

enum class MetadataKind { none, table, json_lines, dataset_json, unreadable, another_tools };

MetadataKind kind_of_metadata(std::string_view path) {
  using enum MetadataKind;
  static const std::map<std::string, MetadataKind> kinds = {
      {"metadata.csv", table},           {"metadata.tsv", table},
      {"metadata.csv.txt", table},       {"metadata.csv.csv", table},
      {"metadata.jsonl", json_lines},    {"dataset.json", dataset_json},
      {"metadata.parquet", unreadable},  {"metadata.xlsx", unreadable},
      {"metadata.xls", unreadable},      {"metadata.ods", unreadable},
      {"metadata.numbers", unreadable},  {"metadata.csv.gz", unreadable},
      {"metadata.jsonl.gz", unreadable}, {"metadata.json", another_tools},
      {"metadata.txt", another_tools}};
  const auto found = kinds.find(lower_case(std::string(path.substr(path.rfind('/') + 1))));
  return found == kinds.end() ? none : found->second;
}

bool is_metadata_off(const DataRequest& request) {
  const DataRules rules = {request.rules};
  return !rules.reads_metadata || request.is_flat ||
         (rules.refuses_unused_metadata && request.label_column == no_metadata_column);
}

bool is_blank_row(const Cells& row) {
  return std::all_of(row.begin(), row.end(),
                     [](const std::string& cell) { return trimmed_cell(cell).empty(); });
}

struct Columns {
  std::optional<size_t> file, label;
  bool is_file_exact = false;

  // A title may end in "file name" too.
  int likeness_to_header() const {
    return !file ? 0 : 1 + (is_file_exact ? 1 : 0) + (label ? 2 : 0);
  }
};

class MetadataReader {
 public:
  MetadataReader(const Tree& tree, TreeNames images, const DataRequest& request,
                 std::vector<std::string>& notices)
      : tree_(tree), images_(images), request_(request), notices_(notices) {}

  void read(std::string_view name, std::string bytes) {
    folder_ = Path(name).parent_path();
    source_ = shown(tree_.path_of(name));
    row_ = 0;
    if (rules_.refuses_unused_metadata) refuse_failed_download(bytes, tree_.path_of(name));
    const bool is_workbook = is_zip(bytes);
    const std::string text = decoded_text(std::move(bytes), source_);
    const MetadataKind kind = kind_of_metadata(name);
    const std::string flaw = kind == MetadataKind::table        ? read_table(text)
                             : kind == MetadataKind::json_lines ? read_json_lines(text)
                                                                : read_dataset_json(text);
    is_used_ |= flaw.empty();
    if (flaw.empty()) return;
    if (!rules_.refuses_unused_metadata) {
      return notices_.push_back(fmt::format("skipped {}, which lists no images", source_));
    }
    if (is_workbook) refuse_file(name, "it is a workbook or a zip, and not text");
    if (text.find('\0') != std::string::npos) require_utf8(text, source_);
    refuse_file(name, flaw);
  }

  [[noreturn]] void refuse_file(std::string_view name, const std::string& cause) const {
    fail("{} cannot be used: {}. To take the classes from the folders, pass {}",
         shown(tree_.path_of(name)), cause, option_name("label_column", no_metadata_column));
  }

  // KEY.cls holds a label, and KEY.json holds it under the key that `label_column` names.
  void read_sidecars(TreeNames sidecars) {
    std::vector<std::string_view> names;
    std::vector<size_t> owners;
    const std::string_view ending = sidecars[0].substr(sidecars[0].rfind('.'));
    for (size_t i = 0; i < images_.size(); ++i) {
      const std::string_view image = images_[i];
      for (const std::string_view key : {image.substr(0, image.rfind('.')), sample_key(image)}) {
        const std::string name = fmt::format("{}{}", key, ending);
        const auto found = std::lower_bound(sidecars.begin(), sidecars.end(), name);
        if (found == sidecars.end() || *found != name) continue;
        names.push_back(*found);
        owners.push_back(i);
        break;
      }
    }
    if (names.empty()) return;
    is_used_ = true;
    tree_.visit(names, 1, [&](int64_t i, const TreeFile& file) {
      source_ = shown(file.path);
      const std::string text = as_utf8(file.contents(max_json_bytes), source_);
      if (ending != ".json") return label(owners[i], text);
      const Json row = parse_json_row(text, source_);
      const Cells keys = keys_of(row);
      const std::optional<size_t> column = find_columns(keys).label;
      if (!column) note_missing_labels(keys);
      if (column) label(owners[i], row.at(keys[*column]));
      add_numbers(owners[i], row);
      numbers_.finish_file(source_, /*has_semicolons=*/false);
    });
    std::vector<int32_t>& labels = lister_.listed.labels;
    std::replace(labels.begin(), labels.end(), ListedImages::unlisted, ListedImages::unlabelled);
    if (lister_.listed.why_no_labels.empty())
      lister_.listed.why_no_labels = fmt::format("no {} file has its name", ending);
  }

  std::optional<ListedImages> finish() {
    if (!is_used_) return {};
    lister_.listed.numbers = std::move(numbers_.values);
    return lister_.finish();
  }

 private:
  std::string where() const {
    return row_ > 0 ? fmt::format("{}, row {}", source_, row_) : source_;
  }

  template <class Work>
  auto in_row(Work work) const {
    try {
      return work();
    } catch (const Error& error) {
      fail("{}: {}", where(), error.what());
    }
  }

  size_t place_of(const std::string& file) {
    return in_row([&] { return lister_.place_of(folder_, file); });
  }

  void label(size_t image, const std::string& text, bool is_number = false) {
    in_row([&] { lister_.set_label(image, text, is_number); });
    if (lister_.listed.labels[image] < 0) lister_.listed.empty_cells[image] = where();
  }

  void label(size_t image, const Json& value) { label(image, text_of(value), value.is_number()); }

  void leave_unlabelled(size_t image) {
    in_row([&] { lister_.set_label(image, ""); });
  }

  std::string text_of(const Json& value) const {
    DDPM_REQUIRE(!value.is_structured(), "{}: a label or a path must be one name or number",
                 where());
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : to_text(value);
  }

  static Cells keys_of(const Json& object) {
    Cells keys;
    for (const auto& entry : object.items()) keys.push_back(entry.key());
    return keys;
  }

  // "File Name" is file_name.
  std::string column_name(const std::string& cell) const {
    if (!rules_.searches_for_header) return lower_case(std::string(trimmed(cell)));
    std::string name;
    for (const char c : caseless_name(trimmed_cell(cell))) {
      const bool parts_words = c == ' ' || c == '-' || c == '_' || c == '\n' || c == '\r';
      if (!parts_words || !name.ends_with('_')) name += parts_words ? '_' : c;
    }
    return name;
  }

  Columns find_columns(Cells names) const {
    for (std::string& name : names) name = column_name(name);
    const auto first = [&](auto fits) {
      const auto found = std::find_if(names.begin(), names.end(), fits);
      return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
    };
    Columns columns;
    columns.file =
        first([](const auto& name) { return name == "file_name" || name == "filename"; });
    columns.is_file_exact = columns.file.has_value();
    if (!columns.file) {
      columns.file = first([](const std::string& name) {
        // With the wrong separator, the whole line is one name.
        return name.ends_with("_file_name") && name.find_first_of(",;\t|") == std::string::npos;
      });
    }
    const std::string& asked = request_.label_column;
    for (const std::string& wanted : asked.empty() ? Cells{"label", "labels", "class", "category"}
                                                   : Cells(1, column_name(asked))) {
      if (!columns.label) columns.label = first([&](const auto& name) { return name == wanted; });
    }
    return columns;
  }

  // Where each of the request's columns of numbers is.
  std::vector<size_t> find_number_columns(const Cells& header) const {
    Cells names = header;
    for (std::string& name : names) name = column_name(name);
    std::vector<size_t> places;
    for (const std::string& wanted : request_.columns) {
      // T and t may be two columns.
      const bool is_exact = std::ranges::count(header, wanted) > 0;
      const Cells& among = is_exact ? header : names;
      const std::string name = is_exact ? wanted : column_name(wanted);
      const int64_t count = std::ranges::count(among, name);
      DDPM_REQUIRE(count == 1, "{} has {} \"{}\": its columns are {}", where(),
                   count == 0 ? "no column" : "several columns called", excerpt(wanted),
                   excerpt(to_text(header), 300));
      places.push_back(std::ranges::find(among, name) - among.begin());
    }
    return places;
  }

  void add_numbers(size_t image, const Json& row) {
    if (request_.columns.empty()) return;
    const Cells keys = keys_of(row);
    const std::vector<size_t> places = find_number_columns(keys);
    for (size_t i = 0; i < places.size(); ++i) {
      const Json& value = row.at(keys[places[i]]);
      numbers_.add(image, i, row_, value.is_structured() ? to_text(value) : text_of(value));
    }
  }

  void note_missing_labels(const Cells& columns) {
    const std::string all = excerpt(to_text(columns), 300);
    DDPM_REQUIRE(request_.label_column.empty(), "{} has no column \"{}\", only {}", source_,
                 excerpt(request_.label_column), all);
    lister_.listed.why_no_labels = fmt::format("{} has no column \"label\"; {} names one of {}",
                                               source_, option_name("label_column"), all);
  }

  struct TableHeader {
    char separator = ',';
    int64_t row = 0;
    Cells names = Cells();
    Columns columns = Columns();
  };

  // The row near the top that is most like one. If none is, the first row.
  TableHeader find_header(std::string_view text) const {
    TableHeader best;
    for (const char separator : std::string_view(rules_.searches_for_header ? ",;\t|" : ",;\t")) {
      int rows_left = rules_.searches_for_header ? 100 : 1;
      const auto take = [&](int64_t row, const Cells& cells) {
        if (is_blank_row(cells) || (row == 1 && cells[0].starts_with("sep="))) return true;
        const Columns columns = find_columns(cells);
        if (best.row == 0 || columns.likeness_to_header() > best.columns.likeness_to_header()) {
          best = {separator, row, cells, columns};
        }
        return --rows_left > 0;
      };
      for_each_csv_row(text, separator, CsvQuotes::unchecked, source_, take);
      if (best.columns.file && !rules_.searches_for_header) break;
    }
    return best;
  }

  // A quote that opens in one row and closes in a later one is valid CSV, and swallows their
  // labels.
  void refuse_swallowed_rows(std::string_view cell, char separator) {
    if (cell.find_first_of("\r\n") == std::string_view::npos) return;
    const std::string ends = {separator, '\r', '\n'};
    for (size_t at = 0, end = 0; at < cell.size(); at = end + 1) {
      end = std::min(cell.find_first_of(ends, at), cell.size());
      const std::string piece(trimmed(cell.substr(at, end - at)));
      DDPM_REQUIRE(!has_image_ending(piece) || !lister_.look_up(folder_, piece),
                   "{}: a quote runs on over the row of {}; close it, and double any quote inside",
                   where(), excerpt(piece));
    }
  }

  // Each of these three returns why the file lists no images, or else nothing.
  std::string read_table(std::string_view text) {
    const TableHeader header = find_header(text);
    const Columns& columns = header.columns;
    if (!columns.file) {
      return "it has no column file_name, and starts with " + excerpt(to_text(header.names), 200);
    }
    if (!columns.label) note_missing_labels(header.names);
    const std::vector<size_t> number_columns = find_number_columns(header.names);
    const auto take = [&](int64_t row, const Cells& cells) {
      row_ = row;
      if (row <= header.row || is_blank_row(cells) || cells == header.names) return true;
      for (size_t i = 0; i < cells.size(); ++i) {
        if (rules_.refuses_stray_quotes) refuse_swallowed_rows(cells[i], header.separator);
        DDPM_REQUIRE(i < header.names.size() || cells[i].empty(),
                     "{}: it has more cells than the header; quote any separator", where());
      }
      const auto cell = [&](size_t i) { return i < cells.size() ? cells[i] : ""; };
      const size_t image = place_of(cell(*columns.file));
      columns.label ? label(image, cell(*columns.label)) : leave_unlabelled(image);
      for (size_t i = 0; i < number_columns.size(); ++i)
        numbers_.add(image, i, row, cell(number_columns[i]));
      return true;
    };
    for_each_csv_row(text, header.separator,
                     rules_.refuses_stray_quotes ? CsvQuotes::end_cells : CsvQuotes::closed,
                     source_, take);
    numbers_.finish_file(source_, header.separator == ';');
    return "";
  }

  std::string read_json_lines(std::string_view text) {
    const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
    std::optional<std::string> file, label_key;
    Cells first_keys;
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find(line_end));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      ++row_;
      if (trimmed_cell(line).empty() || trimmed(line).starts_with("//")) continue;
      const Json row = parse_json_row(line, where() + ",");
      if (!file || (!label_key && rules_.searches_for_header)) {
        const Cells keys = keys_of(row);
        const Columns columns = find_columns(keys);
        if (columns.label) label_key = keys[*columns.label];
        if (!file && !columns.file) {
          return "it has no key file_name, only " + excerpt(to_text(keys), 200);
        }
        if (!file) std::tie(file, first_keys) = std::pair(keys[*columns.file], keys);
      }
      const size_t image = place_of(text_of(row.value(*file, Json())));
      label_key ? label(image, row.value(*label_key, Json())) : leave_unlabelled(image);
      add_numbers(image, row);
    }
    numbers_.finish_file(source_, /*has_semicolons=*/false);
    if (!file) return "it has no rows";
    if (!label_key) note_missing_labels(first_keys);
    if (label_key) lister_.listed.why_no_labels = fmt::format("its row of {} gives none", source_);
    return "";
  }

  // NVIDIA's, for every image. Other tools use the same name.
  std::string read_dataset_json(std::string_view text) {
    constexpr const char* flaw = R"(it is not of the form {"labels": [[PATH, NUMBER], ...]})";
    if (!rules_.refuses_unused_metadata &&
        (!trimmed(text).starts_with('{') || text.find("\"labels\"") == std::string::npos)) {
      return flaw;
    }
    if (trimmed(text).starts_with('[')) return flaw;
    const Json json = parse_json(text, source_, max_json_bytes + 256 * images_.size());
    auto found = json.find("labels");
    for (auto entry = json.begin(); found == json.end() && entry != json.end(); ++entry) {
      if (column_name(entry.key()) == "labels") found = entry;
    }
    if (found == json.end()) return flaw;
    const Json& entries = *found;
    const auto is_pair = [](const Json& entry) { return entry.is_array() && entry.size() == 2; };
    if (!entries.is_null() && !(entries.is_array() && !entries.empty() && is_pair(entries[0]))) {
      return flaw;
    }
    const bool has_classes = !entries.is_null() && !entries[0][1].is_array();
    if (!has_classes) {
      lister_.listed.why_no_labels =
          fmt::format("the labels of {} are {}", source_,
                      entries.is_null() ? "null" : "lists, so they are not used");
    }
    lister_.listed.is_meant_to_have_none = entries.is_null();
    lister_.listed.is_numbered = true;
    for (size_t i = 0; has_classes && i < entries.size(); ++i) {
      ++row_;
      DDPM_REQUIRE(is_pair(entries[i]), "{}: it must be [PATH, LABEL]", where());
      label(place_of(text_of(entries[i][0])), entries[i][1]);
    }
    const std::string prefix = folder_ / "";
    for (size_t i = 0; i < images_.size(); ++i) {
      if (!images_[i].starts_with(prefix) || lister_.listed.labels[i] != ListedImages::unlisted)
        continue;
      DDPM_REQUIRE(!has_classes, "{} has no label for {}; add one, or remove the image", source_,
                   excerpt(images_[i]));
      leave_unlabelled(i);
    }
    return "";
  }

  const Tree& tree_;
  TreeNames images_;
  const DataRequest& request_;
  std::vector<std::string>& notices_;
  DataRules rules_{request_.rules};
  ImageLister lister_{images_, rules_};
  NumberColumns numbers_{request_.columns, images_.size()};
  bool is_used_ = false;

  Path folder_;  // of the file that is being read
  std::string source_;
  int64_t row_ = 0;
};

// They stay apart, as the letters A and a must.
void note_lookalike_labels(const Cells& labels, std::vector<std::string>& notices) {
  std::map<std::string, std::string_view> seen;
  for (const std::string& label : labels) {
    const auto [first, is_new] =
        seen.emplace(caseless_name(label.substr(0, label.find_last_not_of('.') + 1)), label);
    if (is_new) continue;
    return notices.push_back(
        fmt::format("\"{}\" and \"{}\" are two classes; if they are one, spell them alike",
                    excerpt(first->second), excerpt(label)));
  }
}

}  // namespace

bool is_metadata_name(const std::string& name, const DataRequest& request) {
  if (is_metadata_off(request) || kind_of_metadata(name) == MetadataKind::none) return false;
  const std::string lower = lower_case(name);
  return DataRules{request.rules}.refuses_unused_metadata || lower == "metadata.csv" ||
         lower == "metadata.jsonl" || lower == "dataset.json";
}

bool may_be_another_tools(std::string_view path) {
  return kind_of_metadata(path) == MetadataKind::another_tools;
}

bool is_sidecar_name(const std::string& name, const DataRequest& request) {
  return DataRules{request.rules}.reads_webdataset && !is_metadata_off(request) &&
         name.ends_with(request.label_column.empty() && request.columns.empty() ? ".cls" : ".json");
}

std::optional<ListedImages> read_metadata(const Tree& tree, const TreeContents& contents,
                                          const DataRequest& request,
                                          std::vector<std::string>& notices) {
  std::vector<std::string_view> readable, doubtful;
  std::set<Path> served;
  for (const std::string_view name : contents.metadata) {
    if (kind_of_metadata(name) == MetadataKind::unreadable || may_be_another_tools(name)) continue;
    readable.push_back(name);
    served.insert(Path(name).parent_path());
  }
  MetadataReader reader(tree, contents.images, request, notices);
  // A workbook beside its own export is no loss.
  for (const std::string_view name : contents.metadata) {
    if (served.contains(Path(name).parent_path())) continue;
    if (!may_be_another_tools(name)) {
      reader.refuse_file(name, "its format is not read, so save it as metadata.csv");
    }
    doubtful.push_back(name);
  }
  tree.visit(doubtful, 1, [&](int64_t i, const TreeFile& file) {
    const std::string text = decoded_text(file.contents(max_metadata_bytes), shown(file.path));
    if (text.find("file_name") == std::string::npos) return;
    reader.refuse_file(doubtful[i], "it lists files, but only metadata.csv and .jsonl are read");
  });

  // An archive gives them in its own order.
  std::vector<std::string> texts(readable.size());
  size_t room = max_metadata_bytes;
  tree.visit(readable, 1, [&](int64_t i, const TreeFile& file) {
    room -= (texts[i] = file.contents(room)).size();
  });
  for (size_t i = 0; i < readable.size(); ++i) reader.read(readable[i], std::move(texts[i]));
  if (readable.empty() && !contents.sidecars.empty()) reader.read_sidecars(contents.sidecars);
  std::optional<ListedImages> listed = reader.finish();
  if (listed) note_lookalike_labels(listed->class_names, notices);
  DDPM_REQUIRE(listed || request.label_column.empty() || request.label_column == no_metadata_column,
               "{} needs a metadata.csv or metadata.jsonl with a column file_name, and "
               "{} has none",
               option_name("label_column"), shown(request.path));
  DDPM_REQUIRE(listed || request.columns.empty(),
               "{} needs a metadata.csv or metadata.jsonl with a column file_name, and {}",
               option_name("condition_columns"),
               is_metadata_off(request) ? "the other options turn those files off"
                                        : shown(request.path) + " has none");
  return listed;
}

}  // namespace ddpm
