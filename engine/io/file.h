// Reading whole files, and writing them so that a crash leaves the old or the new one.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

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

// A file that messages call `name`. One that was unpacked from an archive is opened elsewhere.
struct NamedFile {
  template <std::convertible_to<Path> Text>
  NamedFile(const Text& path) : name(path), place(name) {}
  NamedFile(Path shown_as, Path opened_at)
      : name(std::move(shown_as)), place(std::move(opened_at)) {}

  Path name, place;
};

// A regular file, read at any offset from any thread. Folders and pipes are refused.
class InputFile {
 public:
  explicit InputFile(const NamedFile& file);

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
std::string read_text(const NamedFile& path, size_t limit);

// Writes beside `path` under a temporary name. `commit` syncs the file, renames it and syncs the
// folder; without it the destructor removes the temporary file. What a killed writer leaves is
// taken over by the next writer of that path. Of two writers at once, the last to commit wins.
class AtomicFile {
 public:
  explicit AtomicFile(Path path, std::filesystem::perms mode = std::filesystem::perms(0666));
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  int descriptor() const { return file_.number(); }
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

// Disk space that has no name, so that it is freed however the process ends.
class ScratchFile {
 public:
  // Wherever `bytes` fit: in the cache, in the temporary folder or in memory. If a write fails, it
  // moves on to the next of those. `purpose` opens the message where none has room.
  ScratchFile(double bytes, const std::string& purpose);

  void write(Bytes bytes) { write_at(size_, bytes); }
  void write_at(uint64_t offset, Bytes bytes);
  void read(uint64_t offset, std::span<std::byte> to) const;
  // Where this process can open it, once all is written.
  Path place() const;

 private:
  void move_to_next_folder();

  std::vector<Path> spares_;  // the next is the last
  Path folder_;
  Descriptor file_;
  uint64_t size_ = 0;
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

// Exclusive while this object lives, and gone with the process however that ends. It is `flock`,
// or on a file system without that a file which names its holder.
struct FileLock {
  Descriptor file;
  std::shared_ptr<class HolderFile> holder = nullptr;
};

// It makes no file in the folder. Throws if another process holds it.
class FolderLock {
 public:
  explicit FolderLock(const Path& folder);

 private:
  FileLock lock_;
};

// Holds the lock file `path`, made if need be. It calls `on_wait` first if another process has it.
FileLock wait_for_lock(const Path& path, const std::function<void()>& on_wait);

// The folder that holds `path`: "." for a bare name.
Path folder_of(const Path& path);
// Makes `folder` and its parents where they are missing.
void make_folder(const Path& folder);
Descriptor open_folder(const Path& folder);
// Makes the names in `folder` durable.
void sync_folder(const Path& folder);
double free_space(const Path& folder);
// Refuses if the disk under `folder` has less than `bytes` free. `purpose` opens the message and
// `fix` ends it.
void require_free_space(const Path& folder, double bytes, const std::string& purpose,
                        const std::string& fix);

// `cache_root()`, refused if there is none.
Path cache_folder();

}  // namespace ddpm
