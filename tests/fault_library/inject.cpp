// Preloaded into a program, it fails the DDPM_FAULT_AT-th call of the kind that DDPM_FAULT names.
// Unlike strace, it counts over all threads.
//
//   kill    a call that changes the disk, by SIGKILL
//   full    such a call, as a full disk
//   memory  an allocation of DDPM_FAULT_BYTES or more, once a run has opened its log
//   thread  the start of a thread, from then on, and that of every later one
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

namespace {

std::atomic<bool> has_opened_log = false;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "0";
}

bool is_fault_due(std::string_view kind) {
  static std::atomic<int> calls = 0;
  if (variable("DDPM_FAULT") != kind) return false;
  const int call = ++calls, at = std::atoi(variable("DDPM_FAULT_AT").data());
  if (kind == "thread" ? call < at : call != at) return false;
  std::fputs("injected\n", stderr);
  return true;
}

bool is_data_file(int descriptor) {
  struct stat status {};
  return descriptor > STDERR_FILENO && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

template <class Result, class... Arguments>
Result pass_on(const char* name, bool changes_disk, Arguments... arguments) {
  if (changes_disk && is_fault_due("kill")) std::raise(SIGKILL);
  if (changes_disk && is_fault_due("full")) {
    errno = ENOSPC;
    return -1;
  }
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTNEXTLINE(misc-new-delete-overloads): the library's own delete frees it
void* operator new(size_t bytes) {
  const bool counts =
      has_opened_log && bytes >= std::strtoul(variable("DDPM_FAULT_BYTES").data(), nullptr, 10);
  if (counts && is_fault_due("memory")) {
    // What a handler frees is enough for OpenMP's loops and small things, and for nothing else.
    const std::new_handler handler = std::get_new_handler();
    if (handler != nullptr) handler();
    const auto depth = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_level"));
    if (handler == nullptr || (depth() == 0 && bytes >= 16 << 10)) throw std::bad_alloc();
  }
  static const auto next = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  return next(bytes);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" {
int open(const char* path, int flags, ...) {
  const bool makes = (flags & O_CREAT) != 0;
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = makes || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (makes && std::string_view(path).ends_with("metrics.jsonl")) has_opened_log = true;
  return pass_on<int>("open", makes, path, flags, mode);
}
int mkdir(const char* path, mode_t mode) noexcept {
  return pass_on<int>("mkdir", true, path, mode);
}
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
int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) noexcept {
  if (has_opened_log && is_fault_due("thread")) return EAGAIN;
  return pass_on<int>("pthread_create", false, thread, attributes, run, argument);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
