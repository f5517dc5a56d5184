// What this process may use of its machine. A container often gets far less than the machine has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace ddpm::cpu {

// `root` is where /proc and /sys are found; tests pass a folder of their own.

// The cores of the affinity mask, or fewer under a control group's quota.
int usable_cores(const std::filesystem::path& root = "/");
// What `ulimit -d` and `ulimit -v` leave, if either is set.
std::optional<int64_t> room_under_ulimits();
// The machine's available memory, or less under a control group's limit or those.
size_t available_memory(const std::filesystem::path& root = "/");

size_t peak_resident_bytes();

}  // namespace ddpm::cpu
