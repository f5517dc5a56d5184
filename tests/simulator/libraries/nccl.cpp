// A stand-in for NCCL's sum over ranks, through memory that one machine's processes share.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <random>
#include <thread>

#include "tests/simulator/libraries/products.h"

using namespace simulator;
namespace {

constexpr int kMostRanks = 8;
constexpr size_t kChunk = 1 << 16;

struct Exchange {
  std::atomic<uint64_t> arrivals;
  uint64_t claims[kMostRanks];  // what the ranks must agree on, or differ in
  float values[kMostRanks][kChunk];
};

struct Communicator {
  Exchange* exchange = nullptr;  // mapped until the process ends
  int rank = 0, size = 0;
  bool sums_in_switch = false;  // by NVLS
  uint64_t meetings = 0;

  void meet() {
    static const std::chrono::seconds patience(
        std::stoi(setting("DDPM_SIMULATED_PATIENCE", "300")));
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const uint64_t all = ++meetings * size;
    for (++exchange->arrivals; exchange->arrivals < all;) {
      require(std::chrono::steady_clock::now() < deadline, "deadlock: a rank never calls NCCL");
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  // The number of ranks that make the same claim.
  int64_t count_same(uint64_t claim) {
    exchange->claims[rank] = claim;
    meet();
    const int64_t same = std::count(exchange->claims, exchange->claims + size, claim);
    meet();
    return same;
  }

  void sum(Floats& values) {
    if (count_same(values.size()) != size) fault("the ranks give NCCL different counts");
    for (size_t first = 0; first < values.size(); first += kChunk) {
      const size_t count = std::min(kChunk, values.size() - first);
      std::copy_n(&values[first], count, exchange->values[rank]);
      meet();
      std::fill_n(&values[first], count, 0);
      for (int other = 0; other < size; ++other) {
        for (size_t i = 0; i < count; ++i) values[first + i] += exchange->values[other][i];
      }
      meet();
    }
    if (sums_in_switch) round_as_a_switch_does(values);
  }

  // All ranks get the same bits, but not the same in every call.
  void round_as_a_switch_does(Floats& values) {
    if (rank == 0) exchange->claims[0] = std::random_device()();
    meet();
    std::minstd_rand random(exchange->claims[0]);
    for (float& value : values) {
      const auto bits = std::bit_cast<uint32_t>(value);
      const bool is_rounded = (bits & 0xff) != 0;
      value = std::bit_cast<float>(bits ^ static_cast<uint32_t>(is_rounded && random() % 16 == 0));
    }
    meet();
  }
};

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "invalid usage"; }
const char* ncclGetLastError(ncclComm_t /*handle*/) { return "Duplicate GPU detected"; }
ncclResult_t ncclGetVersion(int* version) {
  *version = static_cast<int>(loaded_version("nccl", NCCL_VERSION_CODE));
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  fmt::format_to(id->internal, "/simulated-nccl-{}-{}", getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  forbid_during_capture("ncclCommInitRank");
  const int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
  require(size <= kMostRanks && ftruncate(file, sizeof(Exchange)) == 0, "NCCL cannot connect");
  auto& made = create<Communicator>(handle) = {nullptr, rank, size};
  made.sums_in_switch =
      size > 1 && card().capability >= 90 && setting("NCCL_NVLS_ENABLE", "2") != "0";
  made.exchange = static_cast<Exchange*>(
      mmap(nullptr, sizeof(Exchange), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  const bool shares_a_card = made.count_same(shared_card_count() > 0 ? current_card : rank) > 1;
  shm_unlink(id.internal);
  return shares_a_card ? ncclInvalidUsage : ncclSuccess;
}
ncclResult_t ncclCommDestroy(ncclComm_t ranks) {
  return destroy<Communicator, ncclResult_t>(ranks);
}
ncclResult_t ncclCommAbort(ncclComm_t handle) { return ncclCommDestroy(handle); }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t handle, cudaStream_t stream) {
  require(type == ncclFloat32 && operation == ncclSum, "NCCL: unknown type or operation");
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(stream, &capture);
  if (capture != cudaStreamCaptureStatusNone) {
    // Capture is collective: NCCL registers the buffers then, and waits for every rank to do so.
    Communicator& ranks = *object_of<Communicator>(handle);
    require(ranks.count_same(~count) == ranks.size, "the ranks do not capture the same NCCL calls");
  }
  const auto run = [=, ranks = object_of<Communicator>(handle)](GlobalMemory& memory, Counts&) {
    Floats values = Strided{address_of(from), kFloat, {int64_t(count)}, {1}}.read(memory);
    ranks->sum(values);
    Strided{address_of(to), kFloat, {int64_t(count)}, {1}}.write(memory, values);
  };
  enqueue(stream, {"ncclAllReduce", run});
  return ncclSuccess;
}
