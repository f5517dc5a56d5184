#include "engine/io/hub/repository.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

bool is_commit(const std::string& revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_in_cache(const Path& path) {
  std::error_code missing;
  return std::filesystem::exists(path, missing);
}

std::optional<Path> named_snapshot(const Path& folder, const std::string& revision) {
  const Path ref = folder / "refs" / revision;
  const std::string commit =
      is_in_cache(ref) ? std::string(trimmed(read_text(ref, 1024))) : revision;
  const Path snapshot = folder / "snapshots" / commit;
  return is_hub_id(commit) && is_in_cache(snapshot) ? std::optional(snapshot) : std::nullopt;
}

}  // namespace

std::vector<std::string> unnamed_snapshots(const Path& folder) {
  std::vector<std::string> commits;
  std::error_code missing;
  if (!std::filesystem::is_empty(folder / "refs", missing) && !missing) return commits;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "snapshots", missing)) {
    if (is_commit(entry.path().filename())) commits.push_back(entry.path().filename());
  }
  std::sort(commits.begin(), commits.end());
  return commits;
}

std::optional<Path> cached_snapshot(const Path& folder, const std::string& revision) {
  if (std::optional<Path> named = named_snapshot(folder, revision)) return named;
  const std::vector<std::string> commits = unnamed_snapshots(folder);
  if (revision != "main" || commits.size() != 1) return {};
  return folder / "snapshots" / commits[0];
}

HubRepository::HubRepository(HubName name, HubClient client)
    : name_(std::move(name)), client_(std::move(client)) {
  std::string flat = "models--" + name_.repository;
  folder_ = client_.settings.cache / flat.replace(flat.find('/'), 1, "--");
  cached_ = cached_snapshot(folder_, name_.revision);
  if (client_.settings.offline) why_offline_ = "HF_HUB_OFFLINE forbids a download";
}

std::optional<Path> HubRepository::find(const Path& file, uint64_t most_bytes) {
  DDPM_REQUIRE(stays_inside(file), "{} names the file \"{}\", which would lie outside its folder",
               name_.repository, excerpt(file.native()));
  if (!why_offline_.empty()) {
    if (!cached_) refuse_uncached(why_offline_);
    return is_in_cache(*cached_ / file) ? std::optional(*cached_ / file) : std::nullopt;
  }
  const auto in = [&](const char* store) { return folder_ / store / commit_ / file; };
  if (!commit_.empty() && is_in_cache(in("snapshots"))) return in("snapshots");
  if (!commit_.empty() && is_in_cache(in(".no_exist"))) return {};

  // While nothing newer has been taken, the cache's snapshot can stand in for the hub.
  const bool has_spare = cached_ && (commit_.empty() || cached_->filename() == commit_);
  HubFile found;
  try {
    found = client_.look_up({name_.repository, commit_.empty() ? name_.revision : commit_}, file,
                            /*patient=*/!has_spare || !commit_.empty());
  } catch (const HubRefusal& refusal) {
    if (!has_spare && commit_.empty() && !unnamed_snapshots(folder_).empty()) {
      refuse_uncached(refusal.what());
    }
    if (!has_spare) throw;
    go_offline(refusal.what());
    return find(file, most_bytes);
  }
  // A mirror that lacks the model says no more than it says of a missing file.
  if (!found.exists && found.commit.empty() && has_spare && is_in_cache(*cached_ / file)) {
    go_offline("the hub answers with status 404");
    return find(file, most_bytes);
  }
  if (commit_.empty()) commit_ = found.commit;
  if (!found.exists) {
    // It only saves a request, so a cache that cannot be written may do without.
    if (std::error_code unwritable; !found.commit.empty()) {
      std::filesystem::create_directories(in(".no_exist").parent_path(), unwritable);
      const std::ofstream marker(in(".no_exist"));
    }
    return {};
  }
  DDPM_REQUIRE(found.size.value_or(0) <= most_bytes,
               "{} of {} is too large: it has {} bytes, and the limit is {}", shown(file),
               name_.repository, *found.size, most_bytes);
  if (!is_in_cache(in("snapshots"))) fetch(file, found);
  if (!cached_) mark_whole();  // there is no older snapshot to lose
  return in("snapshots");
}

void HubRepository::go_offline(const std::string& cause) {
  why_offline_ = cause;
  client_.on_notice(fmt::format("taking {} from the cache, as {}", name_.repository, cause));
}

void HubRepository::refuse_uncached(const std::string& cause) const {
  const std::vector<std::string> commits = unnamed_snapshots(folder_);
  if (commits.empty()) throw HubRefusal("it is not in the hub's cache, and " + cause);
  throw HubRefusal(fmt::format(
      "{}. The cache has no refs/ to say which of its snapshots is {}: name one, as in {}@{}",
      cause, printable(name_.revision), name_.repository, commits[0]));
}

void HubRepository::fetch(const Path& file, const HubFile& found) const {
  const Path blob = folder_ / "blobs" / found.etag, link = folder_ / "snapshots" / commit_ / file;
  const FileLock lock = wait_for_lock(
      client_.settings.cache / ".locks" / folder_.filename() / (found.etag + ".lock"),
      [&] { client_.on_notice("waiting for another process that is downloading " + shown(file)); });
  if (!is_in_cache(blob)) {
    const Path partial = blob.string() + ".incomplete";
    make_folder(blob.parent_path());
    client_.download({name_.repository, commit_}, file, found, partial);
    if (::rename(partial.c_str(), blob.c_str()) != 0) fail_from_errno("rename to", blob);
  }
  if (is_in_cache(link)) return;
  make_folder(link.parent_path());
  std::error_code error;
  std::filesystem::remove(link, error);  // a link whose blob has gone
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (error) std::filesystem::copy_file(blob, link);  // a file system without links
}

void HubRepository::mark_whole() const {
  if (commit_.empty() || is_commit(name_.revision)) return;
  if (named_snapshot(folder_, name_.revision) == folder_ / "snapshots" / commit_) return;
  const Path ref = folder_ / "refs" / name_.revision;
  try {
    make_folder(ref.parent_path());
    write_atomically(ref, commit_);
  } catch (const Error& error) {  // the model is whole all the same
    client_.on_notice(error.what());
  }
}

}  // namespace ddpm
