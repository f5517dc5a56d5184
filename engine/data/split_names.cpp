#include "engine/data/split_names.h"

#include <algorithm>
#include <iterator>
#include <sstream>

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

std::optional<int> rank_of_word(const std::string& word, DataRules rules) {
  static const std::map<std::string, int> first = {
      {"train", 0}, {"test", 1}, {"val", 5}, {"valid", 6}, {"validation", 7}};
  static const std::map<std::string, int> later = {
      {"training", 0}, {"testing", 2}, {"eval", 3}, {"evaluation", 4}, {"dev", 8}};
  if (first.contains(word)) return first.at(word);
  if (!rules.knows_all_split_names) return {};
  if (later.contains(word)) return later.at(word);
  for (const std::string_view ending : {"set", "data"}) {
    if (word.ends_with(ending))
      return rank_of_word(word.substr(0, word.size() - ending.size()), rules);
  }
  return {};
}

// In lower case, and without numbers.
std::vector<std::string> words_of(std::string_view name) {
  std::string text = lower_case(std::string(name));
  const auto parts_words = [](char c) {
    return (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_';
  };
  std::replace_if(text.begin(), text.end(), parts_words, ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

bool share_a_class(const std::set<std::string_view>& a, const std::set<std::string_view>& b) {
  return std::any_of(a.begin(), a.end(),
                     [&](std::string_view name) { return !name.empty() && b.contains(name); });
}

}  // namespace

SplitName read_split_name(std::string_view name, DataRules rules) {
  SplitName split;
  for (const std::string& word : rules.knows_all_split_names
                                     ? words_of(name)
                                     : std::vector(1, lower_case(std::string(name)))) {
    if (!split.rank && (split.rank = rank_of_word(word, rules))) {
      split.word = word;
    } else {
      split.other_words += word + ' ';
    }
  }
  return split;
}

Splits find_splits(const SubFolders& folders, DataRules rules, std::vector<std::string>& notices) {
  Splits names;
  std::optional<std::string_view> train;
  bool has_test = false;
  for (const auto& [folder, inside] : folders) {
    const SplitName name = read_split_name(folder, rules);
    if (!name.rank) continue;
    names.emplace(folder, name);
    if (name.rank == 0 && !train) train = folder;
    has_test |= name.rank > 0;
  }
  if (!train) return {};
  // Classes may be called train or test_tube too. Splits are named alike, or hold the same classes.
  const auto is_split = [&](const SubFolders::value_type& folder) {
    const auto name = names.find(folder.first);
    if (name == names.end()) return false;
    if (!has_test) return rank_of_word(lower_case(std::string(folder.first)), rules) == 0;
    return name->second.other_words == names.at(*train).other_words ||
           share_a_class(folder.second, folders.at(*train));
  };
  const auto odd = std::find_if_not(folders.begin(), folders.end(), is_split);
  if (odd == folders.end()) return names;
  const std::string stray =
      odd->first.empty() ? "the images beside it" : printable(odd->first) + "/";
  for (const auto& [folder, name] : names) {
    DDPM_REQUIRE(
        !rules.refuses_strays_beside_splits || name.rank == 0 ||
            !share_a_class(folders.at(folder), folders.at(*train)),
        "{0}/ and {1}/ look like splits, but {2} would be in neither; move {3} away, or name "
        "{0}/ with {4}",
        printable(*train), printable(folder), odd->first.empty() ? "the images beside them" : stray,
        odd->first.empty() ? "those" : "it", option_name("data"));
  }
  if (has_test) {
    notices.push_back(fmt::format(
        "{}/ is not taken for a split, because of {}; if it is one, name it as the data",
        printable(*train), stray));
  }
  return {};
}

void refuse_unlike_parts(const Splits& splits, int rank) {
  const Splits::value_type* first = nullptr;
  for (const Splits::value_type& part : splits) {
    if (part.second.rank != rank) continue;
    if (first == nullptr) first = &part;
    DDPM_REQUIRE(part.second.other_words == first->second.other_words,
                 "{}/ and {}/ are of one split, but may hold different things, such as images and "
                 "their masks; name one of them with {}, or if they belong together, number "
                 "them as train_1 and train_2",
                 printable(first->first), printable(part.first), option_name("data"));
  }
}

void refuse_masks(const std::set<std::string_view>& folders) {
  static const std::set<std::string> for_images = {"image", "images", "img", "imgs"};
  static const std::set<std::string> for_masks = {"mask",   "masks",        "label",
                                                  "labels", "annotation",   "annotations",
                                                  "gt",     "segmentation", "segmentations"};
  // By the path without that word.
  std::map<std::string, std::pair<std::string_view, std::string_view>> pairs;
  for (const std::string_view folder : folders) {
    const size_t start = folder.rfind('/') + 1;
    std::string rest(folder.substr(0, start));
    bool is_images = false, is_masks = false;
    for (const std::string& word : words_of(folder.substr(start))) {
      is_images |= for_images.contains(word);
      is_masks |= for_masks.contains(word);
      if (!for_images.contains(word) && !for_masks.contains(word)) rest += word + ' ';
    }
    if (!is_images && !is_masks) continue;
    auto& [images, masks] = pairs[rest];
    (is_masks ? masks : images) = folder;
    DDPM_REQUIRE(images.empty() || masks.empty(),
                 "{}/ seems to hold the masks of {}/, and they would be trained on as images; name "
                 "one of them with {}, or if they are classes, rename one",
                 printable(masks), printable(images), option_name("data"));
  }
}

}  // namespace ddpm
