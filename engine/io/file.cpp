#include "engine/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <vector>

#include "engine/describe_bytes.h"
#include "engine/io/text.h"
#include "kernels/core/cache_root.h"
#include "kernels/core/check.h"
#include "kernels/cpu/host_limits.h"

namespace ddpm {
namespace {

constexpr std::string_view unfinished_ending = ".unfinished";

void write_fully(const Descriptor& file, Bytes bytes, const Path& path,
                 std::optional<uint64_t> offset = {}) {
  while (!bytes.empty()) {
    const ssize_t written = offset ? ::pwrite(file.number(), bytes.data(), bytes.size(), *offset)
                                   : ::write(file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_from_errno("write", path);
    bytes = bytes.subspan(written);
    if (offset) *offset += written;
  }
}

void read_fully(const Descriptor& file, uint64_t offset, std::span<std::byte> to,
                const Path& path) {
  while (!to.empty()) {
    const ssize_t got = ::pread(file.number(), to.data(), to.size(), offset);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) fail_from_errno("read", path);
    DDPM_REQUIRE(got > 0, "{} ends early, at byte {}: it is cut short or is being rewritten",
                 shown(path), offset);
    to = to.subspan(got);
    offset += got;
  }
}

enum class Claim { ours, rivals, unknown };

// A rival is a living writer that has `file`, or that renamed it between our open and our lock.
Claim claim_temporary(const Descriptor& file, const Path& name) {
  if (::flock(file.number(), LOCK_EX | LOCK_NB) != 0) {
    return errno == EWOULDBLOCK ? Claim::rivals : Claim::unknown;  // it has no locks
  }
  struct stat opened {};
  struct stat named {};
  if (::fstat(file.number(), &opened) != 0) fail_from_errno("inspect", name);
  return ::stat(name.c_str(), &named) == 0 && named.st_ino == opened.st_ino ? Claim::ours
                                                                            : Claim::rivals;
}

// All that tells of a killed writer where there are no locks.
bool has_lain_for_a_day(const Path& path) {
  std::error_code gone;
  const auto written = std::filesystem::last_write_time(path, gone);
  return !gone && decltype(written)::clock::now() - written > std::chrono::hours(24);
}

bool has_room(const Path& folder, double bytes) {
  return ::access(folder.c_str(), W_OK) == 0 && bytes <= free_space(folder);
}

}  // namespace

std::string shown(const Path& path) { return printable(path.native()); }

void fail_from_errno(const char* action, const Path& path) {
  const int cause = errno;
  const std::string message =
      fmt::format("cannot {} {}: {}", action, shown(path), std::generic_category().message(cause));
  if (cause == ENOENT) throw MissingFile(message);
  throw Error(message);
}

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0 || number > STDERR_FILENO) return;
  number_ = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(number);
}

Descriptor::~Descriptor() {
  if (is_open()) ::close(number_);
}

InputFile::InputFile(const NamedFile& file) : path_(file.name) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  file_ = Descriptor(::open(file.place.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file_.is_open() || ::fstat(file_.number(), &status) != 0) fail_from_errno("open", path_);
  DDPM_REQUIRE(S_ISREG(status.st_mode), "{} is a {}, where a file is needed", shown(path_),
               S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
  size_ = status.st_size;
}

void InputFile::read(uint64_t offset, std::span<std::byte> to) const {
  read_fully(file_, offset, to, path_);
}

std::string InputFile::text(uint64_t offset, size_t length) const {
  std::string result(std::min<uint64_t>(length, size_ - std::min(offset, size_)), '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

std::string read_text(const NamedFile& path, size_t limit) {
  const InputFile file(path);
  DDPM_REQUIRE(file.size() <= limit, "{} is too large: it has {} bytes, and the limit is {}",
               shown(path.name), file.size(), limit);
  return file.text(0, limit);
}

AtomicFile::AtomicFile(Path path, std::filesystem::perms mode) : path_(std::move(path)) {
  struct stat status {};
  if (::stat(path_.c_str(), &status) == 0) {
    DDPM_REQUIRE(S_ISREG(status.st_mode), "cannot write {}: it is a {}; name a file", shown(path_),
                 S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
  } else if (errno != ENOENT) {
    fail_from_errno("write", path_);
  }
  const std::string stem = path_.filename().string().substr(0, 200);  // names end at 255 bytes
  for (int slot = 0;; ++slot) {
    temporary_ = folder_of(path_) / fmt::format(".{}.{}{}", stem, slot, unfinished_ending);
    constexpr int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    int number = ::open(temporary_.c_str(), flags | O_EXCL, static_cast<mode_t>(mode));
    const bool was_there = number < 0 && errno == EEXIST;
    if (was_there) number = ::open(temporary_.c_str(), flags, static_cast<mode_t>(mode));
    file_ = Descriptor(number);
    if (!file_.is_open()) {
      if (errno != ENOENT) fail_from_errno("write", path_);
      throw MissingFile(fmt::format("cannot write {}: there is no folder {}; make it first",
                                    shown(path_), shown(folder_of(path_))));
    }
    const Claim claim = claim_temporary(file_, temporary_);
    if (claim == Claim::ours) break;
    if (claim == Claim::unknown && (!was_there || has_lain_for_a_day(temporary_))) break;
  }
  if (::ftruncate(file_.number(), 0) != 0) fail_from_errno("write", path_);
}

AtomicFile::~AtomicFile() {
  if (file_.is_open()) ::unlink(temporary_.c_str());
}

void AtomicFile::write(Bytes bytes) { write_fully(file_, bytes, path_); }

void AtomicFile::write_at(uint64_t offset, Bytes bytes) {
  write_fully(file_, bytes, path_, offset);
}

void AtomicFile::commit() {
  if (::fsync(file_.number()) != 0) fail_from_errno("sync", path_);
  commit_without_sync();
  sync_folder(folder_of(path_));
}

void AtomicFile::commit_without_sync() {
  // Closing comes last, because it ends the lock that keeps rivals off the temporary name.
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_from_errno("rename to", path_);
  if (::close(file_.release()) != 0) fail_from_errno("close", path_);
}

void write_atomically(const Path& path, std::string_view text) {
  AtomicFile file(path);
  file.write(bytes_of(text));
  file.commit();
}

void remove_unfinished_files(const Path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with('.') || !name.ends_with(unfinished_ending)) continue;
    // A sampler may be writing its output into the trainer's folder.
    const Descriptor file(::open(entry->path().c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    const Claim claim = file.is_open() ? claim_temporary(file, entry->path()) : Claim::ours;
    if (claim == Claim::rivals) continue;
    if (claim == Claim::unknown && !has_lain_for_a_day(entry->path())) continue;
    if (::unlink(entry->path().c_str()) != 0 && errno != ENOENT) {
      fail_from_errno("remove", entry->path());
    }
  }
  DDPM_REQUIRE(!error || error == std::errc::no_such_file_or_directory, "cannot list {}: {}",
               shown(folder), error.message());
}

ScratchFile::ScratchFile(double bytes, const std::string& purpose) {
  std::vector<Path> folders;
  try {
    make_folder(cache_folder());
    folders.push_back(cache_folder());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the others serve as well
  }
  std::error_code none;
  folders.push_back(std::filesystem::temp_directory_path(none));
  if (bytes < static_cast<double>(cpu::available_memory()) / 2) folders.emplace_back("/dev/shm");
  std::copy_if(folders.rbegin(), folders.rend(), std::back_inserter(spares_),
               [&](const Path& folder) { return has_room(folder, bytes); });
  DDPM_REQUIRE(!spares_.empty(),
               "{} needs {}, and there is no such room in the cache, in the temporary folder or in "
               "memory; set DDPM_CACHE_DIR to a folder on a larger disk",
               purpose, describe_bytes(bytes));
  move_to_next_folder();
}

void ScratchFile::move_to_next_folder() {
  const Path folder = std::move(spares_.back());
  spares_.pop_back();
  try {
    std::string name = (folder / ".scratch.XXXXXX").string();
    Descriptor next(::mkostemp(name.data(), O_CLOEXEC));
    if (!next.is_open() || ::unlink(name.c_str()) != 0) fail_from_errno("write in", folder);
    std::vector<std::byte> piece;
    for (uint64_t at = 0; at < size_; at += piece.size()) {
      piece.resize(std::min<uint64_t>(size_ - at, 1 << 20));
      read(at, piece);
      write_fully(next, piece, folder);
    }
    file_ = std::move(next);
    folder_ = folder;
  } catch (const Error&) {
    if (spares_.empty()) throw;
    move_to_next_folder();
  }
}

void ScratchFile::write_at(uint64_t offset, Bytes bytes) {
  try {
    write_fully(file_, bytes, folder_, offset);
    size_ = std::max(size_, offset + bytes.size());
  } catch (const Error&) {
    if (spares_.empty()) throw;
    move_to_next_folder();
    write_at(offset, bytes);
  }
}

Path ScratchFile::place() const { return fmt::format("/proc/self/fd/{}", file_.number()); }

void ScratchFile::read(uint64_t offset, std::span<std::byte> to) const {
  read_fully(file_, offset, to, folder_);
}

AppendFile::AppendFile(Path path, size_t keep_bytes) : path_(std::move(path)) { open(keep_bytes); }

void AppendFile::open(size_t keep_bytes) {
  Descriptor opened(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  struct stat status {};
  if (!opened.is_open() || ::fstat(opened.number(), &status) != 0) fail_from_errno("write", path_);
  const size_t kept = std::min<size_t>(keep_bytes, status.st_size);
  if (::ftruncate(opened.number(), kept) != 0) fail_from_errno("shorten", path_);
  file_ = std::move(opened);
  size_ = kept;
}

void AppendFile::follow_path() {
  struct stat opened {};
  struct stat named {};
  if (::fstat(file_.number(), &opened) != 0) fail_from_errno("inspect", path_);
  size_ = opened.st_size;  // someone may have emptied it
  if (::stat(path_.c_str(), &named) == 0) {
    if (named.st_ino != opened.st_ino) open(SIZE_MAX);  // as an editor saves
    return;
  }
  make_folder(folder_of(path_));
  AtomicFile copy(path_);
  std::vector<std::byte> piece;
  for (size_t at = 0; at < size_; at += piece.size()) {
    piece.resize(std::min<size_t>(size_ - at, 1 << 20));
    read_fully(file_, at, piece, path_);
    copy.write(piece);
  }
  copy.commit();
  open(SIZE_MAX);
}

void AppendFile::write(std::string_view bytes) {
  follow_path();
  try {
    write_fully(file_, bytes_of(bytes), path_);
  } catch (const Error&) {
    if (::ftruncate(file_.number(), size_) != 0) fail_from_errno("write", path_);
    throw;
  }
  size_ += bytes.size();
}

void AppendFile::sync() {
  if (::fsync(file_.number()) != 0) fail_from_errno("sync", path_);
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

void make_folder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  DDPM_REQUIRE(!error, "cannot make the folder {}: {}", shown(folder), error.message());
}

Descriptor open_folder(const Path& folder) {
  Descriptor file(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!file.is_open()) fail_from_errno("open the folder", folder);
  return file;
}

void sync_folder(const Path& folder) {
  // EINVAL is how a file system says that it has no such thing as syncing a folder.
  const Descriptor opened = open_folder(folder);
  if (::fsync(opened.number()) != 0 && errno != EINVAL) fail_from_errno("sync", folder);
}

double free_space(const Path& folder) {
  struct statvfs disk {};
  if (::statvfs(folder.c_str(), &disk) != 0) fail_from_errno("inspect", folder);
  if (disk.f_blocks == 0) return INFINITY;  // some mounted stores report no size at all
  return static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize);
}

void require_free_space(const Path& folder, double bytes, const std::string& purpose,
                        const std::string& fix) {
  const double available = free_space(folder);
  DDPM_REQUIRE(bytes <= available, "{} needs {} of disk space, but {} has {} free; {}", purpose,
               describe_bytes(bytes), shown(folder), describe_bytes(available), fix);
}

Path cache_folder() {
  Path root = cache_root();
  DDPM_REQUIRE(!root.empty(), "HOME is not set; set DDPM_CACHE_DIR to a folder for the cache");
  return root;
}

}  // namespace ddpm
