// Between a flat array of parameters and the named tensors of a file. Files use PyTorch's layout
// for filters, [out, in, height, width], where the engine has [out, height, width, in].
#pragma once

#include <functional>
#include <map>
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
void write_weights(const Path& path, const Layout& layout, std::span<const float> flat,
                   Metadata metadata = {});

// The tensors of one file, or of several shards, that start with a prefix. The files must outlive
// it.
class StoredWeights {
 public:
  // From the name in a file, less the prefix, to the parameter's.
  using Rename = std::function<std::string(std::string)>;

  explicit StoredWeights(const SafetensorsFile& file, const std::string& prefix = "")
      : StoredWeights({&file}, prefix, nullptr) {}
  StoredWeights(const std::vector<const SafetensorsFile*>& files, const std::string& prefix,
                const Rename& rename);

  std::vector<std::string> names() const;
  // These refuse a tensor that is missing, has another shape, or is not finite.
  const Shape& shape(const std::string& name) const;
  std::vector<float> read(const std::string& name, const Shape& wanted) const;
  // The parameters' flat array. It also refuses a tensor that is no parameter. Every name and shape
  // is checked before anything is allocated.
  std::vector<float> flat(const Parameters& parameters) const;

 private:
  struct Place {
    const SafetensorsFile* file;
    std::string name;
  };
  const Place& find(const std::string& name) const;
  const Place& find(const std::string& name, const Shape& wanted) const;

  std::string source_;
  std::map<std::string, Place> places_;
};

bool all_finite(std::span<const float> values);

}  // namespace ddpm
