#include "kernels/cpu/host_limits.h"

#include <omp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "kernels/core/portable.h"

namespace ddpm::cpu {
namespace {

namespace fs = std::filesystem;

// The number that opens a file. "max" and -1, which mean "no limit", give nothing.
std::optional<int64_t> leading_number(const fs::path& file) {
  int64_t value = 0;
  if (std::ifstream(file) >> value && value >= 0) return value;
  return std::nullopt;
}

// The number after `label`, in a file of "label number" lines.
std::optional<int64_t> labelled_number(const fs::path& file, const std::string& label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string word;
    int64_t value = 0;
    if (std::istringstream(line) >> word >> value && word == label) return value;
  }
  return std::nullopt;
}

// The folders of this process's control groups and of their ancestors, whose limits bind too.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream lines(root / "proc/self/cgroup");
  // Each line is "id:controllers:path". Version 2 has one tree, and names no controller.
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!listed && !controllers.empty()) continue;
    fs::path folder = root / "sys/fs/cgroup" / (listed ? controller : "");
    folders.push_back(folder);
    for (const fs::path& part : fs::path(path).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

std::optional<int64_t> core_quota(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    quota = leading_number(group / "cpu.cfs_quota_us").value_or(0);
    period = leading_number(group / "cpu.cfs_period_us").value_or(0);
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ceil_div(quota, period);
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* cache_prefix;  // in memory.stat
};

std::optional<int64_t> memory_headroom(const fs::path& group, const MemoryFiles& files) {
  const std::optional<int64_t> limit = leading_number(group / files.limit);
  if (!limit) return std::nullopt;
  int64_t used = leading_number(group / files.usage).value_or(0);
  // Cached files count as used, but the kernel drops them before it refuses memory.
  for (const char* cache : {"inactive_file", "active_file"}) {
    used -=
        labelled_number(group / "memory.stat", std::string(files.cache_prefix) + cache).value_or(0);
  }
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

}  // namespace

int usable_cores(const fs::path& root) {
  int64_t cores = omp_get_num_procs();  // follows the affinity mask
  for (const fs::path& group : control_groups(root, "cpu")) {
    cores = std::min(cores, core_quota(group).value_or(cores));
  }
  return static_cast<int>(cores);
}

std::optional<int64_t> room_under_ulimits() {
  std::optional<int64_t> room;
  for (const auto& [resource, label] :
       {std::pair(RLIMIT_DATA, "VmData:"), std::pair(RLIMIT_AS, "VmSize:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t used = labelled_number("/proc/self/status", label).value_or(0) * 1024;
    const int64_t left = std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - used, 0);
    room = std::min(room.value_or(left), left);
  }
  return room;
}

size_t available_memory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = labelled_number(root / "proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  constexpr MemoryFiles kVersion1{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
  constexpr MemoryFiles kVersion2{"memory.max", "memory.current", ""};
  for (const fs::path& group : control_groups(root, "memory")) {
    for (const MemoryFiles& files : {kVersion1, kVersion2}) {
      bytes = std::min(bytes, memory_headroom(group, files).value_or(bytes));
    }
  }
  return std::min(bytes, room_under_ulimits().value_or(bytes));
}

size_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<size_t>(usage.ru_maxrss) * 1024;
}

}  // namespace ddpm::cpu
