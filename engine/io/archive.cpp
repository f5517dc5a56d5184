#include "engine/io/archive.h"

#ifdef DDPM_WITH_ARCHIVE
#include <archive.h>
#include <archive_entry.h>
#endif

#include <algorithm>
#include <clocale>
#include <vector>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {

#ifdef DDPM_WITH_ARCHIVE

namespace {

// libarchive gives names in the thread's locale, and loses those that do not fit it.
class Utf8Locale {
 public:
  Utf8Locale() {
    static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    before_ = ::uselocale(utf8);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { ::uselocale(before_); }

 private:
  locale_t before_;
};

std::string plain_member_name(const Path& name) {
  return name.lexically_normal().relative_path().string();
}

}  // namespace

struct ArchiveReader::State {
  InputFile file;
  std::unique_ptr<archive, int (*)(archive*)> reader{archive_read_new(), archive_read_free};
  ArchiveMember member = ArchiveMember();
  int64_t members = 0;
  uint64_t unpacked = 0;
  std::vector<std::byte> piece = std::vector<std::byte>(1 << 16);

  [[noreturn]] void refuse() const {
    const char* cause = archive_error_string(reader.get());
    fail("{} is an archive that is cut short or damaged ({}); fetch or save it again",
         shown(file.path()), excerpt(cause != nullptr ? cause : "no cause is given", 160));
  }

  void count_unpacked(uint64_t bytes) {
    constexpr uint64_t always_allowed = 64 << 20;
    const uint64_t limit = always_allowed + file.size() * max_archive_ratio;
    DDPM_REQUIRE(bytes <= limit - unpacked,
                 "{} would unpack to over {} times its size, which is the limit; if it is sound, "
                 "unpack it and name the folder",
                 shown(file.path()), max_archive_ratio);
    unpacked += bytes;
  }
};

ArchiveReader::ArchiveReader(const Path& path) : state_(new State{InputFile(path)}) {
  const Utf8Locale locale;
  archive* reader = state_->reader.get();
  if (reader == nullptr) throw std::bad_alloc();
  // Named one by one, since the others may start programs or are seldom used.
  for (const auto support :
       {archive_read_support_format_zip_seekable, archive_read_support_format_tar,
        archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
        archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    support(reader);
  }
  constexpr size_t block_bytes = 16 << 10;
  if (archive_read_open_fd(reader, state_->file.descriptor(), block_bytes) != ARCHIVE_OK) {
    state_->refuse();
  }
}

std::optional<ArchiveMember> ArchiveReader::next() {
  State& s = *state_;
  const Utf8Locale locale;
  for (;;) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(s.reader.get(), &entry);
    if (status == ARCHIVE_EOF) return {};
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) s.refuse();
    const char* stored_name = archive_entry_pathname(entry);
    if (stored_name == nullptr) s.refuse();
    std::string name = stored_name;
    DDPM_REQUIRE(++s.members <= max_archive_members && name.size() <= max_member_name_bytes,
                 "{} is past the limits of {} members, with names of {} bytes",
                 shown(s.file.path()), max_archive_members, max_member_name_bytes);
    DDPM_REQUIRE(archive_entry_is_encrypted(entry) == 0,
                 "{} has a password; unpack it and name the folder", shown(s.file.path()));
    const auto size = static_cast<uint64_t>(archive_entry_size(entry));
    s.count_unpacked(size);
    s.count_unpacked(512 + name.size());  // about what a header takes
    // Some of Windows' tools write its own separator.
    if ((archive_format(s.reader.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP) {
      std::replace(name.begin(), name.end(), '\\', '/');
    }
    s.member = {s.members - 1, plain_member_name(name), size, ""};
    if (const char* target = archive_entry_hardlink(entry)) {
      s.member.link = plain_member_name(target);
    } else if (const char* relative = archive_entry_symlink(entry)) {
      s.member.link = (Path(s.member.name).parent_path() / relative).lexically_normal();
    } else if (archive_entry_filetype(entry) != AE_IFREG) {
      continue;
    }
    if (!s.member.name.empty() && !s.member.name.ends_with('/')) return s.member;
  }
}

void ArchiveReader::read(const std::function<void(Bytes)>& take) {
  State& s = *state_;
  for (uint64_t left = s.member.size;;) {
    const la_ssize_t got = archive_read_data(s.reader.get(), s.piece.data(), s.piece.size());
    if (got < 0) s.refuse();
    if (got == 0) return;
    DDPM_REQUIRE(static_cast<uint64_t>(got) <= left, "{} is damaged: {} is longer than it says",
                 shown(s.file.path()), excerpt(s.member.name));
    left -= got;
    take(std::span(s.piece).first(got));
  }
}

std::string ArchiveReader::text(size_t limit) {
  const ArchiveMember& member = state_->member;
  DDPM_REQUIRE(member.size <= limit, "{} is too large: it has {} bytes, and the limit is {}",
               shown(state_->file.path() / member.name), member.size, limit);
  std::string bytes;
  read([&](Bytes piece) {
    bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  });
  return bytes;
}

#else

struct ArchiveReader::State {};

ArchiveReader::ArchiveReader(const Path& path) {
  fail(
      "{} is an archive, and this build has no libarchive; unpack it and name the folder, or "
      "install libarchive-dev and build again",
      shown(path));
}
std::optional<ArchiveMember> ArchiveReader::next() { return {}; }
void ArchiveReader::read(const std::function<void(Bytes)>& /*take*/) {}
std::string ArchiveReader::text(size_t /*limit*/) { return {}; }

#endif

ArchiveReader::~ArchiveReader() = default;

}  // namespace ddpm
