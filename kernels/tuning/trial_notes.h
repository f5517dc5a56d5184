// Notes on disk of the candidates that ended a process, so that the next one leaves them out.
#pragma once

#include <memory>
#include <set>

#include "kernels/core/error.h"
#include "kernels/tuning/choice_cache.h"

namespace ddpm {

// The device has failed for good, so no other candidate is worth trying.
struct BrokenDevice : Error {
  using Error::Error;
};

class TrialNotes {
 public:
  struct Subject {
    std::string shapes, candidate;
    bool is_library;
  };

  // Notes apply to one `machine`: its card, driver and libraries.
  TrialNotes(ChoiceCache cache, std::string machine)
      : cache_(std::move(cache)), machine_(std::move(machine)) {}

  // Notes a trial for as long as the result lives. Throws Error, after a warning, if the candidate
  // has faulted before. Unless it `has_run`, it also does so if its last trial never finished.
  std::shared_ptr<void> begin(const Subject& subject, bool has_run);
  // It then stands for every shape, and for all settings of the same engine. False if it could not
  // be stored.
  bool note_fault(const Subject& subject);

 private:
  std::string fault_key(const Subject& subject) const;
  std::string owner_of(const Subject& subject) const;
  [[noreturn]] void leave_out(const std::string& key, const std::string& why);

  ChoiceCache cache_;
  std::string machine_;
  std::set<std::string> warned_of_;
};

}  // namespace ddpm
