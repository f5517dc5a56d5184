#include "kernels/cluster/shared_failure.h"

#include "kernels/core/check.h"

namespace ddpm {

void share_failure(ProcessGroup& group, const std::function<void()>& work) {
  if (group.size() == 1) return work();
  std::string cause;
  try {
    work();
  } catch (const std::exception& error) {
    cause = fmt::format("{}, on rank {}", error.what(), group.rank());
  }
  const int64_t failed = group.maximum(cause.empty() ? -1 : group.rank());
  if (failed < 0) return;
  if (group.rank() != failed) cause.clear();
  const std::vector<char> causes = gather_values(group, std::vector(cause.begin(), cause.end()));
  throw SharedFailure(group.broadcast({causes.begin(), causes.end()}));
}

}  // namespace ddpm
