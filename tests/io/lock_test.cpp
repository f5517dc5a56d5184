// File systems without flock, as some clusters have.
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <atomic>
#include <thread>

#include "engine/io/file.h"
#include "tests/support/faults.h"
#include "tests/support/files.h"

namespace ddpm::test {
namespace {

using testing::ElementsAre;

// In a thread of its own, since that thread and all that it starts can never have flock again.
void without_flock(const std::function<void()>& work) {
  std::thread([&] {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_flock, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter = {std::size(steps), steps};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    EXPECT_NO_THROW(work());
  }).join();
}

TEST(WithoutFlock, AFolderStillHasOneHolderAndAKilledOneIsReplaced) {
  const TempFolder folder;
  make_folder(folder / "run");
  without_flock([&] {
    run_until_killed([&] {
      const FolderLock lock(folder / "run");
      std::raise(SIGKILL);
    });
    EXPECT_THAT(names_under(folder.path()), ElementsAre(".run.holder", "run"));
    const FolderLock lock(folder / "run");
    EXPECT_REFUSED(const FolderLock second(folder / "run"), "in use by another process");
    EXPECT_TRUE(names_under(folder / "run").empty());
  });
  EXPECT_THAT(names_under(folder.path()), ElementsAre("run"));
}

TEST(WithoutFlock, AHolderOnAnotherMachineIsWaitedFor) {
  const TempFolder folder;
  write_file(folder / "x.lock.holder", "elsewhere 1 1 0\n");
  without_flock([&] {
    std::atomic<bool> has_waited = false;
    std::thread holder([&] {
      for (int beat = 1; !has_waited; ++beat) {
        std::fstream(folder / "x.lock.holder") << "elsewhere 1 1 " << beat;
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
      std::filesystem::remove(folder / "x.lock.holder");
    });
    const FileLock lock = wait_for_lock(folder / "x.lock", [&] { has_waited = true; });
    EXPECT_TRUE(has_waited.exchange(true));
    holder.join();
  });
  EXPECT_TRUE(names_under(folder.path()).empty());
}

TEST(WithoutFlock, TwoWritersOfOnePathDoNotMix) {
  const TempFolder folder;
  without_flock([&] {
    AtomicFile first(folder / "a"), second(folder / "a");
    first.write(bytes_of("the first"));
    second.write(bytes_of("second"));
    remove_unfinished_files(folder.path());
    first.commit();
    EXPECT_EQ(read_file(folder / "a"), "the first");
    second.commit();
  });
  EXPECT_EQ(read_file(folder / "a"), "second");
}

}  // namespace
}  // namespace ddpm::test
