#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/io/file.h"

struct archive;

namespace ddpm {

// A ZIP of uncompressed members, which past 4 GiB is ZIP64. Equal members give equal files.
class ZipWriter {
 public:
  explicit ZipWriter(const Path& path);

  // Starts a member. Exactly `bytes` must be written to it.
  void add_member(const std::string& name, int64_t bytes);
  void write(Bytes bytes);
  // The file appears only now, and whole.
  void commit();

 private:
  void check(int64_t status) const;

  Path path_;
  AtomicFile file_;
  std::unique_ptr<archive, int (*)(archive*)> zip_;
};

}  // namespace ddpm
