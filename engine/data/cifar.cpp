// The binary CIFAR-10 and CIFAR-100: records of one or two label bytes, then 3 planes of 32×32.
#include <algorithm>
#include <array>
#include <sstream>

#include "engine/data/arrays.h"
#include "engine/data/fit.h"
#include "engine/data/parallel.h"
#include "engine/data/value_range.h"
#include "engine/io/file_kind.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr ImageShape cifar_shape{32, 32, 3};
constexpr int cifar_values = 3072;

struct CifarKind {
  int classes;
  int label_bytes;  // the last is the one that we use: CIFAR-100's fine label
  const char* names_file;
  std::vector<std::string> train_files;
  std::string test_file;

  int record_bytes() const { return label_bytes + cifar_values; }
  bool has_file(const std::string& name) const {
    return name == test_file || std::count(train_files.begin(), train_files.end(), name) > 0;
  }
};

const std::array<CifarKind, 2>& cifar_kinds() {
  static const std::array<CifarKind, 2> kinds = {
      CifarKind{10,
                1,
                "batches.meta.txt",
                {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                 "data_batch_5.bin"},
                "test_batch.bin"},
      CifarKind{100, 2, "fine_label_names.txt", {"train.bin"}, "test.bin"}};
  return kinds;
}

struct CifarFiles {
  const CifarKind* kind;
  std::vector<NamedFile> batches;
  bool last_is_test = false;
  std::optional<NamedFile> class_names = std::nullopt;
};

std::vector<std::string> cifar_class_names(const CifarFiles& files) {
  if (!files.class_names) return numbered_classes(files.kind->classes);
  const std::string source = shown(files.class_names->name);
  std::string text = decoded_text(read_text(*files.class_names, 1 << 16), source);
  if (text.find('\0') != std::string::npos) require_utf8(text, source);
  std::replace(text.begin(), text.end(), '\r', '\n');
  std::istringstream lines(text);
  std::vector<std::string> names;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    names.push_back(valid_utf8(trimmed(line)));
  }
  DDPM_REQUIRE(std::ssize(names) == files.kind->classes,
               "{} should name {} classes, one to a line, but has {} lines; mend or remove it",
               source, files.kind->classes, names.size());
  return names;
}

int64_t count_cifar_records(const InputFile& file, const CifarKind& kind) {
  refuse_failed_download(file.text(0, 64), file.path());
  const int64_t records = file.size() / kind.record_bytes();
  DDPM_REQUIRE(file.size() % kind.record_bytes() == 0,
               "{} has the wrong length: {} bytes, but CIFAR-{} records take {} each, so {} or {} "
               "were expected; fetch it again",
               shown(file.path()), file.size(), kind.classes, kind.record_bytes(),
               records * kind.record_bytes(), (records + 1) * kind.record_bytes());
  DDPM_REQUIRE(records <= max_image_count, "{} holds {} images, and the limit is {}",
               shown(file.path()), records, max_image_count);
  return records;
}

Catalogue decode_cifar(const CifarFiles& files, const DataRequest& request, ImageSink& sink) {
  const CifarKind& kind = *files.kind;
  Catalogue catalogue;
  catalogue.class_names = cifar_class_names(files);
  std::vector<InputFile> batches;
  int64_t count = 0;
  for (const NamedFile& path : files.batches) {
    const int64_t records = count_cifar_records(batches.emplace_back(path), kind);
    catalogue.test_count = files.last_is_test ? records : 0;
    count += records;
  }
  const ImageShape shape = fitted_shape(cifar_shape, request, shown(request.path));
  const ValueRange range = parse_range(request).value_or(ValueRange{0, 255});
  if (lists_originals(request))
    catalogue.originals.push_back({"", cifar_shape.height, cifar_shape.width});
  sink.start(shape, range.storage_for(NumberFormat{}), count);
  catalogue.labels.resize(count);

  DecodeProgress progress(request, count);
  int64_t first = 0;
  for (const InputFile& batch : batches) {
    const int64_t records = batch.size() / kind.record_bytes();
    for_each_in_parallel(records, request.threads, [&](int64_t i) {
      std::vector<std::byte> record(kind.record_bytes());
      batch.read(i * kind.record_bytes(), record);
      const auto label = static_cast<int32_t>(record[kind.label_bytes - 1]);
      DDPM_REQUIRE(label < kind.classes,
                   "{} is damaged or is not CIFAR-{}: record {} has the label {}, not 0 to {}",
                   shown(batch.path()), kind.classes, i, label, kind.classes - 1);
      catalogue.labels[first + i] = label;
      std::vector<float> planes(cifar_values), image(cifar_values);
      decode_numbers(NumberFormat{}, &record[kind.label_bytes], planes);
      range.normalise(planes);
      transpose_values(planes, 3, cifar_values / 3, image.data());
      sink.put(first + i, fit_image(cifar_shape, std::move(image), shape, range.limit()));
      progress.advance(1);
    });
    first += records;
  }
  return catalogue;
}

Source cifar_source(CifarFiles files) {
  Source source;
  for (const NamedFile& batch : files.batches) source.files.push_back(batch.name);
  if (files.class_names) source.files.push_back(files.class_names->name);
  source.decode = [files](const Source&, const DataRequest& request, ImageSink& sink) {
    return decode_cifar(files, request, sink);
  };
  return source;
}

Source cifar_source(const CifarKind& kind, const NamedFile& batch) {
  CifarFiles files{&kind, {batch}};
  const Path names = batch.place.parent_path() / kind.names_file;
  if (std::error_code missing; std::filesystem::exists(names, missing)) files.class_names = names;
  return cifar_source(std::move(files));
}

}  // namespace

ArraySetRole cifar_role(const std::string& name) {
  for (const CifarKind& kind : cifar_kinds()) {
    if (kind.has_file(name)) return ArraySetRole::images;
    if (name == kind.names_file) return ArraySetRole::companion;
  }
  // The Python version's, so that it is refused as that.
  if (name == "data_batch_1" || name == "test_batch") return ArraySetRole::images;
  return name == "meta" || name == "train" ? ArraySetRole::companion : ArraySetRole::none;
}

Source cifar_file_source(const NamedFile& file) {
  const Path& path = file.name;
  for (const CifarKind& kind : cifar_kinds()) {
    if (kind.has_file(path.filename())) return cifar_source(kind, file);
  }
  const uint64_t size = InputFile(file).size();
  const auto& [ten, hundred] = cifar_kinds();
  const bool fits_ten = size % ten.record_bytes() == 0;
  DDPM_REQUIRE(fits_ten != (size % hundred.record_bytes() == 0),
               "cannot tell what {} is: it has {} bytes, and CIFAR-10 records take {} each, those "
               "of CIFAR-100 {}; if it is CIFAR, give it its original name",
               shown(path), size, ten.record_bytes(), hundred.record_bytes());
  return cifar_source(fits_ten ? ten : hundred, file);
}

std::optional<Source> cifar_set_source(const FilesByName& files, const Path& folder) {
  const auto has = [&](const std::string& name) { return files.contains(name); };
  for (const CifarKind& kind : cifar_kinds()) {
    CifarFiles set{&kind, {}};
    for (const std::string& name : kind.train_files) {
      if (has(name)) set.batches.push_back(files.at(name));
    }
    const size_t train_batches = set.batches.size();
    if (has(kind.test_file)) set.batches.push_back(files.at(kind.test_file));
    if (set.batches.empty()) continue;
    if (has(kind.names_file)) set.class_names = files.at(kind.names_file);
    set.last_is_test = train_batches > 0 && has(kind.test_file);
    Source source = cifar_source(std::move(set));
    if (train_batches < kind.train_files.size()) {
      source.notices.push_back(fmt::format("{} holds only {} of CIFAR-{}'s {} training files",
                                           shown(folder), train_batches, kind.classes,
                                           kind.train_files.size()));
    }
    return source;
  }
  DDPM_REQUIRE(!has("data_batch_1") && !has("test_batch") && !(has("meta") && has("train")),
               "{} is the Python version of CIFAR, made of pickles, which are never opened; fetch "
               "the binary version, cifar-10-binary.tar.gz or cifar-100-binary.tar.gz, from "
               "https://www.cs.toronto.edu/~kriz/cifar.html",
               shown(folder));
  return {};
}

}  // namespace ddpm
