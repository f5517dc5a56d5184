#include "kernels/tuning/trial_notes.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <sstream>

namespace ddpm {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return fmt::format("@{}", name.data());
}

// Processes that share a cache may be trying the same candidate at this moment.
bool is_under_way(const std::string& note) {
  constexpr time_t kLongestTrialSeconds = 600;
  std::string host;
  pid_t process = 0;
  time_t start = 0;
  std::istringstream(note) >> host >> process >> start;
  if (host != host_name()) return std::time(nullptr) - start < kLongestTrialSeconds;
  return process > 0 && process != getpid() && (kill(process, 0) == 0 || errno == EPERM);
}

}  // namespace

std::shared_ptr<void> TrialNotes::begin(const Subject& subject, bool has_run) {
  if (const auto fault = cache_.find(fault_key(subject))) leave_out(fault_key(subject), *fault);
  if (has_run) return nullptr;
  const std::string key =
      fmt::format("{}: trial of {} on {}", owner_of(subject), subject.candidate, subject.shapes);
  // It is read again, since its process may have finished in good order meanwhile.
  if (const auto note = cache_.find(key);
      note && !is_under_way(*note) && cache_.find(key) == note) {
    const std::string why =
        fmt::format("'{}' never finished its trial on '{}'", subject.candidate, subject.shapes);
    // Once, the process may only have been killed. Twice, the engine is at fault.
    if (cache_.publish(fault_key(subject) + ", once", why) != why)
      cache_.publish(fault_key(subject), why);
    leave_out(key, why);
  }
  cache_.publish(key, fmt::format("{} {} {}", host_name(), getpid(), std::time(nullptr)));
  return {nullptr, [this, key](void*) { cache_.forget(key); }};
}

bool TrialNotes::note_fault(const Subject& subject) {
  cache_.publish(fault_key(subject),
                 fmt::format("'{}' faulted on '{}'", subject.candidate, subject.shapes));
  return cache_.find(fault_key(subject)).has_value();
}

std::string TrialNotes::fault_key(const Subject& subject) const {
  const std::string& name = subject.candidate;
  return fmt::format("{}: fault of {}", owner_of(subject),
                     subject.is_library ? name.substr(0, name.find(' ')) : name);
}

// A kernel of this program gets another chance when the program is built again.
std::string TrialNotes::owner_of(const Subject& subject) const {
  if (subject.is_library) return machine_;
  std::error_code unknown;
  const auto built = std::filesystem::last_write_time("/proc/self/exe", unknown);
  return fmt::format("{}, build {}", machine_, built.time_since_epoch().count());
}

void TrialNotes::leave_out(const std::string& key, const std::string& why) {
  if (warned_of_.insert(key).second) {
    fmt::print(stderr, "warning: {}, so it is left out. To try it again, delete {}\n", why,
               cache_.file_for(key).string());
  }
  throw Error(why);
}

}  // namespace ddpm
