// In a build without libcurl, only what the cache holds can be used.
#include "engine/io/hub/client.h"

namespace ddpm {

HubFile HubClient::look_up(const HubName& /*name*/, const Path& /*file*/, bool /*patient*/) const {
  throw HubRefusal(
      "this build cannot download from the hub: install libcurl4-openssl-dev and libssl-dev, and "
      "build again");
}

void HubClient::download(const HubName& name, const Path& file, const HubFile& /*found*/,
                         const Path& /*partial*/) const {
  look_up(name, file, false);
}

}  // namespace ddpm
