// .npy files, and finding the images and labels among the arrays of an .npz.
#include <algorithm>

#include "engine/data/arrays.h"
#include "engine/data/rules.h"
#include "engine/io/archive.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

constexpr size_t imagenet_training_files = 10;

std::string imagenet_batch_name(size_t number) {
  return fmt::format("train_data_batch_{}.npz", number);
}

// Hands out an archive's arrays by name, and remembers which were never asked for.
class NpzArrays {
 public:
  explicit NpzArrays(const NamedFile& file)
      : path_(file.name),
        open_([file](const std::string& member) { return open_zip_member(file, member); }) {
    for (const std::string& member : zip_member_names(file)) add(member);
  }

  NpzArrays(const FilesByName& files, Path folder)
      : path_(std::move(folder)),
        open_([files](const std::string& name) { return open_stream(files.at(name)); }) {
    for (const auto& [name, file] : files) add(name);
  }

  const Path& path() const { return path_; }
  const std::vector<std::string>& unused() const { return unused_; }

  // Opens the first of `names` that is there, in any letter case. Empty if none is.
  std::function<ArrayReader()> take(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const auto found = std::find_if(unused_.begin(), unused_.end(), [&](const std::string& key) {
        return lower_case(key) == lower_case(name);
      });
      if (found == unused_.end()) continue;
      auto open = [open = open_, member = *found + ".npy"] { return open_npy(open(member)); };
      unused_.erase(found);
      return open;
    }
    return nullptr;
  }

  // As Keras and MedMNIST name the arrays of a split.
  ArrayPair take_split(const std::string& split, const std::vector<std::string>& columns) {
    ArrayPair pair{take({"x_" + split, split + "_x", split + "_images"}), nullptr};
    if (!pair.images) return pair;
    for (const std::string& name : columns) {
      pair.columns.push_back(
          take_column({fmt::format("{}_{}", name, split), fmt::format("{}_{}", split, name)}));
    }
    pair.labels = take({"y_" + split, split + "_y", split + "_labels"});
    return pair;
  }

  // The arrays of a file that has no splits.
  ArrayPair take_only_set(const std::vector<std::string>& columns) {
    ArrayPair pair;
    for (const std::string& name : columns) pair.columns.push_back(take_column({name}));
    pair.labels = take({"labels", "arr_1", "y", "label", "targets"});
    pair.images = take({"images", "arr_0", "x"});
    if (!pair.images) pair.may_be_rows = static_cast<bool>(pair.images = take({"data"}));
    if (!pair.images) pair.images = take({"imgs"});
    if (!pair.images && unused_.size() == 1) pair.images = take({unused_.front()});
    if (!pair.images) pair.images = take_only_images();
    DDPM_REQUIRE(pair.images,
                 "cannot tell which array of {} holds the images (the candidates: [{}]); save it "
                 "with np.savez(path, images=..., labels=...)",
                 shown(path_), describe_unused());
    return pair;
  }

  std::string describe_unused() const {
    std::string list;
    for (const std::string& name : unused_) list += (list.empty() ? "" : ", ") + name;
    return excerpt(list, 200);
  }

 private:
  // Columns of numbers may lie beside them.
  std::function<ArrayReader()> take_only_images() {
    std::vector<std::string> names = unused_;
    std::erase_if(names, [&](const std::string& name) {
      return open_npy(open_(name + ".npy")).header().shape.size() < 3;
    });
    return names.size() == 1 ? take(names) : nullptr;
  }

  std::function<ArrayReader()> take_column(const std::vector<std::string>& names) {
    auto open = take(names);
    DDPM_REQUIRE(open, "{} has no array \"{}\" for {}, only [{}]", shown(path_), excerpt(names[0]),
                 option_name("condition_columns"), describe_unused());
    return open;
  }

  void add(const std::string& member) {
    if (member.ends_with(".npy")) unused_.push_back(member.substr(0, member.size() - 4));
  }

  Path path_;
  std::function<std::unique_ptr<ByteStream>(const std::string&)> open_;
  std::vector<std::string> unused_;
};

Source named_arrays_source(NpzArrays arrays, std::vector<std::string> files,
                           const DataRequest& request) {
  const Path& path = arrays.path();
  const bool knows_all_names = DataRules{request.rules}.knows_all_split_names;
  DDPM_REQUIRE(!arrays.unused().empty(), "{} is a ZIP file with no NumPy arrays in it",
               shown(path));
  std::vector<ArrayPair> parts = {arrays.take_split("train", request.columns)};
  if (!parts[0].images && knows_all_names)
    parts[0] = arrays.take_split("training", request.columns);
  if (!parts[0].images) {
    parts[0] = arrays.take_only_set(request.columns);
  } else {
    for (const char* split : {"test", "testing", "eval", "val", "valid", "validation", "dev"}) {
      ArrayPair pair = arrays.take_split(split, request.columns);
      if (pair.images) parts.emplace_back(std::move(pair)).is_test = true;
      if (parts.size() > 1 || !knows_all_names) break;
    }
  }
  Source source = array_source(std::move(files), std::move(parts));
  if (!arrays.unused().empty()) {
    source.notices.push_back(
        fmt::format("these arrays of {} are not used: {}", shown(path), arrays.describe_unused()));
  }
  return source;
}

}  // namespace

Source npy_source(const NamedFile& file) {
  return array_source({file.name},
                      {ArrayPair{[file] { return open_npy(open_stream(file)); }, nullptr}});
}

ArraySetRole imagenet_role(const std::string& name) {
  for (size_t i = 1; name.ends_with(".npz") && i <= imagenet_training_files; ++i) {
    if (name == imagenet_batch_name(i) || name == "val_data.npz") return ArraySetRole::images;
  }
  return ArraySetRole::none;
}

std::optional<Source> imagenet_set_source(const FilesByName& files, const Path& folder) {
  std::vector<std::string> used;
  std::vector<ArrayPair> parts;
  const auto add = [&](const std::string& name) {
    if (!files.contains(name)) return false;
    used.push_back(files.at(name).name);
    parts.push_back(NpzArrays(files.at(name)).take_only_set({}));
    return true;
  };
  for (size_t i = 1; i <= imagenet_training_files; ++i) add(imagenet_batch_name(i));
  const size_t found = parts.size();
  if (add("val_data.npz")) parts.back().is_test = found > 0;
  if (parts.empty()) return {};
  Source source = array_source(std::move(used), std::move(parts));
  if (found < imagenet_training_files) {
    source.notices.push_back(fmt::format("{} holds only {} of ImageNet's {} training files",
                                         shown(folder), found, imagenet_training_files));
  }
  return source;
}

Source npz_source(const NamedFile& file, const DataRequest& request) {
  return named_arrays_source(NpzArrays(file), {file.name}, request);
}

Source given_arrays_source(const GivenArrays& arrays, const DataRequest& request) {
  const auto opener = [&](const GivenArray& array, std::string_view member) {
    return [array, name = fmt::format("{}.npy in {}", member, shown(request.path))] {
      return ArrayReader(memory_stream(name, array.bytes),
                         {npy_format(array.dtype, name), array.shape});
    };
  };
  ArrayPair pair{opener(arrays.images, "images"), nullptr};
  if (arrays.labels) pair.labels = opener(*arrays.labels, "labels");
  for (const std::string& name : request.columns) {
    const auto found = arrays.columns.find(name);
    DDPM_REQUIRE(found != arrays.columns.end(), "{} gives no numbers for \"{}\"",
                 option_name("condition_columns"), excerpt(name));
    pair.columns.emplace_back(opener(found->second, name));
  }
  return array_source({}, {std::move(pair)});
}

Source npy_set_source(const FilesByName& files, const Path& folder, const DataRequest& request) {
  std::vector<std::string> names;
  for (const auto& [name, file] : files) names.push_back(file.name);
  return named_arrays_source(NpzArrays(files, folder), std::move(names), request);
}

}  // namespace ddpm
