// Reading whole files, and writing them so that a crash leaves the old or the new one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "kernels/core/error.h"

namespace ddpm {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

// The path as a message shows it.
std::string shown(const Path& path);

// The cause is that a file or folder is not there.
class MissingFile : public Error {
 public:
  using Error::Error;
};

// Throws "cannot ACTION PATH: CAUSE", with the cause that errno holds.
[[noreturn]] void fail_from_errno(const char* action, const Path& path);

// Owns a file descriptor. Move-only, and so is whatever holds one.
class Descriptor {
 public:
  // A closed standard stream's number is given back, or what is printed would land in the file.
  explicit Descriptor(int number = -1);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// A regular file, read at any offset from any thread. Folders and pipes are refused.
class InputFile {
 public:
  explicit InputFile(Path path);

  const Path& path() const { return path_; }
  uint64_t size() const { return size_; }
  int descriptor() const { return file_.number(); }
  // Fills all of `to`, or throws.
  void read(uint64_t offset, std::span<std::byte> to) const;
  // Up to `length` bytes: fewer where the file ends sooner.
  std::string text(uint64_t offset, size_t length) const;

 private:
  Path path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

// Refuses a file longer than `limit` bytes.
std::string read_text(const Path& path, size_t limit);

// Writes beside `path` under a temporary name. `commit` syncs the file, renames it and syncs the
// folder; without it the destructor removes the temporary file. What a killed writer leaves is
// taken over by the next writer of that path. Of two writers at once, the last to commit wins.
class AtomicFile {
 public:
  explicit AtomicFile(Path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(Bytes bytes);
  // Safe from several threads. It does not move the place where `write` goes on.
  void write_at(uint64_t offset, Bytes bytes);
  void commit();
  // Whole after a kill, but not after a power cut: for many small files, which syncs would slow.
  void commit_without_sync();

 private:
  Path path_, temporary_;
  Descriptor file_;
};

void write_atomically(const Path& path, std::string_view text);

// Removes what killed writers left in `folder`. Call it only while holding the folder's lock.
void remove_unfinished_files(const Path& folder);

// Disk space in `folder` that has no name, so that it is freed however the process ends.
class ScratchFile {
 public:
  explicit ScratchFile(Path folder);
  void write(Bytes bytes);
  void read(uint64_t offset, std::span<std::byte> to) const;

 private:
  Path folder_;
  Descriptor file_;
};

// A log that only grows. Opening it keeps its first `keep_bytes` and drops the rest.
class AppendFile {
 public:
  AppendFile(Path path, size_t keep_bytes);
  // Where it fails, none of `bytes` stay in the file. One that was removed is made again, whole.
  void write(std::string_view bytes);
  void sync();
  size_t size() const { return size_; }

 private:
  void open(size_t keep_bytes);
  void follow_path();

  Path path_;
  Descriptor file_;
  size_t size_ = 0;
};

// Exclusive while this object lives, and gone with the process however that ends. It makes no
// file. Throws at once if another process holds it.
class FolderLock {
 public:
  explicit FolderLock(const Path& folder);

 private:
  Descriptor folder_;
};

// Holds the lock file `path`, made if need be, until the descriptor or the process ends. It calls
// `on_wait` first if another process has it.
Descriptor wait_for_lock(const Path& path, const std::function<void()>& on_wait);

// The folder that holds `path`: "." for a bare name.
Path folder_of(const Path& path);
// Makes `folder` and its parents where they are missing.
void make_folder(const Path& folder);
// Makes the names in `folder` durable.
void sync_folder(const Path& folder);
// Refuses if the disk under `folder` has less than `bytes` free. `purpose` opens the message and
// `fix` ends it.
void require_free_space(const Path& folder, double bytes, const std::string& purpose,
                        const std::string& fix);

// $DDPM_CACHE_DIR, else $XDG_CACHE_HOME/ddpm, else ~/.cache/ddpm. It may not exist yet.
Path cache_folder();

}  // namespace ddpm
