#include "engine/io/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <iconv.h>

#include <algorithm>
#include <clocale>
#include <exception>
#include <vector>

#include "engine/io/file_kind.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {

bool has_tar_ending(std::string_view name) {
  const std::string lower = lower_case(std::string(name));
  constexpr std::string_view endings[] = {".tar",     ".tar.gz", ".tar.bz2", ".tar.xz",
                                          ".tar.zst", ".tgz",    ".txz",     ".tbz2"};
  return std::any_of(std::begin(endings), std::end(endings),
                     [&](std::string_view ending) { return lower.ends_with(ending); });
}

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

using ArchiveHandle = std::unique_ptr<archive, int (*)(archive*)>;

// The filters are named one by one, since the others may start programs or are seldom used.
ArchiveHandle new_archive_handle(bool unpacks) {
  ArchiveHandle handle(archive_read_new(), archive_read_free);
  if (!handle) throw std::bad_alloc();
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    if (unpacks) support(handle.get());
  }
  return handle;
}

[[noreturn]] void refuse_archive(const Path& path, std::string_view cause) {
  fail("{} is an archive that is cut short or damaged ({}); fetch or save it again", shown(path),
       excerpt(cause, 160));
}

[[noreturn]] void refuse_archive(const Path& path, archive* handle) {
  const char* said = archive_error_string(handle);
  const std::string_view cause = said != nullptr ? said : "no cause is given";
  DDPM_REQUIRE(
      !cause.starts_with("Unsupported ZIP compression"),
      "{} is packed with {}, which libarchive cannot unpack; unpack it and name the folder",
      shown(path), cause.find("64") != std::string::npos ? "Deflate64" : "a rare method");
  refuse_archive(path, cause);
}

}  // namespace

// Bytes for libarchive to read. An exception must not cross its C frames.
class ArchiveFeed {
 public:
  explicit ArchiveFeed(std::function<size_t(std::span<std::byte>)> fill) : fill_(std::move(fill)) {}

  int open(archive* handle) { return archive_read_open(handle, this, nullptr, give, nullptr); }
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static la_ssize_t give(archive* /*handle*/, void* state, const void** bytes) {
    auto& self = *static_cast<ArchiveFeed*>(state);
    *bytes = self.piece_.data();
    try {
      return self.failure_ ? -1 : static_cast<la_ssize_t>(self.fill_(self.piece_));
    } catch (...) {
      self.failure_ = std::current_exception();
      return -1;
    }
  }

  std::function<size_t(std::span<std::byte>)> fill_;
  std::vector<std::byte> piece_ = std::vector<std::byte>(1 << 16);
  std::exception_ptr failure_;
};

// The tar inside a packed file, read apart from its members. libarchive would stop at the first
// zeros, before the checksum of the packing, and it never looks at gzip's, so zlib unpacks that.
class UnpackedTar {
 public:
  explicit UnpackedTar(const NamedFile& file) : path_(file.name), packed_(open_stream(file)) {
    archive_entry* entry = nullptr;
    archive_read_support_format_raw(handle_.get());
    if (feed_.open(handle_.get()) != ARCHIVE_OK ||
        archive_read_next_header(handle_.get(), &entry) != ARCHIVE_OK) {
      refuse();
    }
  }

  bool has_filter() const { return archive_filter_count(handle_.get()) > 1; }

  size_t read(std::span<std::byte> to) {
    const la_ssize_t got = archive_read_data(handle_.get(), to.data(), to.size());
    if (got < 0) refuse();
    return got;
  }

 private:
  [[noreturn]] void refuse() const {
    feed_.rethrow();
    refuse_archive(path_, handle_.get());
  }

  Path path_;
  std::unique_ptr<ByteStream> packed_;
  ArchiveFeed feed_{[this](std::span<std::byte> to) { return packed_->read(to); }};
  ArchiveHandle handle_ = new_archive_handle(true);
};

// Where the bytes of a tar end, and where all that is not zero does.
struct TarTail {
  uint64_t end = 0, end_of_data = 0;

  size_t include(Bytes bytes) {
    const auto last = std::find_if(bytes.rbegin(), bytes.rend(),
                                   [](std::byte byte) { return byte != std::byte{0}; });
    if (last != bytes.rend()) end_of_data = end + (bytes.rend() - last);
    end += bytes.size();
    return bytes.size();
  }

  // After the members come two blocks of zeros, and more up to a whole record.
  void check(uint64_t end_of_members, const Path& path) const {
    constexpr uint64_t block = 512, usual_record = 20 * block;
    const uint64_t zeros = end - end_of_members, largest_power_of_two = end & -end;
    if (end_of_data > end_of_members) {
      refuse_archive(path, fmt::format("more follows the zeros at byte {}", end_of_members));
    }
    if (zeros < block) refuse_archive(path, "it has no end mark");
    if (zeros > 2 * block + std::max(usual_record, largest_power_of_two)) {
      refuse_archive(path, fmt::format("it holds only zeros from byte {} on", end_of_members));
    }
  }
};

namespace {

std::string plain_member_name(const Path& name) {
  std::string plain = name.lexically_normal().relative_path();
  if (plain.ends_with('/')) plain.pop_back();
  return plain == "." ? "" : plain;
}

std::string from_code_page_437(std::string bytes) {
  const iconv_t opened = iconv_open("UTF-8", "CP437");
  DDPM_REQUIRE(reinterpret_cast<intptr_t>(opened) != -1,
               "the name {} is in the encoding CP437, which this system lacks", excerpt(bytes));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(3 * bytes.size(), '\0');
  char *from = bytes.data(), *to = text.data();
  size_t left = bytes.size(), room = text.size();
  iconv(converter.get(), &from, &left, &to, &room);  // every byte has a character
  return text.erase(text.size() - room);
}

// Some of Windows' tools write its own separator. But in Shift-JIS and its kin, that byte may be
// the second of a character whose first is not ASCII.
bool has_certain_backslash(const std::string& name) {
  for (size_t at = 0; (at = name.find('\\', at)) != std::string::npos; ++at) {
    if (at == 0 || is_ascii(name.substr(at - 1, 1)) || is_utf8(name)) return true;
  }
  return false;
}

}  // namespace

class OpenArchive {
 public:
  OpenArchive(const NamedFile& file, bool is_strict) : file_(file), is_strict_(is_strict) {
    const Utf8Locale locale;
    const std::string start = file_.text(0, 4);
    checks_tar_ = is_strict && !is_zip(start);
    if (checks_tar_ && !unpacked_.emplace(file).has_filter() && !is_gzip(start)) unpacked_.reset();
    handle_ = new_archive_handle(!unpacked_);
    archive_read_support_format_tar(handle_.get());
    if (!checks_tar_) archive_read_support_format_zip_seekable(handle_.get());
    constexpr size_t block_bytes = 16 << 10;
    const int status = unpacked_
                           ? feed_.open(handle_.get())
                           : archive_read_open_fd(handle_.get(), file_.descriptor(), block_bytes);
    if (status != ARCHIVE_OK) refuse();
  }

  bool is_a_zip() const {
    return (archive_format(handle_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_ZIP;
  }

  bool is_pax() const {
    return archive_format(handle_.get()) == ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE;
  }

  // Null at the end.
  archive_entry* next() {
    const Utf8Locale locale;
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(handle_.get(), &entry);
    if (status == ARCHIVE_EOF) {
      if (checks_tar_) check_tar_end();
      return nullptr;
    }
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) refuse();
    // A zip holds each checksum twice. Other warnings are about the encoding of a name.
    const char* warning = status == ARCHIVE_WARN ? archive_error_string(handle_.get()) : nullptr;
    if (is_strict_ && warning && std::string_view(warning).starts_with("Inconsistent CRC"))
      refuse();
    const char* stored_name = archive_entry_pathname(entry);
    if (stored_name == nullptr) refuse();
    name = stored_name;
    DDPM_REQUIRE(++number < max_archive_members && name.size() <= max_member_name_bytes &&
                     std::count(name.begin(), name.end(), '/') <= max_member_depth,
                 "{} is past the limits of {} members, with names of {} bytes, {} folders deep",
                 shown(file_.path()), max_archive_members, max_member_name_bytes, max_member_depth);
    DDPM_REQUIRE(archive_entry_is_encrypted(entry) == 0,
                 "{} has a password; unpack it and name the folder", shown(file_.path()));
    size = static_cast<uint64_t>(archive_entry_size(entry));
    count_unpacked(size);
    count_unpacked(512 + name.size());  // about what a header takes
    return entry;
  }

  // 0 at the member's end.
  size_t read_some(std::span<std::byte> to) {
    const la_ssize_t got = archive_read_data(handle_.get(), to.data(), to.size());
    if (got < 0) refuse();
    return got;
  }

  void read(const std::function<void(Bytes)>& take) {
    for (uint64_t left = size;;) {
      const size_t got = read_some(piece_);
      if (got == 0) return;
      DDPM_REQUIRE(got <= left, "{} is damaged: {} is longer than it says", shown(file_.path()),
                   excerpt(name));
      left -= got;
      take(std::span(piece_).first(got));
    }
  }

  const Path& path() const { return file_.path(); }

  // Of the member that it stands at.
  int32_t number = -1;
  std::string name;
  uint64_t size = 0;

 private:
  [[noreturn]] void refuse() const {
    feed_.rethrow();
    refuse_archive(file_.path(), handle_.get());
  }

  void count_unpacked(uint64_t bytes) {
    constexpr uint64_t always_allowed = 64 << 20;
    const uint64_t limit = always_allowed + file_.size() * max_archive_ratio;
    DDPM_REQUIRE(bytes <= limit - unpacked_bytes_,
                 "{} would unpack to over {} times its size, which is the limit; if it is sound, "
                 "unpack it and name the folder",
                 shown(file_.path()), max_archive_ratio);
    unpacked_bytes_ += bytes;
  }

  void check_tar_end() {
    const auto end_of_members = static_cast<uint64_t>(archive_read_header_position(handle_.get()));
    if (!unpacked_) tail_.end = end_of_members;
    while (tail_.end_of_data <= end_of_members) {
      const size_t got = unpacked_ ? read_unpacked(piece_)
                                   : tail_.include(bytes_of(file_.text(tail_.end, piece_.size())));
      if (got == 0) break;
      count_unpacked(got);
    }
    tail_.check(end_of_members, file_.path());
  }

  size_t read_unpacked(std::span<std::byte> to) {
    return tail_.include(to.first(unpacked_->read(to)));
  }

  InputFile file_;
  bool is_strict_, checks_tar_ = false;
  std::optional<UnpackedTar> unpacked_;
  TarTail tail_;
  ArchiveFeed feed_{[this](std::span<std::byte> to) { return read_unpacked(to); }};
  ArchiveHandle handle_{nullptr, archive_read_free};
  uint64_t unpacked_bytes_ = 0;
  std::vector<std::byte> piece_ = std::vector<std::byte>(1 << 16);
};

namespace {

class ZipMemberStream : public ByteStream {
 public:
  explicit ZipMemberStream(std::unique_ptr<OpenArchive> zip)
      : ByteStream(fmt::format("{} in {}", excerpt(zip->name), shown(zip->path())), zip->size,
                   true),
        zip_(std::move(zip)) {}

 private:
  size_t read_some(std::span<std::byte> to) override { return zip_->read_some(to); }

  std::unique_ptr<OpenArchive> zip_;
};

}  // namespace

std::vector<std::string> zip_member_names(const NamedFile& file) {
  std::vector<std::string> names;
  for (OpenArchive zip(file, /*is_strict=*/true); zip.next() != nullptr;) names.push_back(zip.name);
  return names;
}

std::unique_ptr<ByteStream> open_zip_member(const NamedFile& file, const std::string& member) {
  auto zip = std::make_unique<OpenArchive>(file, /*is_strict=*/false);
  while (zip->next() != nullptr) {
    if (zip->name == member) return std::make_unique<ZipMemberStream>(std::move(zip));
  }
  fail("{} has changed while it was read; try again", shown(file.name));
}

void list_archive(const NamedFile& file, bool is_strict,
                  const std::function<bool(const ArchiveMember&)>& take) {
  using Kind = ArchiveMember::Kind;
  OpenArchive archive(file, is_strict);
  std::string in_doubt;
  bool has_folders = false;
  while (archive_entry* entry = archive.next()) {
    const Utf8Locale locale;
    ArchiveMember member = {archive.number, archive.name, archive.size, Kind::file, ""};
    member.may_be_recomposed = (archive.is_a_zip() || archive.is_pax()) && !is_ascii(member.name);
    if (const char* target = archive_entry_hardlink(entry)) {
      member.kind = Kind::hard_link;
      member.link = plain_member_name(target);
    } else if (const char* relative = archive_entry_symlink(entry)) {
      member.kind = Kind::symbolic_link;
      member.link = relative;
    } else if (archive_entry_filetype(entry) == AE_IFDIR) {
      member.kind = Kind::folder;
    } else if (archive_entry_filetype(entry) != AE_IFREG) {
      continue;
    }
    DDPM_REQUIRE(member.link.size() <= max_member_name_bytes,
                 "{} has a link of over {} bytes, which is the limit", shown(file.name),
                 max_member_name_bytes);
    const bool has_backslash = archive.is_a_zip() && member.name.find('\\') != std::string::npos;
    const bool splits = has_backslash && (!is_strict || has_certain_backslash(member.name));
    const bool is_in_folder = splits || member.name.find('/') != std::string::npos;
    if (has_backslash && !is_in_folder) in_doubt = member.name;
    has_folders |= is_in_folder;
    DDPM_REQUIRE(
        in_doubt.empty() || !has_folders,
        "the encoding of the name {} in {} is not UTF-8, so its backslash may end a folder "
        "or a character; unpack it and name the folder",
        excerpt(in_doubt), shown(file.name));
    if (splits) std::replace(member.name.begin(), member.name.end(), '\\', '/');
    if (member.name.ends_with('/')) member.kind = Kind::folder;
    for (std::string* text : {&member.name, &member.link}) {
      if (is_strict && archive.is_a_zip() && !is_utf8(*text)) *text = from_code_page_437(*text);
    }
    member.name = plain_member_name(member.name);
    if (!member.name.empty() && !take(member)) return;
  }
}

ArchiveReader::ArchiveReader(const NamedFile& file)
    : archive_(std::make_unique<OpenArchive>(file, /*is_strict=*/false)) {}

uint64_t ArchiveReader::go_to(int32_t number) {
  while (archive_->number < number) {
    DDPM_REQUIRE(archive_->next() != nullptr, "{} has changed while it was read; try again",
                 shown(archive_->path()));
  }
  return archive_->size;
}

void ArchiveReader::read(const std::function<void(Bytes)>& take) { archive_->read(take); }

ArchiveReader::~ArchiveReader() = default;

}  // namespace ddpm
