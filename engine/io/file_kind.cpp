#include "engine/io/file_kind.h"

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {

void refuse_failed_download(std::string_view start, const Path& path) {
  DDPM_REQUIRE(!start.empty(), "{} is empty; fetch or save it again", shown(path));
  DDPM_REQUIRE(!start.starts_with("version https://git-lfs"),
               "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
               shown(path));
  const std::string opening = lower_case(std::string(start.substr(0, 16)));
  DDPM_REQUIRE(!opening.starts_with("<!doctype html") && !opening.starts_with("<html"),
               "{} is a web page, not the file itself; download it again by its direct link",
               shown(path));
}

bool is_zip(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

bool is_gzip(std::string_view start) { return start.starts_with("\x1f\x8b"); }

bool is_pickle(std::string_view start) {
  return start.size() >= 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

}  // namespace ddpm
