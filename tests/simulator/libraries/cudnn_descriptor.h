// cuDNN's one kind of object: lists of numbers, or of other descriptors, by attribute.
#pragma once

#include <cudnn.h>

#include "tests/simulator/libraries/products.h"

namespace simulator {

using Attribute = cudnnBackendAttributeName_t;
struct Convolution;

struct Descriptor {
  cudnnBackendDescriptorType_t kind;
  std::map<Attribute, std::vector<int64_t>> numbers = {};  // for floats, their bits
  std::map<Attribute, std::vector<Descriptor>> parts = {};
  bool is_final = true, has_run = false;
  std::shared_ptr<const Convolution> plan = nullptr;  // of an engine's configuration

  int64_t number(Attribute name, size_t i = 0) const { return element(numbers, name, i); }
  const Descriptor& part(Attribute name, size_t i = 0) const { return element(parts, name, i); }

 private:
  template <class T>
  static const T& element(const std::map<Attribute, std::vector<T>>& all, Attribute name,
                          size_t i) {
    require(all.contains(name) && i < all.at(name).size(), "cuDNN: attribute {} is not set", +name);
    return all.at(name)[i];
  }
};

// A graph that the stand-in can run: one pass of a convolution, and tensors added to its result.
struct Convolution {
  enum Pass { kForward, kDataGradient, kWeightGradient };

  // Reports a graph that cuDNN's documents do not allow.
  explicit Convolution(const Descriptor& graph);
  void run(const Descriptor& operands, GlobalMemory& memory, Counts& counts) const;

  Pass pass = kForward;
  Descriptor x, w, y;  // y is where the last sum goes
  std::vector<Descriptor> addends;
  int64_t padding[2], stride[2];
  bool has_uneven_padding = false;
  Number type;
  uint64_t operand_bytes = 0;
  Method method = {};
};

}  // namespace simulator
