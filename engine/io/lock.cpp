// The locks of file.h.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <future>
#include <iterator>
#include <optional>
#include <sstream>
#include <thread>

#include "engine/io/file.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::optional<std::string> contents_of(const Path& path) {
  const std::ifstream file(path);
  if (!file) return {};
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

// The same for processes whose numbers mean the same: on one machine, in one container.
std::string this_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return boot + '/' + std::filesystem::read_symlink("/proc/self/ns/pid", unknown).native();
}

// When it started, which tells it from a later one with its number. Empty if it has ended.
std::string start_of_process(const std::string& number) {
  const std::string status = contents_of("/proc/" + number + "/stat").value_or("");
  std::istringstream after_name(status.substr(status.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(after_name), {});
  constexpr size_t state = 0, start = 19;
  return fields.size() > start && fields[state] != "Z" ? fields[start] : "";
}

}  // namespace

// It holds "MACHINE PROCESS START BEAT". Whether a process lives can be asked only on its own
// machine, so for the others it counts up the beat.
class HolderFile {
 public:
  // Nothing if a living process has it.
  static std::shared_ptr<HolderFile> take(const Path& path) {
    for (;;) {
      Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (file.is_open()) return std::make_shared<HolderFile>(path, std::move(file));
      if (errno != EEXIST) fail_from_errno("write", path);
      if (has_living_holder(path)) return nullptr;
      if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_from_errno("remove", path);
    }
  }

  HolderFile(Path path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {
    const std::string process = std::to_string(::getpid());
    holder_ = fmt::format("{} {} {}", this_machine(), process, start_of_process(process));
    beat(0);
    beating_ = std::async(std::launch::async, [this, ended = ending_.get_future()] {
      for (int count = 1; ended.wait_for(beat_time) == std::future_status::timeout; ++count) {
        beat(count);
      }
    });
  }

  ~HolderFile() {
    ending_.set_value();
    beating_.wait();
    ::unlink(path_.c_str());
  }

 private:
  static constexpr std::chrono::seconds beat_time{2}, longest_silence{20};

  static bool has_living_holder(const Path& path) {
    const std::optional<std::string> first = contents_of(path);
    if (!first) return false;
    std::string machine, process, start;
    if (std::istringstream(*first) >> machine >> process >> start && machine == this_machine()) {
      return start_of_process(process) == start;
    }
    const auto end = std::chrono::steady_clock::now() + longest_silence;
    while (std::chrono::steady_clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      if (const auto now = contents_of(path); now != first) return now.has_value();
    }
    return false;
  }

  // The sync is what shows it to other machines. A beat that fails is followed by the next.
  void beat(int count) const {
    const std::string text = fmt::format("{} {}\n", holder_, count);
    if (::pwrite(file_.number(), text.data(), text.size(), 0) > 0) ::fdatasync(file_.number());
  }

  Path path_;
  Descriptor file_;
  std::string holder_;
  std::promise<void> ending_;
  std::future<void> beating_;
};

FolderLock::FolderLock(const Path& folder) : lock_{open_folder(folder)} {
  if (::flock(lock_.file.number(), LOCK_EX | LOCK_NB) == 0) return;
  if (errno != EWOULDBLOCK) {
    const Path real = std::filesystem::canonical(folder), above = real.parent_path();
    if (::access(above.c_str(), W_OK) != 0) return;  // the work matters more than its guard
    lock_.holder = HolderFile::take(above / ("." + real.filename().native() + ".holder"));
  }
  DDPM_REQUIRE(lock_.holder,
               "{} is in use by another process; stop that one or choose another folder",
               shown(folder));
}

FileLock wait_for_lock(const Path& path, const std::function<void()>& on_wait) {
  make_folder(folder_of(path));
  std::error_code missing;
  const bool was_there = std::filesystem::exists(path, missing);
  FileLock lock = {Descriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666))};
  if (!lock.file.is_open()) fail_from_errno("write", path);
  if (::flock(lock.file.number(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) {
    on_wait();
    if (::flock(lock.file.number(), LOCK_EX) != 0) fail_from_errno("lock", path);
    return lock;
  }
  // On such a file system, the hub's own client waits for as long as this file exists.
  if (!was_there) ::unlink(path.c_str());
  for (bool is_first = true; !(lock.holder = HolderFile::take(path.native() + ".holder"));) {
    if (std::exchange(is_first, false)) on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  return lock;
}

}  // namespace ddpm
