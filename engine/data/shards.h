// WebDataset's shards: tars that together hold one tree, and whose names differ only in their
// numbers and in the words of splits.
#pragma once

#include "engine/data/dataset.h"
#include "engine/data/tree.h"

namespace ddpm {

// Each of these refuses where it is in doubt which files are the data.
void refuse_unlike_shards(const Tree& tree, TreeNames tars);
void refuse_shards_beside_images(const Tree& tree, TreeNames tars, TreeNames images);
void refuse_metadata_beside_shards(const Tree& tree, TreeNames metadata,
                                   const DataRequest& request);

// The names that the images of a shard_tree would have if each shard were unpacked where it lies.
// Where the shards' own names tell their splits, those become folders.
std::vector<std::string> names_as_unpacked(const Tree& tree, TreeNames images, TreeNames shards);

// All before the first dot of the file's own name. The files of one sample share it.
std::string_view sample_key(std::string_view name);

}  // namespace ddpm
