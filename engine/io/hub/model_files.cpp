#include "engine/io/hub/model_files.h"

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr std::string_view hub_prefix = "hf://";

// A link that leads nowhere is a path all the same.
bool is_here(const Path& path) {
  std::error_code missing;
  return std::filesystem::exists(std::filesystem::symlink_status(path, missing));
}

}  // namespace

bool names_hub_model(const std::string& name) {
  return name.starts_with(hub_prefix) || (parse_hub_name(name) && !is_here(*Path(name).begin()));
}

ModelFiles::ModelFiles(std::string name, const OnNotice& on_notice, const OnDownload& on_download)
    : name_(std::move(name)) {
  if (names_hub_model(name_)) {
    const auto parsed =
        parse_hub_name(name_.substr(name_.starts_with(hub_prefix) ? hub_prefix.size() : 0));
    DDPM_REQUIRE(parsed, "{} is not of the form hf://OWNER/NAME", printable(name_));
    hub_.emplace(*parsed,
                 HubClient{hub_settings(), on_notice ? on_notice : [](const std::string&) {},
                           on_download ? on_download : [](int64_t, int64_t) {}});
    return;
  }
  std::error_code missing;
  DDPM_REQUIRE(std::filesystem::is_directory(name_, missing), "{} is not a model folder: {}{}",
               printable(name_),
               std::filesystem::exists(name_, missing) ? "it is a file" : "it does not exist",
               parse_hub_name(name_) && !is_here(name_)
                   ? ". For the hub's model of that name, write hf://" + name_
                   : "");
  folder_ = cached_snapshot(name_).value_or(name_);
  const std::vector<std::string> commits = unnamed_snapshots(folder_);
  DDPM_REQUIRE(commits.empty(), "{} has several snapshots and no refs/: name one, such as {}",
               printable(name_), shown(folder_ / "snapshots" / commits[0]));
}

std::optional<Path> ModelFiles::find(const Path& file) {
  std::optional<Path> path;
  if (hub_) {
    try {
      path = hub_->find(file, file.extension() == ".json" ? max_json_bytes : max_unsized_download);
    } catch (const HubRefusal& refusal) {
      fail("the folder {} does not exist, and {}", printable(name_), refusal.what());
    }
  } else if (std::error_code missing; std::filesystem::exists(folder_ / file, missing)) {
    path = folder_ / file;
  }
  if (path) found_.push_back(*path);
  return path;
}

void ModelFiles::refuse(const std::string& lack) const {
  const std::string name = printable(name_);
  DDPM_REQUIRE(hub_, "{} {}", name, lack);
  DDPM_REQUIRE(hub_->why_offline().empty(), "the cache's copy of {} {}; {}", name, lack,
               hub_->why_offline());
  DDPM_REQUIRE(!found_.empty(),
               "the folder {} does not exist, and the hub gives no model of that name", name);
  fail("the hub's {} {}", name, lack);
}

void ModelFiles::mark_whole() const {
  if (hub_) hub_->mark_whole();
}

}  // namespace ddpm
