// Preloaded into a program, it fails the DDPM_FAULT_AT-th call that changes a file: by SIGKILL if
// DDPM_FAULT is "kill", and otherwise as a full disk. Unlike strace, it counts over all threads.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool is_fault_due() {
  static std::atomic<int> calls = 0;
  const char *at = std::getenv("DDPM_FAULT_AT"), *kind = std::getenv("DDPM_FAULT");
  if (at == nullptr || kind == nullptr || ++calls != std::atoi(at)) return false;
  std::fputs("injected\n", stderr);
  if (std::strcmp(kind, "kill") == 0) std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

bool is_data_file(int descriptor) {
  struct stat status {};
  return descriptor > STDERR_FILENO && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

template <class Result, class... Arguments>
Result pass_on(const char* name, bool counts, Arguments... arguments) {
  if (counts && is_fault_due()) return -1;
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" {
ssize_t write(int file, const void* bytes, size_t count) {
  return pass_on<ssize_t>("write", is_data_file(file), file, bytes, count);
}
ssize_t pwrite(int file, const void* bytes, size_t count, off_t at) {
  return pass_on<ssize_t>("pwrite", is_data_file(file), file, bytes, count, at);
}
int fsync(int file) { return pass_on<int>("fsync", true, file); }
int rename(const char* from, const char* to) noexcept {
  return pass_on<int>("rename", true, from, to);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
