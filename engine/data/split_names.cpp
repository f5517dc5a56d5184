#include "engine/data/split_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "engine/io/text.h"

namespace ddpm {
namespace {

struct SplitName {
  int rank;                 // 0 for training. Of the others, the lowest is the test split.
  std::string other_words;  // "seg" of seg_train
};

std::optional<int> rank_of_word(const std::string& word, int rules) {
  static const std::map<std::string, int> first = {
      {"train", 0}, {"test", 1}, {"val", 5}, {"valid", 6}, {"validation", 7}};
  static const std::map<std::string, int> later = {
      {"training", 0}, {"testing", 2}, {"eval", 3}, {"evaluation", 4}, {"dev", 8}};
  if (first.contains(word)) return first.at(word);
  if (rules == 1) return {};
  if (later.contains(word)) return later.at(word);
  for (const std::string_view ending : {"set", "data"}) {
    if (word.ends_with(ending))
      return rank_of_word(word.substr(0, word.size() - ending.size()), rules);
  }
  return {};
}

std::optional<SplitName> read_split_name(std::string_view folder, int rules) {
  std::string name = lower_case(std::string(folder));
  if (rules == 1) {
    const std::optional<int> rank = rank_of_word(name, rules);
    return rank ? std::optional(SplitName{*rank, ""}) : std::nullopt;
  }
  const auto parts_words = [](char c) {
    return (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_';
  };
  std::replace_if(name.begin(), name.end(), parts_words, ' ');
  std::optional<int> rank;
  std::string other_words;
  std::istringstream words(name);
  for (std::string word; words >> word;) {
    const std::optional<int> own = rank ? std::nullopt : rank_of_word(word, rules);
    if (own) rank = own;
    if (!own) other_words += word + ' ';
  }
  return rank ? std::optional(SplitName{*rank, other_words}) : std::nullopt;
}

bool share_a_class(const std::set<std::string_view>& a, const std::set<std::string_view>& b) {
  return std::any_of(a.begin(), a.end(),
                     [&](std::string_view name) { return !name.empty() && b.contains(name); });
}

}  // namespace

std::map<std::string_view, SplitRole> find_splits(const SubFolders& folders, int rules,
                                                  std::vector<std::string>& notices) {
  std::map<std::string_view, SplitName> names;
  std::optional<std::string_view> train, test;
  for (const auto& [folder, inside] : folders) {
    const std::optional<SplitName> name = read_split_name(folder, rules);
    if (!name) continue;
    names.emplace(folder, *name);
    std::optional<std::string_view>& best = name->rank == 0 ? train : test;
    if (!best || name->rank < names.at(*best).rank) best = folder;
  }
  if (!train) return {};
  // Classes may be called train or test_tube too. Splits are named alike, or hold the same classes.
  const auto is_split = [&](const SubFolders::value_type& folder) {
    const auto name = names.find(folder.first);
    if (name == names.end()) return false;
    if (!test) return rank_of_word(lower_case(std::string(folder.first)), rules) == 0;
    return name->second.other_words == names.at(*train).other_words ||
           share_a_class(folder.second, folders.at(*train));
  };
  if (const auto odd = std::find_if_not(folders.begin(), folders.end(), is_split);
      odd != folders.end()) {
    if (!test) return {};
    notices.push_back(fmt::format(
        "{}/ is not taken for a split, because of {}; if it is one, name it as the data",
        printable(*train),
        odd->first.empty() ? "the images beside it" : printable(odd->first) + "/"));
    return {};
  }
  std::map<std::string_view, SplitRole> roles;
  for (const auto& [folder, name] : names) {
    roles[folder] = name.rank == 0                      ? SplitRole::train
                    : name.rank == names.at(*test).rank ? SplitRole::test
                                                        : SplitRole::unused;
    if (roles[folder] != SplitRole::unused) continue;
    notices.push_back(fmt::format("{}/ is the test split, so {}/ is not used", printable(*test),
                                  printable(folder)));
  }
  return roles;
}

}  // namespace ddpm
