// Telling the folders of splits from the folders of classes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/data/rules.h"

namespace ddpm {

struct SplitName {
  std::optional<int> rank;  // 0 for training. Of the others, the lowest is the test split.
  std::string word;         // "train" of seg_train2
  std::string other_words;  // "seg "
};

SplitName read_split_name(std::string_view name, DataRules rules);

// For each folder, those inside it. The empty name stands for images that lie in none.
using SubFolders = std::map<std::string_view, std::set<std::string_view>>;
using Splits = std::map<std::string_view, SplitName>;

// Every folder's split, or nothing if they are classes.
Splits find_splits(const SubFolders& folders, DataRules rules, std::vector<std::string>& notices);

// Refuses folders of one split that may hold different things, as train_images and train_depth do.
void refuse_unlike_parts(const Splits& splits, int rank);
// Refuses a folder of images beside one of their masks, at any depth.
void refuse_masks(const std::set<std::string_view>& folders);

}  // namespace ddpm
