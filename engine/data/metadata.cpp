#include "engine/data/metadata.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "engine/data/arrays.h"
#include "engine/io/csv.h"
#include "engine/io/json.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// As a spreadsheet or pandas may write it: 7, 7.0 or 7,0.
std::optional<int64_t> whole_number_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view rest = text.substr(end - text.data());
  const bool ends_whole = rest.empty() || ((rest[0] == '.' || rest[0] == ',') && rest.size() > 1 &&
                                           rest.find_first_not_of('0', 1) == std::string::npos);
  return error == std::errc() && ends_whole ? std::optional(number) : std::nullopt;
}

// Numbers by their value, and then names by their bytes.
using LabelOrder = std::pair<bool, std::pair<int64_t, std::string>>;

class MetadataReader {
 public:
  MetadataReader(const FolderListing& listing, const DataRequest& request,
                 std::vector<std::string>& notices)
      : images_(listing.images), request_(request), notices_(notices) {
    listed_.labels.assign(images_.size(), ListedImages::unlisted);
  }

  void read(const std::string& name, std::string bytes) {
    folder_ = Path(name).parent_path();
    source_ = shown(request_.path / name);
    row_ = 0;
    const std::string text = decoded_text(std::move(bytes), source_);
    const std::string ending = lower_case(Path(name).extension());
    const bool lists_images = ending == ".csv"     ? read_csv(text)
                              : ending == ".jsonl" ? read_json_lines(text)
                                                   : read_dataset_json(text);
    if (!lists_images)
      notices_.push_back(fmt::format("skipped {}, which lists no images", source_));
    is_used_ |= lists_images;
  }

  std::optional<ListedImages> finish() {
    if (!is_used_) return {};
    DDPM_REQUIRE(classes_.empty() || without_labels_.empty(),
                 "{} has no labels, but another metadata file has; add them, or remove that file",
                 without_labels_);
    std::vector<int32_t> sorted(std::max<size_t>(classes_.size(), 1));
    for (const auto& [order, label] : classes_) {
      const auto& [number, name] = order.second;
      listed_.is_numbered &= !order.first && number >= 0 && number <= max_class_number;
      sorted[label] = static_cast<int32_t>(listed_.class_names.size());
      listed_.class_names.push_back(order.first ? name : std::to_string(number));
    }
    if (listed_.is_numbered && !classes_.empty()) {
      for (const auto& [order, label] : classes_) sorted[label] = order.second.first;
      listed_.class_names = numbered_classes(classes_.rbegin()->first.second.first + 1);
    }
    for (int32_t& label : listed_.labels) {
      if (label != ListedImages::unlisted) label = sorted[label];
    }
    return std::move(listed_);
  }

 private:
  template <class... Arguments>
  [[noreturn]] void refuse(fmt::format_string<Arguments...> format,
                           Arguments&&... arguments) const {
    fail("{}, row {}: {}", source_, row_,
         fmt::vformat(format, fmt::make_format_args(arguments...)));
  }

  size_t place_of(std::string file) const {
    for (const bool is_from_windows : {false, true}) {
      if (is_from_windows) std::replace(file.begin(), file.end(), '\\', '/');
      const Path path = (folder_ / file).lexically_normal();
      if (file.starts_with('/') || file.find(":/") != std::string::npos ||
          (!path.empty() && *path.begin() == "..")) {
        refuse("\"{}\" lies outside the data's folder; paths count from this file", excerpt(file));
      }
      const auto found = std::lower_bound(images_.begin(), images_.end(), path.native());
      if (found != images_.end() && *found == path.native()) return found - images_.begin();
    }
    if (valid_utf8(file) != file) refuse("it is not UTF-8; save it as \"CSV UTF-8\"");
    refuse("there is no image \"{}\"; mend or remove that row", excerpt(file));
  }

  void add(const std::string& file, const std::optional<std::string>& label) {
    int32_t& entry = listed_.labels[place_of(file)];
    int32_t number = 0;
    if (!label) {
      without_labels_ = source_;
    } else {
      const std::string name(trimmed(*label));
      if (name.empty()) refuse("{} has no label; give it one, or remove that row", excerpt(file));
      if (valid_utf8(name) != name || name.find('\0') != std::string::npos) {
        refuse("it is not UTF-8; save it as \"CSV UTF-8\"");
      }
      const std::optional<int64_t> value = whole_number_in(name);
      const LabelOrder order(!value, std::pair(value.value_or(0), value ? "" : name));
      number = classes_.emplace(order, static_cast<int32_t>(classes_.size())).first->second;
    }
    if (entry != ListedImages::unlisted && entry != number) {
      refuse("{} is listed twice, with two labels", excerpt(file));
    }
    entry = number;
  }

  static std::optional<size_t> file_column(const std::vector<std::string>& columns) {
    for (const bool is_exact : {true, false}) {
      for (size_t i = 0; i < columns.size(); ++i) {
        const std::string name = lower_case(std::string(trimmed(columns[i])));
        if (is_exact ? name == "file_name" || name == "filename" : name.ends_with("_file_name")) {
          return i;
        }
      }
    }
    return {};
  }

  std::optional<size_t> label_column(const std::vector<std::string>& columns) {
    const std::string& asked = request_.label_column;
    std::vector<std::string> names = {"label", "labels", "class", "category"};
    if (!asked.empty()) names = {lower_case(asked)};
    for (const std::string& name : names) {
      for (size_t i = 0; i < columns.size(); ++i) {
        if (lower_case(std::string(trimmed(columns[i]))) == name) return i;
      }
    }
    const std::string all = excerpt(to_text(columns), 300);
    DDPM_REQUIRE(asked.empty(), "{} has no column \"{}\", only {}", source_, excerpt(asked), all);
    notices_.push_back(
        fmt::format("the data has no labels, because {} has no column \"label\"; --label-column "
                    "names one of {}",
                    source_, all));
    return {};
  }

  bool read_csv(std::string_view text) {
    const bool names_separator = text.starts_with("sep=");  // Excel's own first line
    if (names_separator) text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
    for (const char separator : {',', ';', '\t'}) {
      std::optional<size_t> file, label;
      size_t columns = 0;
      row_ = 0;
      for_each_csv_row(text, separator, source_, [&](const std::vector<std::string>& row) {
        ++row_;
        if (std::all_of(row.begin(), row.end(), [](const auto& cell) { return cell.empty(); })) {
          return true;
        }
        if (!file) {
          file = file_column(row);
          // With the wrong separator, the whole line is one name.
          if (file && row[*file].find_first_of(",;\t") != std::string::npos) file.reset();
          if (file) label = label_column(row);
          columns = row.size();
          return file.has_value();
        }
        for (size_t i = columns; i < row.size(); ++i) {
          if (!row[i].empty()) refuse("it has more cells than the first row; quote any separator");
        }
        const auto cell = [&](size_t i) { return i < row.size() ? row[i] : ""; };
        add(cell(*file), label ? std::optional(cell(*label)) : std::nullopt);
        return true;
      });
      if (file) return true;
    }
    return false;
  }

  std::string text_of(const Json& value) const {
    if (value.is_structured()) refuse("a label or a path must be one name or number");
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : to_text(value);
  }

  bool read_json_lines(std::string_view text) {
    std::optional<std::string> file, label;
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      ++row_;
      if (trimmed(line).empty()) continue;
      const Json row = parse_json(line, fmt::format("{}, row {},", source_, row_));
      if (!file) {
        std::vector<std::string> keys;
        for (const auto& entry : row.items()) keys.push_back(entry.key());
        const std::optional<size_t> place = file_column(keys);
        if (!place) return false;
        file = keys[*place];
        if (const auto column = label_column(keys)) label = keys[*column];
      }
      const auto cell = [&](const std::string& key) { return text_of(row.value(key, Json())); };
      add(cell(*file), label ? std::optional(cell(*label)) : std::nullopt);
    }
    return file.has_value();
  }

  // NVIDIA's: {"labels": [[PATH, NUMBER], …]}, for every image. Other tools use the same name.
  bool read_dataset_json(std::string_view text) {
    if (!trimmed(text).starts_with('{') || text.find("\"labels\"") == std::string::npos)
      return false;
    const Json json = parse_json(text, source_, max_json_bytes + 256 * images_.size());
    const auto found = json.find("labels");
    if (found == json.end()) return false;
    const Json& entries = *found;
    const auto is_pair = [](const Json& entry) { return entry.is_array() && entry.size() == 2; };
    if (!entries.is_null() && !(entries.is_array() && !entries.empty() && is_pair(entries[0]))) {
      return false;
    }
    const bool has_classes = !entries.is_null() && !entries[0][1].is_array();
    if (!has_classes && !entries.is_null()) {
      notices_.push_back(fmt::format("the labels of {} are lists, so they are not used", source_));
    }
    listed_.is_numbered = true;
    for (size_t i = 0; has_classes && i < entries.size(); ++i) {
      ++row_;
      if (!is_pair(entries[i])) refuse("it must be [PATH, LABEL]");
      add(text_of(entries[i][0]), text_of(entries[i][1]));
    }
    const std::string prefix = folder_ / "";
    for (size_t i = 0; i < images_.size(); ++i) {
      if (!images_[i].starts_with(prefix) || listed_.labels[i] != ListedImages::unlisted) continue;
      DDPM_REQUIRE(!has_classes, "{} has no label for {}; add one, or remove the image", source_,
                   excerpt(images_[i]));
      listed_.labels[i] = 0;
      without_labels_ = source_;
    }
    return true;
  }

  const std::vector<std::string>& images_;
  const DataRequest& request_;
  std::vector<std::string>& notices_;
  ListedImages listed_;
  std::map<LabelOrder, int32_t> classes_;  // numbered as they came
  bool is_used_ = false;
  std::string without_labels_;

  Path folder_;  // of the file that is being read
  std::string source_;
  int64_t row_ = 0;
};

}  // namespace

std::optional<ListedImages> read_metadata(const FolderListing& listing, const ReadMetadata& read,
                                          const DataRequest& request,
                                          std::vector<std::string>& notices) {
  std::optional<ListedImages> listed;
  if (!listing.metadata.empty()) {
    MetadataReader reader(listing, request, notices);
    for (const std::string& name : listing.metadata) reader.read(name, read(name));
    listed = reader.finish();
  }
  DDPM_REQUIRE(listed || request.label_column.empty(),
               "--label-column needs a metadata.csv or metadata.jsonl with a column file_name, and "
               "{} has none",
               shown(request.path));
  return listed;
}

}  // namespace ddpm
