// Asking the hub about a file, and downloading it. Only builds with libcurl have this.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "engine/io/hub/settings.h"
#include "kernels/core/error.h"

namespace ddpm {

// The hub cannot be reached, or will not give this model.
class HubRefusal : public Error {
 public:
  using Error::Error;
};

// The limit for a file whose size the hub does not give.
inline constexpr uint64_t max_unsized_download = uint64_t{50} << 30;

struct HubFile {
  bool exists = false;
  std::string commit;  // a mirror leaves it out where the file is missing
  std::string etag;
  std::optional<uint64_t> size;
};

struct HubClient {
  HubSettings settings;
  std::function<void(const std::string&)> on_notice;
  std::function<void(int64_t done, int64_t total)> on_progress;

  // Without `patient`, it tries only once.
  HubFile look_up(const HubName& name, const Path& file, bool patient) const;
  // Goes on from what `partial` holds, and leaves it whole, checked and synced.
  void download(const HubName& name, const Path& file, const HubFile& found,
                const Path& partial) const;
};

}  // namespace ddpm
