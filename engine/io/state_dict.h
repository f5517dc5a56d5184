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
// The same, for as long as `layout` and `flat` live.
std::vector<LazyFloats> to_lazy(const Layout& layout, std::span<const float> flat,
                                const std::string& prefix = "");

// Copies one tensor of a file to its place in `flat`.
void place_in_flat(const Parameters::Entry& entry, std::span<const float> from_file,
                   std::span<float> flat);

// A file of these weights alone, which PyTorch can load. Refuses values that are not finite.
void write_weights(const Path& path, const Layout& layout, std::span<const float> flat);

// The flat array of the file's tensors that start with `prefix`. They must be just the parameters,
// in their shapes, and finite. `source` names the file in errors.
std::vector<float> read_weights(const SafetensorsFile& file, const Parameters& parameters,
                                const std::string& prefix, const std::string& source);

bool all_finite(std::span<const float> values);

}  // namespace ddpm
