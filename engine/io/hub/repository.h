// One model of the hub, in the cache that the hub's own client keeps. Each file is fetched when it
// is first asked for, and all are of one commit.
#pragma once

#include <vector>

#include "engine/io/hub/client.h"

namespace ddpm {

// The snapshot that refs/REVISION names, in a cache's `models--OWNER--NAME` folder. Where there is
// no refs/, as after a download by commit, `main` is the only snapshot.
std::optional<Path> cached_snapshot(const Path& folder, const std::string& revision = "main");
// The commits of its snapshots, if it has no refs/.
std::vector<std::string> unnamed_snapshots(const Path& folder);

class HubRepository {
 public:
  HubRepository(HubName name, HubClient client);

  // Nothing if the model has no such file. Throws HubRefusal if neither the hub nor the cache can
  // tell.
  std::optional<Path> find(const Path& file, uint64_t most_bytes);
  // Says that every file which the model needs is there. Only then does the revision stop naming
  // an older snapshot that works.
  void mark_whole() const;
  // Why a file that the hub has may not be found; empty while the hub is being asked.
  const std::string& why_offline() const { return why_offline_; }

 private:
  void go_offline(const std::string& cause);
  [[noreturn]] void refuse_uncached(const std::string& cause) const;
  void fetch(const Path& file, const HubFile& found) const;

  HubName name_;
  HubClient client_;
  Path folder_;
  std::optional<Path> cached_;
  std::string commit_, why_offline_;
};

}  // namespace ddpm
