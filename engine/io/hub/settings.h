// The Hugging Face hub's settings, read from the variables that its own client reads.
#pragma once

#include <optional>
#include <string>

#include "engine/io/file.h"

namespace ddpm {

struct HubSettings {
  Path cache;
  std::string endpoint, token;
  bool offline = false;
  long head_seconds = 10, download_seconds = 10;
};

HubSettings hub_settings();

// OWNER/NAME, with @REVISION or not.
struct HubName {
  std::string repository, revision;
};

std::optional<HubName> parse_hub_name(std::string_view text);

// Whether a commit or an etag may become a file's name.
bool is_hub_id(std::string_view text);
// Whether a path stays inside the folder that it counts from.
bool stays_inside(const Path& relative);

}  // namespace ddpm
