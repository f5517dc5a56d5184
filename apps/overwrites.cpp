#include "apps/overwrites.h"

#include <algorithm>

#include "engine/data/folder_listing.h"
#include "engine/data/source.h"
#include "engine/io/images.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

namespace fs = std::filesystem;

// With every link followed, even one whose target is not there yet.
Path real_path(Path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int hop = 0; hop < kMostLinks && fs::is_symlink(path, error); ++hop) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  const Path real = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : real.has_filename() ? real : real.parent_path();
}

bool is_same_file(const Path& a, const Path& b) {
  std::error_code missing;
  return fs::equivalent(a, b, missing);
}

bool is_numbered_image_in(const Path& file, const Path& folder) {
  return is_numbered_image(file) && file.parent_path() == folder;
}

}  // namespace

void Outputs::add(const char* flag, const std::optional<std::string>& path) {
  if (!path) return;
  const Path own = real_path(*path);
  for (const Output& earlier : outputs_) {
    const Path other = real_path(earlier.path);
    DDPM_REQUIRE(own != other && !is_same_file(own, other) && !is_numbered_image_in(own, other),
                 "{} and {} would both write {}: give each a name of its own", earlier.flag, flag,
                 printable(*path));
  }
  outputs_.push_back({flag, *path});
}

void Outputs::spare(const char* flag, const Path& input) const {
  for (const Output& output : outputs_) {
    DDPM_REQUIRE(!is_same_file(output.path, input),
                 "{} would overwrite {}, which {} reads: choose another name", output.flag,
                 shown(input), flag);
  }
}

void Outputs::spare_images(const char* flag, const DataRequest& request) const {
  const auto is_file = [](const Output& output) {
    std::error_code missing;
    return fs::is_regular_file(output.path, missing);
  };
  if (request.arrays) return;
  spare(flag, request.path);
  if (std::none_of(outputs_.begin(), outputs_.end(), is_file)) return;
  for (const std::string& file : find_source(request).files) spare(flag, file);
  // Images that its splits or its metadata leave out are the user's data all the same.
  if (!fs::is_directory(request.path) || array_folder_source(request.path)) return;
  for (const std::string& image : list_images(request.path).images)
    spare(flag, request.path / image);
}

void Outputs::spare_condition(const ConditionSource& condition) const {
  if (condition.path) spare_images("--condition", condition_request(condition, DataReading()));
}

void Outputs::spare_data(const DataSource& data) const {
  if (data.path) spare_images("--data", data_request(data));
  spare_condition(data.condition);
}

void Outputs::spare_model(PipelineFolder& model) const {
  model.weight_files();
  for (const Path& file : model.files().found()) spare("--model", file);
  if (model.files().folder().empty()) return;
  // Samples and scores may be kept in a run's folder, and replaced. All else there is the run's.
  const Path folder = real_path(model.files().folder());
  for (const Output& output : outputs_) {
    const std::string ending = lower_case(output.path.extension());
    const Path inside = real_path(output.path).lexically_relative(folder);
    std::error_code missing;
    DDPM_REQUIRE(inside.empty() || *inside.begin() == ".." ||
                     !fs::is_regular_file(output.path, missing) || ending == ".png" ||
                     ending == ".gif" || ending == ".npy" || ending == ".npz" || ending == ".csv",
                 "{} would overwrite {}, which is part of --model: choose another name",
                 output.flag, shown(output.path));
  }
}

}  // namespace ddpm
