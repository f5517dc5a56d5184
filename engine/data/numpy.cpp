// .npy files, and finding the images and labels among the arrays of an .npz.
#include <algorithm>

#include "engine/data/arrays.h"
#include "engine/io/npy.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// Hands out an archive's arrays by name, and remembers which were never asked for.
class NpzArrays {
 public:
  explicit NpzArrays(Path path) : path_(std::move(path)) {
    for (const std::string& member : zip_member_names(path_)) {
      if (member.ends_with(".npy")) unused_.push_back(member.substr(0, member.size() - 4));
    }
  }

  const std::vector<std::string>& unused() const { return unused_; }

  // Opens the first of `names` that is there, in any letter case. Empty if none is.
  std::function<ArrayReader()> take(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const auto found = std::find_if(unused_.begin(), unused_.end(), [&](const std::string& key) {
        return lower_case(key) == lower_case(name);
      });
      if (found == unused_.end()) continue;
      auto open = [path = path_, member = *found + ".npy"] {
        return open_npy(open_zip_member(path, member));
      };
      unused_.erase(found);
      return open;
    }
    return nullptr;
  }

  // As Keras and MedMNIST name the arrays of a split.
  ArrayPair take_split(const std::string& split) {
    ArrayPair pair{take({"x_" + split, split + "_x", split + "_images"}), nullptr};
    if (pair.images) pair.labels = take({"y_" + split, split + "_y", split + "_labels"});
    return pair;
  }

  std::string describe_unused() const {
    std::string list;
    for (const std::string& name : unused_) list += (list.empty() ? "" : ", ") + name;
    return excerpt(list, 200);
  }

 private:
  Path path_;
  std::vector<std::string> unused_;
};

}  // namespace

Source npy_source(const Path& path) {
  return array_source({path}, {[path] { return open_npy(open_stream(path)); }, nullptr}, {});
}

Source npz_source(const Path& path) {
  NpzArrays arrays(path);
  DDPM_REQUIRE(
      !arrays.unused().empty(),
      "{} is a ZIP file with no NumPy arrays in it; if it holds images, unpack it and name "
      "the folder",
      shown(path));
  ArrayPair train = arrays.take_split("train");
  std::optional<ArrayPair> test;
  if (train.images) {
    if (ArrayPair pair = arrays.take_split("test"); pair.images) test = std::move(pair);
  } else {
    train.labels = arrays.take({"labels", "arr_1", "y", "label", "targets"});
    train.images = arrays.take({"images", "arr_0", "x", "data", "imgs"});
    if (!train.images && arrays.unused().size() == 1) {
      train.images = arrays.take({arrays.unused().front()});
    }
    DDPM_REQUIRE(train.images,
                 "cannot tell which array of {} holds the images (the candidates: [{}]); save it "
                 "with np.savez(path, images=..., labels=...)",
                 shown(path), arrays.describe_unused());
  }
  Source source = array_source({path}, std::move(train), std::move(test));
  if (!arrays.unused().empty()) {
    source.notices.push_back(
        fmt::format("these arrays of {} are not used: {}", shown(path), arrays.describe_unused()));
  }
  return source;
}

}  // namespace ddpm
