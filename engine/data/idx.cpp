// IDX, the format of MNIST and its kin: a type, a rank, big-endian sizes, then the numbers.
#include <algorithm>
#include <map>

#include "engine/data/arrays.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

ArrayReader open_idx(const NamedFile& file) {
  const Path& path = file.name;
  using Kind = NumberFormat::Kind;
  static const std::map<char, NumberFormat> formats = {
      {0x08, {Kind::unsigned_integer, 1, true}}, {0x09, {Kind::signed_integer, 1, true}},
      {0x0b, {Kind::signed_integer, 2, true}},   {0x0c, {Kind::signed_integer, 4, true}},
      {0x0d, {Kind::ieee_float, 4, true}},       {0x0e, {Kind::ieee_float, 8, true}}};
  std::unique_ptr<ByteStream> stream = open_stream(file);
  const std::string magic = stream->text(4);
  DDPM_REQUIRE(magic.size() == 4 && magic[0] == 0 && magic[1] == 0 && formats.contains(magic[2]),
               "{} is not an IDX file: it starts with \"{}\"", shown(path), printable(magic));
  ArrayHeader header{formats.at(magic[2]), {}, false};
  const int rank = static_cast<uint8_t>(magic[3]);
  DDPM_REQUIRE(rank >= 1 && rank <= 4, "{} has {} axes; IDX labels have 1, and images 3 or 4",
               shown(path), rank);
  for (int axis = 0; axis < rank; ++axis) {
    const std::string digits = stream->text(4);
    DDPM_REQUIRE(digits.size() == 4, "{} is cut short: its header needs {} bytes, but there are {}",
                 shown(path), 4 + 4 * rank, stream->position());
    int64_t size = 0;
    for (const char digit : digits) size = size << 8 | static_cast<uint8_t>(digit);
    header.shape.push_back(size);
  }
  return {std::move(stream), std::move(header)};
}

// train-images-idx3-ubyte.gz, and its spellings such as train-images.idx3-ubyte.
bool names_idx_images(std::string_view name) {
  if (name.ends_with(".gz")) name.remove_suffix(3);
  const size_t at = name.rfind("images");
  if (name.starts_with('.') || at == std::string_view::npos) return false;
  const std::string_view rest = name.substr(std::min(at + 7, name.size()));
  return rest.starts_with("idx") && rest.find('.') == std::string_view::npos;
}

// The names that the labels of these images may have.
std::vector<std::string> idx_label_names(const std::string& images) {
  if (!names_idx_images(images)) return {};
  const std::string stem = images.substr(0, images.rfind("images")) + "labels";
  return {stem + "-idx1-ubyte", stem + ".idx1-ubyte", stem + "-idx1-ubyte.gz",
          stem + ".idx1-ubyte.gz"};
}

// Finds the labels of the images, and adds both to `used`.
ArrayPair idx_pair(const std::string& name, const FilesByName& files,
                   std::vector<std::string>& used) {
  const NamedFile& images = files.at(name);
  used.push_back(images.name);
  ArrayPair pair{[images] { return open_idx(images); }, nullptr};
  for (const std::string& labels : idx_label_names(name)) {
    if (!files.contains(labels)) continue;
    used.push_back(files.at(labels).name);
    pair.labels = [file = files.at(labels)] { return open_idx(file); };
    break;
  }
  return pair;
}

}  // namespace

ArraySetRole idx_role(const std::string& name) {
  if (names_idx_images(name)) return ArraySetRole::images;
  return name.find("labels") != std::string::npos && name.find("idx1-ubyte") != std::string::npos
             ? ArraySetRole::companion
             : ArraySetRole::none;
}

Source idx_file_source(const NamedFile& file) {
  const std::string name = file.name.filename();
  FilesByName files = {{name, file}};
  for (const std::string& labels : idx_label_names(name)) {
    const Path beside = file.place.parent_path() / labels;
    std::error_code missing;
    if (std::filesystem::is_regular_file(beside, missing)) files.emplace(labels, beside);
  }
  std::vector<std::string> used;
  ArrayPair pair = idx_pair(name, files, used);
  return array_source(std::move(used), {std::move(pair)});
}

std::optional<Source> idx_set_source(const FilesByName& files, const Path& folder) {
  // By what comes before "images". Downloaders keep the .gz beside the unpacked file, which sorts
  // first and so is the one taken.
  std::map<std::string, std::string> train, test;
  for (const auto& [name, file] : files) {
    if (!names_idx_images(name)) continue;
    const std::string set = name.substr(0, name.rfind("images"));
    const std::string_view kind = std::string_view(set).substr(0, set.size() - 1);
    (kind.ends_with("t10k") || kind.ends_with("test") ? test : train).emplace(set, name);
  }
  for (const auto* sets : {&train, &test}) {
    DDPM_REQUIRE(sets->size() <= 1,
                 "{} holds several IDX sets, such as {} and {}; name one file, or give each set a "
                 "folder",
                 shown(folder), printable(sets->begin()->second),
                 printable(sets->rbegin()->second));
  }
  if (train.empty()) train.merge(test);
  if (train.empty()) return {};
  std::vector<std::string> used;
  std::vector<ArrayPair> parts = {idx_pair(train.begin()->second, files, used)};
  if (!test.empty()) parts.emplace_back(idx_pair(test.begin()->second, files, used)).is_test = true;
  return array_source(std::move(used), std::move(parts));
}

}  // namespace ddpm
