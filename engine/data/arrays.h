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
  bool is_test = false;
  // As CIFAR and downsampled ImageNet are: each image may be a row of three square planes.
  bool may_be_rows = false;
  std::vector<std::function<ArrayReader()>> columns = std::vector<std::function<ArrayReader()>>();
};

// The parts of the test split come last.
Source array_source(std::vector<std::string> files, std::vector<ArrayPair> parts);

// "0", "1", …
std::vector<std::string> numbered_classes(int count);

}  // namespace ddpm
