#include "engine/data/shards.h"

#include <algorithm>
#include <map>

#include "engine/data/folder_listing.h"
#include "engine/data/metadata.h"
#include "engine/data/split_names.h"
#include "engine/io/archive.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

struct ShardName {
  std::string_view folder;
  std::string stem;  // without ".tar" and what follows
  SplitName split;
};

ShardName read_shard_name(std::string_view path) {
  const size_t start = path.rfind('/') + 1;
  std::string stem = lower_case(std::string(path.substr(start)));
  stem.erase(std::min(stem.rfind(".tar"), stem.rfind('.')));
  return {path.substr(0, start), stem, read_split_name(stem, {newest_data_rules})};
}

// As the first of a numbered series is named: 00000.tar, or shard-000001.tar.
bool starts_a_series(std::string_view tar) {
  const std::string stem = read_shard_name(tar).stem;
  return stem.find("000") != std::string::npos &&
         (stem.ends_with("00") || stem.ends_with("01") || stem.find("-of-") != std::string::npos);
}

}  // namespace

void refuse_unlike_shards(const Tree& tree, TreeNames tars) {
  std::map<std::string_view, std::string_view> first_in_folder;
  for (const std::string_view tar : tars) {
    const ShardName own = read_shard_name(tar);
    const std::string_view first = first_in_folder.emplace(own.folder, tar).first->second;
    const SplitName other = read_shard_name(first).split;
    DDPM_REQUIRE(own.split.other_words == other.other_words &&
                     own.split.rank.has_value() == other.rank.has_value(),
                 "{} holds no images, and its archives {} and {} are not named as shards of one "
                 "set; name one of them, or number them alike",
                 shown(tree.path_of("")), excerpt(first), excerpt(tar));
  }
}

void refuse_shards_beside_images(const Tree& tree, TreeNames tars, TreeNames images) {
  const auto shard = std::find_if(tars.begin(), tars.end(), starts_a_series);
  if (shard == tars.end()) return;
  std::string packed;
  list_archive(tree.on_disk({shard, 1})[0], true, [&](const ArchiveMember& member) {
    const std::string name = Path(member.name).filename();
    if (has_image_ending(name) && !is_system_litter(name)) packed = name;
    return packed.empty();
  });
  const auto is_its_copy = [&](std::string_view image) {
    return is_same_name(image.substr(image.rfind('/') + 1), packed);
  };
  DDPM_REQUIRE(packed.empty() || std::any_of(images.begin(), images.end(), is_its_copy),
               "{} holds shards, such as {}, and also other images, such as {}; name a folder that "
               "holds only the data",
               shown(tree.path_of("")), excerpt(*shard), excerpt(images[0]));
}

void refuse_metadata_beside_shards(const Tree& tree, TreeNames metadata,
                                   const DataRequest& request) {
  const auto file = std::find_if_not(metadata.begin(), metadata.end(), may_be_another_tools);
  DDPM_REQUIRE(file == metadata.end() || request.label_column == no_metadata_column,
               "{} cannot label images that lie in shards; unpack them, or pass {}",
               shown(tree.path_of(*file)), option_name("label_column", no_metadata_column));
}

std::vector<std::string> names_as_unpacked(const Tree& tree, TreeNames images, TreeNames shards) {
  std::map<std::string_view, ShardName> names;
  std::map<std::string_view, std::optional<int>> rank_in_folder;
  bool names_tell_splits = false;
  for (const std::string_view shard : shards) {
    const ShardName& name = names[shard] = read_shard_name(shard);
    names_tell_splits |=
        rank_in_folder.emplace(name.folder, name.split.rank).first->second != name.split.rank;
  }
  std::vector<std::string> unpacked;
  for (size_t i = 0; i < images.size(); ++i) {
    const std::string_view image = images[i];
    DDPM_REQUIRE(i == 0 || sample_key(image) != sample_key(images[i - 1]),
                 "{} and {} are two images of one sample, such as a photo and its mask; unpack the "
                 "shards, and name a folder that holds only the data",
                 shown(tree.path_of(images[i - 1])), excerpt(image));
    size_t end = image.find('/');
    while (!names.contains(image.substr(0, end))) end = image.find('/', end + 1);
    const ShardName& shard = names.at(image.substr(0, end));
    const bool is_in_split = names_tell_splits && shard.split.rank;
    unpacked.push_back(fmt::format("{}{}{}{}", is_in_split ? shard.split.word : "",
                                   is_in_split ? "/" : "", shard.folder, image.substr(end + 1)));
  }
  return unpacked;
}

std::string_view sample_key(std::string_view name) {
  return name.substr(0, name.find('.', name.rfind('/') + 1));
}

}  // namespace ddpm
