// Telling the folders of splits from the folders of classes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace ddpm {

// For each folder, those inside it. The empty name stands for images that lie in none.
using SubFolders = std::map<std::string_view, std::set<std::string_view>>;

enum class SplitRole { train, test, unused };

// Every folder's role, or nothing if they are classes. `rules` is DataRequest's.
std::map<std::string_view, SplitRole> find_splits(const SubFolders& folders, int rules,
                                                  std::vector<std::string>& notices);

}  // namespace ddpm
