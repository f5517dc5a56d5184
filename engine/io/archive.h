// Zip and tar archives, read from start to end through libarchive. Nothing is unpacked.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/io/byte_stream.h"

namespace ddpm {

inline constexpr int32_t max_archive_members = 20'000'000;
inline constexpr size_t max_member_name_bytes = 4096;
inline constexpr int max_member_depth = 100;
// Of unpacked to packed bytes: the most that deflate gives.
inline constexpr uint64_t max_archive_ratio = 1032;

struct ArchiveMember {
  enum class Kind : uint8_t { file, folder, hard_link, symbolic_link };

  int32_t number;    // its place in the archive
  std::string name;  // with "/" between folders, and no "./" or "/" at its ends
  uint64_t size;
  Kind kind;
  std::string link;  // another member's name, or for a symbolic link a path from its own folder
  // libarchive composes the accents of a zip's names and a pax tar's, so two may have become one.
  bool may_be_recomposed = false;
};

// Whether the name ends as a tar's does, packed or not.
bool has_tar_ending(std::string_view name);

// Hands `take` each file, folder and link, until it returns false. Refuses an archive that is
// damaged or past the limits. With `is_strict`, a tar's end mark and its packing's checksum are
// verified, and a zip's names are text, as its standard says.
void list_archive(const NamedFile& file, bool is_strict,
                  const std::function<bool(const ArchiveMember&)>& take);

// Reads the members of an archive that has been listed. A zip's checksums are verified here.
class ArchiveReader {
 public:
  explicit ArchiveReader(const NamedFile& file);
  ~ArchiveReader();

  // Goes forward to that member, and returns its size.
  uint64_t go_to(int32_t number);
  // Its bytes, piece by piece.
  void read(const std::function<void(Bytes)>& take);

 private:
  std::unique_ptr<class OpenArchive> archive_;
};

// For a zip whose few members are opened by their names, as stored: an .npz.
std::vector<std::string> zip_member_names(const NamedFile& file);
std::unique_ptr<ByteStream> open_zip_member(const NamedFile& file, const std::string& member);

}  // namespace ddpm
