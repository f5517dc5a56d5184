#include "kernels/cluster/mpi_group.h"

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <numeric>

#include "kernels/core/check.h"
#include "kernels/core/option_name.h"
#include "kernels/cuda/nccl_communicator.h"

namespace ddpm {
namespace {

// MPI counts with an int, so longer arrays go in pieces of this many elements.
constexpr int64_t kMpiPiece = 1 << 24;

void check_mpi(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  fail("MPI could not {}: {}", action, text);
}

class MpiGroup final : public ProcessGroup {
 public:
  explicit MpiGroup(const JobLaunch& launch) {
    int started = 0;
    check_mpi(MPI_Initialized(&started), "report its state");
    DDPM_REQUIRE(!started, "MPI has been started already: a process can join its job only once");
    int level = 0;  // "funneled": there are other threads, but only this one calls MPI
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level), "start");
    check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "hand over its errors");
    DDPM_REQUIRE(level >= MPI_THREAD_FUNNELED, "this MPI library does not allow threads");

    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "find this rank");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size_), "count the ranks");
    // Under another MPI's launcher every process believes that it is alone.
    if (launch.ranks && *launch.ranks != size_) {
      MPI_Finalize();
      fail(
          "the launcher started {} ranks ({}), but MPI sees {}. Use the mpirun of the MPI that "
          "this program was built with, or srun --mpi=pmix",
          *launch.ranks, launch.variable, size_);
    }

    MPI_Comm machine = MPI_COMM_NULL;
    check_mpi(
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine),
        "group the ranks by machine");
    check_mpi(MPI_Comm_rank(machine, &local_rank_), "find this rank on its machine");
    check_mpi(MPI_Comm_size(machine, &local_size_), "count the ranks of this machine");
    check_mpi(MPI_Comm_free(&machine), "free a communicator");
  }

  ~MpiGroup() override {
    // Leaving in good order waits for the other ranks, who may be waiting for this one in a sum.
    // A rank that leaves without doing so makes the launcher end the job.
    if (std::uncaught_exceptions() > 0) return;
    nccl_.reset();
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }
  int local_size() const override { return local_size_; }

  void attach(Device& device) override {
    DDPM_REQUIRE(!attached_, "this process group has a device already");
    const bool any_gpu = maximum(device.is_cuda() ? 1 : 0) == 1;
    const bool any_cpu = maximum(device.is_cuda() ? 0 : 1) == 1;
    DDPM_REQUIRE(!(any_gpu && any_cpu),
                 "some ranks have a GPU and some do not. Give every rank one, or use {}",
                 option_name("device", "cpu"));
    if (any_gpu && size_ > 1) connect_gpus(device);
    attached_ = true;
  }

  void all_reduce(float* values, int64_t count) override {
    DDPM_REQUIRE(attached_, "attach a device to the process group before summing");
    if (size_ == 1) return;
    if (nccl_) return nccl_->all_reduce(values, count);
    // MPI_Allreduce may round differently on each rank. One rank adding and all copying cannot.
    for (int64_t begin = 0; begin < count; begin += kMpiPiece) {
      float* piece = values + begin;
      const int length = static_cast<int>(lesser(kMpiPiece, count - begin));
      check_mpi(MPI_Reduce(rank_ == 0 ? MPI_IN_PLACE : piece, rank_ == 0 ? piece : nullptr, length,
                           MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD),
                "sum over the ranks");
      check_mpi(MPI_Bcast(piece, length, MPI_FLOAT, 0, MPI_COMM_WORLD), "share a sum");
    }
  }

  int64_t maximum(int64_t value) override {
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD),
              "find a maximum over the ranks");
    return value;
  }

  std::vector<std::byte> gather(std::span<const std::byte> bytes) override {
    const int64_t length = std::ssize(bytes);
    std::vector<int64_t> lengths(size_);
    check_mpi(
        MPI_Gather(&length, 1, MPI_INT64_T, lengths.data(), 1, MPI_INT64_T, 0, MPI_COMM_WORLD),
        "gather lengths");
    if (rank_ != 0) {
      for (int64_t begin = 0; begin < length; begin += kMpiPiece) {
        check_mpi(MPI_Send(bytes.data() + begin, lesser(kMpiPiece, length - begin), MPI_BYTE, 0, 0,
                           MPI_COMM_WORLD),
                  "send to rank 0");
      }
      return {};
    }
    std::vector<std::byte> all(bytes.begin(), bytes.end());
    all.resize(std::accumulate(lengths.begin(), lengths.end(), int64_t{0}));
    std::byte* next = all.data() + length;
    for (int sender = 1; sender < size_; next += lengths[sender++]) {
      for (int64_t begin = 0; begin < lengths[sender]; begin += kMpiPiece) {
        check_mpi(MPI_Recv(next + begin, lesser(kMpiPiece, lengths[sender] - begin), MPI_BYTE,
                           sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                  "receive from a rank");
      }
    }
    return all;
  }

  std::string broadcast(std::string text) override {
    text.resize(maximum(rank_ == 0 ? std::ssize(text) : 0));
    check_mpi(MPI_Bcast(text.data(), static_cast<int>(text.size()), MPI_BYTE, 0, MPI_COMM_WORLD),
              "broadcast");
    return text;
  }

  [[noreturn]] void abort(int status) override {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);  // the standard lets MPI_Abort return
  }

 private:
  void connect_gpus([[maybe_unused]] Device& device) {
#ifdef DDPM_WITH_NCCL
    cuda::NcclId id = rank_ == 0 ? cuda::new_nccl_id() : cuda::NcclId{};
    check_mpi(MPI_Bcast(id.data(), id.size(), MPI_BYTE, 0, MPI_COMM_WORLD), "share NCCL's id");
    nccl_ = cuda::join_nccl(device, id, rank_, size_);
#else
    fail(
        "{} ranks on GPUs need NCCL, which this build lacks. Start one process, or install NCCL "
        "and configure with -DDDPM_NCCL=ON",
        size_);
#endif
  }

  int rank_ = 0, size_ = 1, local_rank_ = 0, local_size_ = 1;
  bool attached_ = false;
  std::unique_ptr<cuda::NcclCommunicator> nccl_;
};

}  // namespace

std::unique_ptr<ProcessGroup> join_mpi_job(const JobLaunch& launch) {
  return std::make_unique<MpiGroup>(launch);
}

}  // namespace ddpm
