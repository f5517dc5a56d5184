#include "kernels/cuda/nccl_communicator.h"

#include <nccl.h>

#include <bit>
#include <cstdlib>
#include <exception>

#include "kernels/cuda/library_versions.h"
#include "kernels/cuda/status.h"

namespace ddpm::cuda {
namespace {

void check_nccl(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  forget_last_error();
  fail("NCCL could not {}: {}. {}", action, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

void prepare_nccl() {
  // Sums inside an NVSwitch (NVLS) do not round the same way in every call.
  setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/0);
  int version = 0;
  check_nccl(ncclGetVersion(&version), "name its version");
  // The first that can capture and has ncclGetLastError.
  check_library_version("NCCL", reinterpret_cast<const void*>(ncclGetVersion), version, 21300);
}

class JoinedCommunicator final : public NcclCommunicator {
 public:
  JoinedCommunicator(Device& device, const NcclId& id, int rank, int size) : device_(device) {
    device.synchronize();  // selects the GPU: NCCL takes the thread's current one
    check_nccl(ncclCommInitRank(&communicator_, size, std::bit_cast<ncclUniqueId>(id), rank),
               "connect the ranks, each of which needs a GPU of its own");
  }
  ~JoinedCommunicator() override {
    // Closing in good order waits for the other ranks, which a failing rank must not do.
    if (std::uncaught_exceptions() > 0) {
      ncclCommAbort(communicator_);
    } else {
      ncclCommDestroy(communicator_);
    }
  }

  // One GPU adds up each value and the others copy it, so all get the same bits.
  void all_reduce(float* values, int64_t count) override {
    check_nccl(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, communicator_,
                             static_cast<cudaStream_t>(device_.stream())),
               "sum over the ranks");
  }

 private:
  Device& device_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

NcclId new_nccl_id() {
  prepare_nccl();
  ncclUniqueId id;
  check_nccl(ncclGetUniqueId(&id), "start");
  return std::bit_cast<NcclId>(id);
}

std::unique_ptr<NcclCommunicator> join_nccl(Device& device, const NcclId& id, int rank, int size) {
  prepare_nccl();
  auto communicator = std::make_unique<JoinedCommunicator>(device, id, rank, size);
  // NCCL picks an algorithm by size and connects it on first use. Let that happen before capture,
  // for every size up to that of a bucket of gradients.
  constexpr int64_t kLargest = 4 << 20;
  const Device::Memory values = device.allocate(kLargest * sizeof(float));
  device.zero(values.get(), kLargest * sizeof(float));
  for (int64_t count = 1; count <= kLargest; count *= 2) {
    float first = 1;
    device.upload(values.get(), &first, sizeof first);
    communicator->all_reduce(static_cast<float*>(values.get()), count);
    device.download(&first, values.get(), sizeof first);
    DDPM_REQUIRE(first == static_cast<float>(size), "NCCL summed {} ones to {}", size, first);
  }
  return communicator;
}

}  // namespace ddpm::cuda
