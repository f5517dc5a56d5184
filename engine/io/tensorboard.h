// An event file that TensorBoard reads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/io/file.h"
#include "engine/io/images.h"

namespace ddpm {

// How much may wait for a file that cannot be written.
inline constexpr size_t max_unwritten_log_bytes = size_t{64} << 20;

class TensorBoardLog {
 public:
  // Continues the file if there is one, keeping its whole records up to `last_step`.
  TensorBoardLog(Path path, int64_t last_step) : path_(std::move(path)), first_step_(last_step) {}

  // Steps must not fall. Nothing touches the file before `flush`, and what that fails to write
  // waits.
  void scalar(const std::string& tag, int64_t step, float value);
  void image(const std::string& tag, int64_t step, const Picture& picture);
  void flush();
  // Flushes, and makes the file durable.
  void sync();

 private:
  void add_value(int64_t step, const std::string& value);

  Path path_;
  int64_t first_step_;
  std::optional<AppendFile> file_;
  std::string pending_;
};

}  // namespace ddpm
