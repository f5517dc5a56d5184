#include "kernels/tuning/autotuner.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::string digest_key(const std::string& key, const std::string& name) {
  return fmt::format("{}: bits of {}", key, name);
}

}  // namespace

Row Autotuner::choose(const Case& work, const std::string& key) {
  // A choice that was cached without the variants from outside does not stand.
  std::string cache_key = key;
  for (const CaseVariant& variant : work.variants) {
    if (variant.is_registered) cache_key += " with " + variant.name;
  }
  std::optional<Row> choice;
  if (choices_.contains(key) && !(choice = retry(work, key, choices_[key]))) {
    fmt::print(stderr, "warning: the stored plan for '{}' is gone, so rounding may change.\n", key);
  }
  if (const auto cached = cache_.find(cache_key); !choice && cached) {
    if (!(choice = retry(work, key, *cached))) cache_.forget(cache_key);
  }
  if (!choice) {
    const Row best = fastest(work, key);
    // Processes that time at once take the first's.
    choice = retry(work, key, cache_.publish(cache_key, best.name()));
    if (!choice) choice = retry(work, key, best.name());
    DDPM_REQUIRE(choice, "there is no plan for '{}': {} passed one trial and failed the next", key,
                 best.name());
  }
  choices_[key] = choice->name();
  return *choice;
}

// Bits that passed the comparison once are right again, whatever has changed since. So the
// reference is worked out again only when they differ. A choice that is only less accurate stays,
// so that its run keeps its bits.
std::optional<Row> Autotuner::retry(const Case& work, const std::string& key,
                                    const std::string& name) {
  if (name.empty()) return std::nullopt;
  MeasureOptions options = {
      .timing = MeasureOptions::kUntimed, .only = name, .warms_up = true, .notes = &notes_};
  if (const auto digest = digests_.find(digest_key(key, name))) {
    options.known_digest = std::strtoull(digest->c_str(), nullptr, 10);
  }
  const std::vector<Row> rows = measure(device_, work, options);
  if (rows.empty()) return std::nullopt;
  warn_if_dropped(rows[0], key);
  if (rows[0].accuracy.kind == Accuracy::kWrong) return std::nullopt;
  if (rows[0].digest != options.known_digest) remember_digest(key, rows[0]);
  return rows[0];
}

Row Autotuner::fastest(const Case& work, const std::string& key) {
  const std::vector<Row> rows =
      measure(device_, work, {.timing = MeasureOptions::kRaced, .notes = &notes_});
  DDPM_REQUIRE(!rows.empty(),
               "there is no plan for '{}': the library lists no deterministic algorithm", key);
  for (const Row& row : rows) warn_if_dropped(row, key);
  const Row& best = *std::ranges::min_element(rows, &Row::is_better_than);
  DDPM_REQUIRE(best.accuracy.kind != Accuracy::kWrong, "there is no plan for '{}': {}{}", key,
               best.plan ? best.name() + " is wrong: " : "", best.accuracy.reason);
  if (best.accuracy.kind == Accuracy::kLessAccurate) {
    warn_once(best, fmt::format("is the best for '{}', though {}", key, best.accuracy.reason));
  }
  remember_digest(key, best);
  return best;
}

void Autotuner::remember_digest(const std::string& key, const Row& row) {
  digests_.forget(digest_key(key, row.name()));
  digests_.publish(digest_key(key, row.name()), std::to_string(row.digest));
}

// One bad algorithm is usually bad for dozens of problems.
void Autotuner::warn_once(const Row& row, const std::string& text) {
  if (warned_of_.insert(row.name()).second)
    fmt::print(stderr, "warning: the plan '{}' {}.\n", row.name(), text);
}

// A library often refuses a candidate that it has listed. That is no news.
void Autotuner::warn_if_dropped(const Row& row, const std::string& key) {
  if (!row.plan || row.accuracy.kind != Accuracy::kWrong) return;
  warn_once(row, fmt::format("is dropped for '{}': {}", key, row.accuracy.reason));
}

}  // namespace ddpm
