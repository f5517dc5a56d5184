// Arrays of images and labels, whichever format held them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/data/source.h"
#include "engine/io/array.h"

namespace ddpm {

// Openers, since finding the range of floats takes a pass of its own.
struct ArrayPair {
  std::function<ArrayReader()> images;
  std::function<ArrayReader()> labels;  // empty where there are none
};

Source array_source(std::vector<std::string> files, ArrayPair train, std::optional<ArrayPair> test);

// "0", "1", …
std::vector<std::string> numbered_classes(int count);

}  // namespace ddpm
