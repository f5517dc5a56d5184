// An event file that TensorBoard reads.
#pragma once

#include <cstdint>
#include <string>

#include "engine/io/file.h"
#include "engine/io/images.h"

namespace ddpm {

class TensorBoardLog {
 public:
  // Continues the file if there is one, keeping its whole records up to `last_step`.
  TensorBoardLog(const Path& path, int64_t last_step);

  // Steps must not fall. Nothing reaches the file before `flush`.
  void scalar(const std::string& tag, int64_t step, float value);
  void image(const std::string& tag, int64_t step, const Picture& picture);
  void flush();
  // Flushes, and makes the file durable.
  void sync();

 private:
  void add_value(int64_t step, const std::string& value);

  AppendFile file_;
  std::string pending_;
};

}  // namespace ddpm
