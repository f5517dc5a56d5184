#include "kernels/cpu/host_limits.h"

#include "kernels/cpu/contention.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

class HostLimits : public ::testing::Test {
 protected:
  HostLimits() {
    write_file(root / "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   1000 kB\n");
  }

  TempFolder root;
  int all_cores = cpu::usable_cores(root.path());
};

TEST_F(HostLimits, UnlimitedGroupsLeaveTheMachinesValues) {
  write_file(root / "proc/self/cgroup", "3:cpu,cpuacct:/\n0::/job\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_file(root / "sys/fs/cgroup/job/cpu.max", "max 100000\n");
  write_file(root / "sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(cpu::usable_cores(root.path()), all_cores);
  EXPECT_EQ(cpu::available_memory(root.path()), 1024000U);
}

TEST_F(HostLimits, Version2LimitsOfAParentGroupBind) {
  write_file(root / "proc/self/cgroup", "0::/job/step\n");
  write_file(root / "sys/fs/cgroup/job/cpu.max", "50000 100000\n");
  write_file(root / "sys/fs/cgroup/job/memory.max", "5000\n");
  write_file(root / "sys/fs/cgroup/job/memory.current", "3000\n");
  write_file(root / "sys/fs/cgroup/job/memory.stat",
             "anon 2300\ninactive_file 500\nactive_file 200\n");
  write_file(root / "sys/fs/cgroup/job/step/memory.max", "90000\n");
  EXPECT_EQ(cpu::usable_cores(root.path()), 1);
  EXPECT_EQ(cpu::available_memory(root.path()), 2700U);
}

// A container sees its own group as the root, under a path that only the host has.
TEST_F(HostLimits, Version1LimitsOfAContainerBind) {
  write_file(root / "proc/self/cgroup", "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
  write_file(root / "sys/fs/cgroup/memory/memory.usage_in_bytes", "4500\n");
  write_file(root / "sys/fs/cgroup/memory/memory.stat",
             "inactive_file 1\ntotal_inactive_file 600\n");
  EXPECT_EQ(cpu::usable_cores(root.path()), 1);
  EXPECT_EQ(cpu::available_memory(root.path()), 100U);
}

TEST(Contention, ATeamGivesUpAsManyThreadsAsWaitForACore) {
  EXPECT_EQ(cpu::threads_with_a_core(2, 0.1), 2);
  EXPECT_EQ(cpu::threads_with_a_core(2, 0.67), 1);
  EXPECT_EQ(cpu::threads_with_a_core(16, 8), 8);
  EXPECT_EQ(cpu::threads_with_a_core(4, 3.9), 1);
}

}  // namespace
}  // namespace ddpm::test
