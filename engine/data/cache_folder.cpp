#include "engine/data/cache_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <ctime>
#include <vector>

#include "engine/data/cache_file.h"
#include "engine/data/folder_listing.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr time_t longest_unused_seconds = 30 * 24 * 3600;

bool is_another_users(const Path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid();
}

// Users who share a cache each get a folder of their own.
Path own_folder(const std::string& name) {
  const Path usual = cache_folder() / name;
  return is_another_users(usual) ? Path(fmt::format("{}-{}", usual.native(), ::geteuid())) : usual;
}

// $DDPM_CACHE_DIR may name a folder that holds a `data` of the user's. Only such names are touched.
bool is_cache_name(std::string_view name, std::string_view ending) {
  constexpr size_t digits = 16;
  if (!name.ends_with(ending) || name.size() <= ending.size() + digits) return false;
  name.remove_suffix(ending.size());
  return name.find_last_not_of("0123456789abcdef") == name.size() - digits - 1 &&
         name[name.size() - digits - 1] == '-';
}

// Earlier releases let everyone read the cache.
void make_private(const Path& folder) {
  const std::vector<std::string> names = names_in(folder);
  bool has_nothing_else = true;
  for (const std::string& name : names) {
    const bool is_ours = is_cache_name(name, ".images") || is_cache_name(name, ".safetensors") ||
                         is_cache_name(name, ".npz") || is_cache_name(name, ".lock");
    if (is_ours) ::chmod((folder / name).c_str(), 0600);
    has_nothing_else &= is_ours || name.starts_with('.');
  }
  if (has_nothing_else) ::chmod(folder.c_str(), 0700);
}

bool is_open_to_others(const Path& folder) {
  struct stat status {};
  return ::stat(folder.c_str(), &status) == 0 && (status.st_mode & 077) != 0;
}

struct CacheEntry {
  Path path;
  double bytes;
  timespec used;
};

// Removes those that are of no more use, and adds the others.
void survey_cache(const Path& folder, std::string_view ending, std::vector<CacheEntry>& entries) {
  remove_unfinished_files(folder);
  for (const std::string& name : names_in(folder)) {
    const Path path = folder / name;
    const bool is_lock = is_cache_name(name, ".lock");
    struct stat status {};
    if ((!is_lock && !is_cache_name(name, ending)) || ::stat(path.c_str(), &status) != 0) continue;
    if (std::time(nullptr) - status.st_mtime > longest_unused_seconds ||
        (name.ends_with(".images") && is_obsolete_cache_file(path))) {
      ::unlink(path.c_str());
    } else if (!is_lock) {
      entries.push_back({path, static_cast<double>(status.st_size), status.st_mtim});
    }
  }
}

}  // namespace

Path private_cache_folder(const std::string& name) {
  make_folder(cache_folder());
  Path folder = own_folder(name);
  if (::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) fail_from_errno("make", folder);
  if (is_open_to_others(folder)) make_private(folder);
  return folder;
}

double cache_limit() {
  const char* variable = std::getenv("DDPM_CACHE_GIB");
  const std::string_view text = variable != nullptr && *variable != '\0' ? variable : "20";
  double gibibytes = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), gibibytes);
  DDPM_REQUIRE(end == text.end() && gibibytes >= 0,
               "DDPM_CACHE_GIB is \"{}\", but must be a number of GiB, such as 20", excerpt(text));
  return gibibytes * (1 << 30);
}

void mark_as_used(const Path& file) { ::utimensat(AT_FDCWD, file.c_str(), nullptr, 0); }

void trim_cache(double wanted, const Path& kept) try {
  std::vector<CacheEntry> entries;
  // A run may need its arrays to resume, so those are only made private.
  for (const auto& [name, ending] :
       {std::pair("data", ".images"), std::pair("features", ".safetensors"),
        std::pair("arrays", "")}) {
    const Path folder = own_folder(name);
    if (std::error_code missing; !std::filesystem::is_directory(folder, missing)) continue;
    if (is_open_to_others(folder)) make_private(folder);
    if (*ending != '\0') survey_cache(folder, ending, entries);
  }
  if (entries.empty()) return;
  std::sort(entries.begin(), entries.end(), [](const CacheEntry& a, const CacheEntry& b) {
    return std::pair(a.used.tv_sec, a.used.tv_nsec) < std::pair(b.used.tv_sec, b.used.tv_nsec);
  });
  double total = 0;
  for (const CacheEntry& entry : entries) total += entry.bytes;
  const double room = total + free_space(folder_of(entries[0].path));
  if (wanted > room) wanted = 0;  // no removal would help
  const double allowed = std::min(cache_limit(), room) - wanted;
  for (const CacheEntry& entry : entries) {
    if (total <= allowed) break;
    std::error_code missing;
    if (std::filesystem::equivalent(entry.path, kept, missing)) continue;
    if (::unlink(entry.path.c_str()) == 0) total -= entry.bytes;
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a cache that is read-only cannot grow
}

}  // namespace ddpm
