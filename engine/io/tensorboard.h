// An event file that TensorBoard reads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/io/file.h"
#include "engine/io/images.h"

namespace ddpm {

// How much may wait for a file that cannot be written.
inline constexpr size_t max_unwritten_log_bytes = size_t{64} << 20;

class TensorBoardLog {
 public:
  // Continues the log if there is one, keeping its whole records up to `last_step`. A TensorBoard
  // that is open never reads a file's earlier bytes again, so where records are dropped, the log
  // goes on in a new file: `path` with a number after it.
  TensorBoardLog(Path path, int64_t last_step) : path_(std::move(path)), first_step_(last_step) {}

  // Steps must not fall. Nothing touches the file before `flush`, and what that fails to write
  // waits.
  void scalar(const std::string& tag, int64_t step, float value);
  void image(const std::string& tag, int64_t step, const Picture& picture);
  void flush();

  // The files of the log at `path`, oldest first.
  static std::vector<Path> files(const Path& path);

 private:
  void open();
  void add_value(int64_t step, const std::string& value);

  Path path_;
  int64_t first_step_;
  std::optional<AppendFile> file_;
  std::string pending_;
};

}  // namespace ddpm
