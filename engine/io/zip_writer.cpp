#include "engine/io/zip_writer.h"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <memory>
#include <tuple>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

constexpr time_t member_time = 946728000;  // noon on 1 January 2000: equal images, equal files

// libzip reads and writes through callbacks. Ours use our own files, so that the archive is as
// durable as any other output and a failure names its file.
class ZipCallbacks {
 public:
  ZipCallbacks(AtomicFile& archive, const ScratchFile& contents, uint64_t bytes)
      : archive_(archive), contents_(contents), bytes_(bytes) {
    zip_error_init(&error_);
  }

  template <zip_int64_t (ZipCallbacks::*answer)(void*, zip_uint64_t, zip_source_cmd_t)>
  zip_source_t* source() {
    const auto callback = [](void* state, void* data, zip_uint64_t length,
                             zip_source_cmd_t command) -> zip_int64_t {
      auto& self = *static_cast<ZipCallbacks*>(state);
      if (command == ZIP_SOURCE_ERROR) return zip_error_to_data(&self.error_, data, length);
      try {
        return (self.*answer)(data, length, command);
      } catch (...) {  // it must not cross libzip's C frames
        self.failure_ = std::current_exception();
        zip_error_set(&self.error_, ZIP_ER_INTERNAL, 0);
        return -1;
      }
    };
    return zip_source_function_create(callback, this, &error_);
  }

  zip_int64_t member(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) {
      auto* status = static_cast<zip_stat_t*>(data);
      zip_stat_init(status);
      status->size = bytes_;
      status->mtime = member_time;
      status->valid = ZIP_STAT_SIZE | ZIP_STAT_MTIME;
      return sizeof(zip_stat_t);
    }
    if (command != ZIP_SOURCE_READ) return 0;
    length = std::min(length, bytes_ - read_at_);
    contents_.read(read_at_, {static_cast<std::byte*>(data), length});
    read_at_ += length;
    return length;
  }

  zip_int64_t archive(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:  // how libzip is told that the archive is new
        zip_error_set(&error_, ZIP_ER_READ, ENOENT);
        return -1;
      case ZIP_SOURCE_WRITE:
        archive_.write_at(write_at_, {static_cast<const std::byte*>(data), length});
        write_at_ += length;
        written_ = std::max(written_, write_at_);
        return length;
      case ZIP_SOURCE_SEEK_WRITE:
        write_at_ = zip_source_seek_compute_offset(write_at_, written_, data, length, &error_);
        return write_at_ < 0 ? -1 : 0;
      case ZIP_SOURCE_TELL_WRITE:
        return write_at_;
      default:
        return 0;
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  AtomicFile& archive_;
  const ScratchFile& contents_;
  uint64_t bytes_, read_at_ = 0;
  int64_t write_at_ = 0, written_ = 0;
  zip_error_t error_{};
  std::exception_ptr failure_;
};

}  // namespace

void write_zip(AtomicFile& archive, const std::string& member, const ScratchFile& contents,
               uint64_t bytes, const std::map<std::string, std::string>& others) {
  // libzip takes over a source only when the call that is given it succeeds.
  using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;
  ZipCallbacks callbacks(archive, contents, bytes);
  Source output(callbacks.source<&ZipCallbacks::archive>(), zip_source_free);
  Source input(callbacks.source<&ZipCallbacks::member>(), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip(
      zip_open_from_source(output.get(), ZIP_CREATE, nullptr), zip_discard);
  DDPM_REQUIRE(zip, "libzip cannot start an archive for {}", member);
  std::ignore = output.release();
  const auto add = [&](const std::string& name, Source source) {
    const zip_int64_t index = zip_file_add(zip.get(), name.c_str(), source.get(), 0);
    if (index >= 0) std::ignore = source.release();
    return index >= 0 && zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0) == 0 &&
           zip_file_set_mtime(zip.get(), index, member_time, 0) == 0;
  };
  bool is_sound = add(member, std::move(input));
  for (const auto& [name, text] : others) {
    is_sound =
        is_sound && add(name, Source(zip_source_buffer(zip.get(), text.data(), text.size(), 0),
                                     zip_source_free));
  }
  if (!is_sound || zip_close(zip.get()) != 0) {
    callbacks.rethrow_failure();
    fail("libzip cannot write {}: {}", member, zip_strerror(zip.get()));
  }
  std::ignore = zip.release();
}

}  // namespace ddpm
