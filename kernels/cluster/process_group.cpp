#include "kernels/cluster/process_group.h"

#include <cstdio>
#include <cstdlib>

#include "kernels/cluster/launcher.h"
#include "kernels/cluster/mpi_group.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

class SingleProcess final : public ProcessGroup {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  int local_rank() const override { return 0; }
  int local_size() const override { return 1; }

  void attach(Device& /*device*/) override {}
  void all_reduce(float* /*values*/, int64_t /*count*/) override {}
  int64_t maximum(int64_t value) override { return value; }
  std::vector<std::byte> gather(std::span<const std::byte> bytes) override {
    return {bytes.begin(), bytes.end()};
  }
  std::string broadcast(std::string text) override { return text; }

  [[noreturn]] void abort(int status) override {
    std::fflush(nullptr);
    std::_Exit(status);  // other threads may still be using what exit() would destroy
  }
};

}  // namespace

std::unique_ptr<ProcessGroup> single_process() { return std::make_unique<SingleProcess>(); }

std::unique_ptr<ProcessGroup> join_job() {
  const JobLaunch launch = detect_launch();
  if (launch.ranks == 1) return single_process();
#ifdef DDPM_WITH_MPI
  return join_mpi_job(launch);
#else
  fail(
      "a launcher started this process as one of several ranks ({} is set), but this build has no "
      "MPI, so each rank would repeat the same work. Start one process, or configure with "
      "-DDDPM_MPI=ON",
      launch.variable);
#endif
}

std::shared_ptr<Device> open_device(DeviceOptions options, ProcessGroup& ranks) {
  options.local_rank = ranks.local_rank();
  std::shared_ptr<Device> device = open_device(options);
  // Ranks that outnumber their cores would otherwise spin against each other.
  if (options.threads == 0) device->threads = greater(device->threads / ranks.local_size(), 1);
  ranks.attach(*device);
  return device;
}

}  // namespace ddpm
