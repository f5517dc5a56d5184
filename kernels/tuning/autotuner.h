// Choosing one row of a case: the one that a checkpoint names, else the one in the cache on disk,
// else the fastest right one. None is taken unchecked. It needs only the Device interface, so its
// tests run on the CPU.
#pragma once

#include <map>

#include "kernels/tuning/case.h"
#include "kernels/tuning/trial_notes.h"

namespace ddpm {

// Which candidate was taken for each case. Keys name the card, the libraries' versions and the
// precision too, so that choices made elsewhere are simply not found.
using PlanChoices = std::map<std::string, std::string>;

class Autotuner {
 public:
  // `machine` names the card, the driver and the libraries.
  Autotuner(Device& device, const ChoiceCache& cache, const std::string& machine)
      : device_(device),
        cache_(cache),
        digests_(cache.beside("trials")),
        notes_(digests_, machine) {}

  // With the preferences not used yet, which the next checkpoint must not lose.
  const PlanChoices& choices() const { return choices_; }
  void prefer(const PlanChoices& choices) {
    for (const auto& [key, choice] : choices) choices_[key] = choice;
  }

  // The row's plan is bound to operands that are gone.
  Row choose(const Case& work, const std::string& key);

  TrialNotes& notes() { return notes_; }

 private:
  // Absent if there is no such row any more, or it is wrong.
  std::optional<Row> retry(const Case& work, const std::string& key, const std::string& name);
  Row fastest(const Case& work, const std::string& key);
  void remember_digest(const std::string& key, const Row& row);
  void warn_once(const Row& row, const std::string& text);
  void warn_if_dropped(const Row& row, const std::string& key);

  Device& device_;
  ChoiceCache cache_, digests_;
  TrialNotes notes_;
  PlanChoices choices_;
  std::set<std::string> warned_of_;
};

}  // namespace ddpm
