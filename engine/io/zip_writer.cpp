#include "engine/io/zip_writer.h"

#include <archive.h>
#include <archive_entry.h>

#include <cerrno>

namespace ddpm {

ZipWriter::ZipWriter(const Path& path)
    : path_(path), file_(path), zip_(archive_write_new(), archive_write_free) {
  if (!zip_) throw std::bad_alloc();
  check(archive_write_set_format_zip(zip_.get()));
  check(archive_write_zip_set_compression_store(zip_.get()));
  check(archive_write_set_bytes_per_block(zip_.get(), 1 << 20));
  check(archive_write_open_fd(zip_.get(), file_.descriptor()));
}

void ZipWriter::add_member(const std::string& name, int64_t bytes) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  if (!entry) throw std::bad_alloc();
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), bytes);
  check(archive_write_header(zip_.get(), entry.get()));
}

void ZipWriter::write(Bytes bytes) {
  check(archive_write_data(zip_.get(), bytes.data(), bytes.size()));
}

void ZipWriter::commit() {
  check(archive_write_close(zip_.get()));
  file_.commit();
}

void ZipWriter::check(int64_t status) const {
  if (status >= 0) return;
  errno = archive_errno(zip_.get());
  fail_from_errno("write", path_);
}

}  // namespace ddpm
