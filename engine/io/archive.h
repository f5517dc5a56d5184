// Zip and tar archives, read from start to end through libarchive. Nothing is unpacked.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/io/file.h"

namespace ddpm {

inline constexpr int64_t max_archive_members = 20'000'000;
inline constexpr size_t max_member_name_bytes = 4096;
// Of unpacked to packed bytes: the most that deflate gives.
inline constexpr uint64_t max_archive_ratio = 1032;

struct ArchiveMember {
  int64_t number;    // its place in the archive
  std::string name;  // with "/" between folders, and no "./" or "/" in front
  uint64_t size;
  std::string link;  // the member that it stands for, or empty
};

class ArchiveReader {
 public:
  explicit ArchiveReader(const Path& path);
  ~ArchiveReader();

  // The next file or link. Refuses an archive that is damaged or past the limits.
  std::optional<ArchiveMember> next();
  // That member's bytes, piece by piece.
  void read(const std::function<void(Bytes)>& take);
  std::string text(size_t limit);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ddpm
