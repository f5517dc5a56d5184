// OpenBLAS maps a buffer for each core while it is being loaded, and tries for ever if a limit on
// memory forbids that. So the limit is tried first, before any library starts.
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "kernels/cpu/blas.h"
#include "kernels/cpu/tasks.h"

namespace {

int buffers_at_start(char** environment) {
  cpu_set_t cores;
  int buffers = ddpm::cpu::kMostWorkers;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0)
    buffers = std::min(buffers, CPU_COUNT(&cores));
  // getenv does not work yet.
  constexpr std::string_view kName = "OMP_NUM_THREADS=";
  for (; *environment != nullptr; ++environment) {
    if (!std::string_view(*environment).starts_with(kName)) continue;
    if (const int asked = std::atoi(*environment + kName.size()); asked > 0) {
      buffers = std::min(asked, ddpm::cpu::kMostWorkers);
    }
  }
  return buffers;
}

void require_memory_for_blas(int /*argc*/, char** /*argv*/, char** environment) {
  rlimit data{}, addresses{};
  getrlimit(RLIMIT_DATA, &data);
  getrlimit(RLIMIT_AS, &addresses);
  if (data.rlim_cur == RLIM_INFINITY && addresses.rlim_cur == RLIM_INFINITY) return;
  constexpr size_t kForOtherLibraries = size_t{192} << 20;
  const int buffers = buffers_at_start(environment);
  const size_t bytes = buffers * ddpm::cpu::kBlasBufferBytes + kForOtherLibraries;
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial != MAP_FAILED) {
    munmap(trial, bytes);
    return;
  }
  dprintf(STDERR_FILENO,
          "ddpm: starting needs %zu MiB of memory beyond the program's code, and this process's "
          "limit (ulimit -d or -v) leaves less: raise it%s\n",
          bytes >> 20,
          buffers > 1
              ? ", or set OMP_NUM_THREADS=1, so that OpenBLAS allocates 128 MiB once and not "
                "for each core"
              : "");
  _exit(1);
}

[[gnu::section(".preinit_array"), gnu::used]] constexpr auto kBeforeLibraries =
    &require_memory_for_blas;

}  // namespace
