// The processes of one data-parallel job. MPI starts them and carries host messages; sums of
// device memory go through NCCL on GPUs and through MPI on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/devices/open_device.h"

namespace ddpm {

// Every rank must make the same collective calls in the same order. Later releases may add members,
// so do not derive from it.
class ProcessGroup {
 public:
  virtual ~ProcessGroup() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The rank among the processes of this machine, and their number.
  virtual int local_rank() const = 0;
  virtual int local_size() const = 0;

  // Collective. Call it once, before `all_reduce` and outside any capture.
  virtual void attach(Device& device) = 0;
  // Collective. Replaces device memory by its sum over the ranks, bit-identical on all of them.
  // On a GPU it is queued on the current stream and can be captured.
  virtual void all_reduce(float* values, int64_t count) = 0;

  // Collective, on host memory: the largest value of any rank.
  virtual int64_t maximum(int64_t value) = 0;
  // Collective, on host memory: rank 0 gets every rank's bytes (of any lengths) in rank order;
  // the others get nothing.
  virtual std::vector<std::byte> gather(std::span<const std::byte> bytes) = 0;
  // Collective, on host memory: rank 0's text, of less than 2 GiB.
  virtual std::string broadcast(std::string text) = 0;

  // Ends every rank at once: what a rank does when it fails alone.
  [[noreturn]] virtual void abort(int status) = 0;
};

// `gather`, for plain values.
template <class T>
std::vector<T> gather_values(ProcessGroup& group, const std::vector<T>& own) {
  const std::vector<std::byte> bytes = group.gather(std::as_bytes(std::span(own)));
  std::vector<T> all(bytes.size() / sizeof(T));
  if (!all.empty()) std::memcpy(all.data(), bytes.data(), bytes.size());
  return all;
}

// This process alone.
std::unique_ptr<ProcessGroup> single_process();

// The job that mpirun or srun started, or `single_process()` when no launcher started more than
// one rank. A build without MPI refuses to be one of several ranks.
std::unique_ptr<ProcessGroup> join_job();

// Collective. Opens this rank's device and attaches it: a GPU of its own, or its share of the
// cores.
std::shared_ptr<Device> open_device(DeviceOptions options, ProcessGroup& ranks);

}  // namespace ddpm
