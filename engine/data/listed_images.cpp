#include "engine/data/listed_images.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "engine/data/arrays.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// 7, 07, 7.0 or 7,0.
std::optional<int64_t> whole_number_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view rest = text.substr(end - text.data());
  const bool ends_whole = rest.empty() || ((rest[0] == '.' || rest[0] == ',') && rest.size() > 1 &&
                                           rest.find_first_not_of('0', 1) == std::string::npos);
  return error == std::errc() && ends_whole ? std::optional(number) : std::nullopt;
}

std::optional<double> number_in(std::string_view text) {
  double number = NAN;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return end == text.data() + text.size() && std::isfinite(number) ? std::optional(number)
                                                                   : std::nullopt;
}

void require_utf8_cell(std::string_view cell) {
  DDPM_REQUIRE(is_utf8(cell) && cell.find("\ufffd") == std::string_view::npos,
               "the encoding of \"{}\" is not UTF-8; save the file as UTF-8 (\"CSV UTF-8\" in a "
               "spreadsheet)",
               excerpt(cell));
}

bool lies_outside(const std::string& file, const Path& path) {
  return file.starts_with('/') || file.find(":/") != std::string::npos ||
         (!path.empty() && *path.begin() == "..");
}

std::string with_slashes(std::string file) {
  std::replace(file.begin(), file.end(), '\\', '/');
  return file;
}

}  // namespace

void ListedImages::refuse_without_label(size_t image, std::string_view name) const {
  const auto cell = empty_cells.find(image);
  DDPM_REQUIRE(cell == empty_cells.end(), "{}: {} has no label; give it one, or remove the image",
               cell->second, excerpt(name));
  DDPM_REQUIRE(class_names.empty(), "{} has no label, as other images have, because {}",
               excerpt(name), why_no_labels);
}

ImageLister::ImageLister(TreeNames images, DataRules rules) : images_(images), rules_(rules) {
  listed.labels.assign(images.size(), ListedImages::unlisted);
}

std::optional<size_t> ImageLister::look_up(const Path& folder, std::string file) {
  Path path;
  for (const bool is_from_windows : {false, true}) {
    if (is_from_windows) file = with_slashes(std::string(trimmed_cell(file)));
    path = (folder / file).lexically_normal();
    if (lies_outside(file, path)) return {};
    const auto found = std::lower_bound(images_.begin(), images_.end(), path.native());
    if (found != images_.end() && *found == path.native()) return found - images_.begin();
  }
  return look_up_loosely(path);
}

// As Windows and macOS would find it.
std::optional<size_t> ImageLister::look_up_loosely(const std::string& name) {
  if (caseless_.empty()) {
    for (size_t i = 0; i < images_.size(); ++i) caseless_.emplace(caseless_name(images_[i]), i);
  }
  const auto [first, end] = caseless_.equal_range(caseless_name(name));
  if (std::distance(first, end) == 1) return first->second;
  const auto same = std::find_if(
      first, end, [&](const auto& entry) { return is_same_name(images_[entry.second], name); });
  return same != end ? std::optional(same->second) : std::nullopt;
}

size_t ImageLister::place_of(const Path& folder, const std::string& file) {
  if (const std::optional<size_t> place = look_up(folder, file)) return *place;
  DDPM_REQUIRE(!lies_outside(with_slashes(file), (folder / with_slashes(file)).lexically_normal()),
               "\"{}\" lies outside the data's folder; paths count from this file", excerpt(file));
  require_utf8_cell(file);
  fail("there is no image \"{}\"; mend or remove that row", excerpt(file));
}

void ImageLister::set_label(size_t image, std::string_view label, bool is_number) {
  std::string name(rules_.labels_are_text ? trimmed_cell(label) : trimmed(label));
  int32_t number = ListedImages::unlabelled;
  if (!name.empty()) {
    if (rules_.labels_are_text || !is_utf8(name)) require_utf8_cell(name);
    if (rules_.normalises_names) name = normal_name(name);
    const std::optional<int64_t> whole = whole_number_in(name);
    if (whole && (is_number || !rules_.labels_are_text)) name = std::to_string(*whole);
    const std::optional<double> value =
        rules_.labels_are_text || whole ? number_in(name) : std::nullopt;
    const LabelOrder order(!value, value.value_or(0), std::move(name));
    number = classes_.emplace(order, static_cast<int32_t>(classes_.size())).first->second;
  }
  int32_t& entry = listed.labels[image];
  DDPM_REQUIRE(entry == ListedImages::unlisted || entry == number,
               "{} is listed twice, with two labels", excerpt(images_[image]));
  entry = number;
}

ListedImages ImageLister::finish() {
  std::vector<int32_t> sorted(classes_.size());
  for (const auto& [order, label] : classes_) {
    const auto& [is_text, value, name] = order;
    listed.is_numbered &= !is_text && value >= 0 && value <= max_class_number &&
                          name == std::to_string(static_cast<int>(value));
    sorted[label] = static_cast<int32_t>(listed.class_names.size());
    listed.class_names.push_back(name);
  }
  if (listed.is_numbered && !classes_.empty()) {
    for (const auto& [order, label] : classes_) sorted[label] = std::stoi(std::get<2>(order));
    listed.class_names = numbered_classes(std::stoi(listed.class_names.back()) + 1);
  }
  for (int32_t& label : listed.labels) {
    if (label >= 0) label = sorted[label];
  }
  return std::move(listed);
}

}  // namespace ddpm
