#include "kernels/cluster/process_group.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>

#include "kernels/cluster/launcher.h"
#include "kernels/cuda/nccl_communicator.h"
#include "tests/support/faults.h"
#include "tests/support/launcher.h"
#include "tests/support/operands.h"

namespace ddpm::test {
namespace {

TEST(SingleProcess, CollectivesChangeNothing) {
  const auto group = join_job();
  ASSERT_EQ(group->size(), 1);
  group->attach(*open_device({.name = "cpu"}));
  float value = 2;
  group->all_reduce(&value, 1);
  EXPECT_EQ(value, 2);
  EXPECT_EQ(group->maximum(-5), -5);
  const std::vector<std::byte> bytes{std::byte{1}, std::byte{2}};
  EXPECT_EQ(group->gather(bytes), bytes);
}

TEST(Launcher, EachKindIsRecognised) {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const ScopedVariable ranks(variable, "4");
    EXPECT_EQ(detect_launch().ranks, 4) << variable;
  }
  const ScopedVariable rank("PMIX_RANK", "0");
  EXPECT_EQ(detect_launch().ranks, std::nullopt);
}

TEST(Launcher, BatchScriptIsOneProcess) {
  const ScopedVariable tasks("SLURM_NTASKS", "8");
  const ScopedVariable rank("SLURM_PROCID", "0");
  EXPECT_EQ(detect_launch().ranks, 1);
}

TEST(Launcher, MpirunInsideSlurmCountsItsOwnRanks) {
  const ScopedVariable daemons("SLURM_STEP_NUM_TASKS", "2");
  const ScopedVariable ranks("OMPI_COMM_WORLD_SIZE", "16");
  EXPECT_EQ(detect_launch().ranks, 16);
}

TEST(Launcher, UnreadableCountIsRefused) {
  const ScopedVariable ranks("PMI_SIZE", "two");
  EXPECT_THAT(detect_launch, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("PMI_SIZE")));
}

#ifndef DDPM_WITH_MPI
TEST(Launcher, BuildWithoutMpiRefusesToBeOneOfSeveralRanks) {
  const ScopedVariable ranks("OMPI_COMM_WORLD_SIZE", "2");
  EXPECT_THAT(join_job, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("no MPI")));
}
#endif

#ifdef DDPM_MPIEXEC
// Each of these tests starts itself again under mpiexec, and that copy goes on past the `if`.
bool is_rank() { return std::getenv("DDPM_TEST_RANK") != nullptr; }

int run_this_test_as(int ranks) {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  const std::string command =
      fmt::format("DDPM_TEST_RANK=1 {} '{}' --gtest_brief=1 --gtest_filter={}.{} < /dev/null",
                  mpi_launcher(ranks), std::filesystem::read_symlink("/proc/self/exe").string(),
                  test.test_suite_name(), test.name());
  const int status = std::system(command.c_str());
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST(MpiJob, CollectivesAgreeOnEveryRank) {
  if (!is_rank()) {
    EXPECT_EQ(run_this_test_as(2), 0);
    EXPECT_EQ(run_this_test_as(3), 0);
    return;
  }
  const auto group = join_job();
  const auto device = open_device({.name = "cpu"});
  group->attach(*device);
  const int ranks = group->size();
  ASSERT_GT(ranks, 1);
  EXPECT_EQ(group->local_rank(), group->rank());
  EXPECT_EQ(group->local_size(), ranks);
  EXPECT_EQ(group->maximum((int64_t{1} << 40) + group->rank()), (int64_t{1} << 40) + ranks - 1);

  constexpr int kCount = 100'003;
  std::vector<float> mine(kCount);
  std::vector<double> expected(kCount);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int i = 0; i < kCount; ++i) {
      const auto value = static_cast<float>(std::sin(i * (rank + 1.5)));
      expected[i] += value;
      if (rank == group->rank()) mine[i] = value;
    }
  }
  group->all_reduce(mine.data(), kCount);
  EXPECT_TRUE(matches({mine.begin(), mine.end()}, expected, 0, 1e-6));
  const auto my_bits = std::as_bytes(std::span(mine));
  const std::vector<std::byte> all_bits = group->gather(my_bits);
  ASSERT_EQ(all_bits.size(), group->rank() == 0 ? ranks * my_bits.size() : 0);
  for (size_t at = 0; at < all_bits.size(); at += my_bits.size()) {
    EXPECT_TRUE(std::equal(my_bits.begin(), my_bits.end(), all_bits.begin() + at));
  }

  // Rank 0 sends nothing, and the others more than MPI is given in one piece.
  const auto length_of = [](int rank) { return rank == 0 ? 0 : (1 << 24) + rank; };
  const std::vector<std::byte> gathered =
      group->gather(std::vector(length_of(group->rank()), static_cast<std::byte>(group->rank())));
  std::vector<std::byte> in_order;
  for (int rank = 0; group->rank() == 0 && rank < ranks; ++rank) {
    in_order.insert(in_order.end(), length_of(rank), static_cast<std::byte>(rank));
  }
  EXPECT_TRUE(gathered == in_order);
}

TEST(MpiJob, AbortEndsTheRanksThatWait) {
  if (!is_rank()) {
    EXPECT_EQ(run_this_test_as(2), 42);
    return;
  }
  const auto group = join_job();
  if (group->rank() == 1) group->abort(42);
  group->maximum(0);
}

TEST(MpiJob, RankThatThrowsDoesNotWaitForTheOthers) {
  if (!is_rank()) {
    EXPECT_EQ(run_this_test_as(2), 43);
    return;
  }
  try {
    const auto group = join_job();
    if (group->rank() == 1) throw Error("only this rank fails");
    group->maximum(0);
  } catch (const Error&) {
    std::_Exit(43);
  }
}

TEST(MpiJob, DisagreementWithTheLauncherIsRefused) {
  if (!is_rank()) {
    EXPECT_EQ(run_this_test_as(1), 0);
    return;
  }
  const ScopedVariable hidden("OMPI_COMM_WORLD_SIZE", std::nullopt);
  const ScopedVariable other_launcher("SLURM_STEP_NUM_TASKS", "4");
  if (detect_launch().ranks != 4) GTEST_SKIP() << "this launcher's own count cannot be hidden";
  EXPECT_THAT(join_job, ::testing::ThrowsMessage<Error>(::testing::HasSubstr("MPI sees 1")));
}
#endif

// NCCL refuses two ranks on one GPU, so one card can only test a communicator of one.
TEST(Nccl, OneRankSumsInsideACapturedGraph) {
#ifdef DDPM_WITH_NCCL
  const auto device = open_device();
  if (!device->is_cuda()) GTEST_SKIP() << "no GPU";
  const auto communicator = cuda::join_nccl(*device, cuda::new_nccl_id(), 0, 1);
  const DeviceArray source(*device, DType::f32, {1, 2, 3});
  const auto values = DeviceArray::poisoned(*device, DType::f32, 3);
  const auto replay = device->capture([&] {
    device->copy(values.data(), source.data(), 3 * sizeof(float));
    const auto ready = device->mark(false);
    device->use_stream(StreamId::all_reduce);
    device->wait_for(*ready);
    communicator->all_reduce(static_cast<float*>(values.data()), 3);
    const auto summed = device->mark(false);
    device->use_stream(StreamId::main);
    device->wait_for(*summed);
  });
  for (int step = 0; step < 2; ++step) {
    replay();
    EXPECT_EQ(values.values(), source.values());
  }
#else
  GTEST_SKIP() << "a build without NCCL";
#endif
}

}  // namespace
}  // namespace ddpm::test
