// Between a flat array of parameters and the named tensors of a file. Files use PyTorch's layout
// for filters, [out, in, height, width], where the engine has [out, height, width, in].
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/io/safetensors.h"
#include "engine/nn.h"

namespace ddpm {

using Layout = std::vector<Parameters::Entry>;

Shape shape_in_file(const Parameters::Entry& entry);

// Every name gets `prefix` in front.
std::vector<NamedFloats> to_named(const Layout& layout, std::span<const float> flat,
                                  const std::string& prefix = "");

// Copies one tensor of a file to its place in `flat`.
void place_in_flat(const Parameters::Entry& entry, std::span<const float> from_file,
                   std::span<float> flat);

}  // namespace ddpm
