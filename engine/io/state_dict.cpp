#include "engine/io/state_dict.h"

#include <algorithm>
#include <cmath>

#include "engine/io/array.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// [count, rows, columns] to [count, columns, rows]
void transpose_each(const float* from, float* to, int64_t count, int64_t rows, int64_t columns) {
  const size_t size = rows * columns;
  for (int64_t i = 0; i < count; ++i) {
    transpose_values({from + i * size, size}, rows, columns, to + i * size);
  }
}

}  // namespace

Shape shape_in_file(const Parameters::Entry& entry) {
  const Shape& s = entry.shape;
  return s.size() == 4 ? Shape{s[0], s[3], s[1], s[2]} : s;
}

std::vector<LazyFloats> to_lazy(const Layout& layout, std::span<const float> flat,
                                const std::string& prefix) {
  std::vector<LazyFloats> tensors;
  for (const auto& entry : layout) {
    const auto in_file_order = [&entry, flat] {
      const Shape& s = entry.shape;
      const auto own = flat.subspan(entry.first, element_count(s));
      std::vector<float> values(own.begin(), own.end());
      if (s.size() == 4) transpose_each(own.data(), values.data(), s[0], s[1] * s[2], s[3]);
      return values;
    };
    tensors.push_back({prefix + entry.name, shape_in_file(entry), in_file_order});
  }
  return tensors;
}

std::vector<NamedFloats> to_named(const Layout& layout, std::span<const float> flat,
                                  const std::string& prefix) {
  std::vector<NamedFloats> tensors;
  for (const LazyFloats& tensor : to_lazy(layout, flat, prefix))
    tensors.push_back({tensor.name, tensor.shape, tensor.values()});
  return tensors;
}

void place_in_flat(const Parameters::Entry& entry, std::span<const float> from_file,
                   std::span<float> flat) {
  const Shape& s = entry.shape;
  if (s.size() == 4) {
    transpose_each(from_file.data(), &flat[entry.first], s[0], s[3], s[1] * s[2]);
  } else {
    std::ranges::copy(from_file, &flat[entry.first]);
  }
}

void write_weights(const Path& path, const Layout& layout, std::span<const float> flat,
                   Metadata metadata) {
  for (const auto& entry : layout) {
    DDPM_REQUIRE(all_finite(flat.subspan(entry.first, element_count(entry.shape))),
                 "{} was not written: {} holds NaN or infinite values", shown(path), entry.name);
  }
  metadata["format"] = "pt";
  write_safetensors(path, to_lazy(layout, flat), metadata);
}

StoredWeights::StoredWeights(const std::vector<const SafetensorsFile*>& files,
                             const std::string& prefix, const Rename& rename)
    : source_(shown(files.size() == 1 ? files[0]->path() : files.at(0)->path().parent_path())) {
  for (const SafetensorsFile* file : files) {
    for (const auto& [stored, shape] : file->shapes()) {
      if (!stored.starts_with(prefix)) continue;
      std::string name = stored.substr(prefix.size());
      if (rename) name = rename(name);
      DDPM_REQUIRE(places_.emplace(name, Place{file, stored}).second,
                   "{}: the tensor {} is there twice", shown(file->path()), excerpt(name, 200));
    }
  }
}

const StoredWeights::Place& StoredWeights::find(const std::string& name) const {
  DDPM_REQUIRE(places_.contains(name), "{} lacks the tensor {}", source_, name);
  return places_.at(name);
}

const StoredWeights::Place& StoredWeights::find(const std::string& name,
                                                const Shape& wanted) const {
  const Place& place = find(name);
  DDPM_REQUIRE(shape(name) == wanted, "{}: the tensor {} is {}, but the network needs {}",
               shown(place.file->path()), name, describe(shape(name)), describe(wanted));
  return place;
}

std::vector<std::string> StoredWeights::names() const {
  std::vector<std::string> all;
  all.reserve(places_.size());
  for (const auto& [name, place] : places_) all.push_back(name);
  return all;
}

const Shape& StoredWeights::shape(const std::string& name) const {
  const Place& place = find(name);
  return place.file->shapes().at(place.name);
}

std::vector<float> StoredWeights::read(const std::string& name, const Shape& wanted) const {
  const Place& place = find(name, wanted);
  std::vector<float> values = place.file->floats(place.name);
  DDPM_REQUIRE(all_finite(values), "{}: the tensor {} holds NaN or infinite values",
               shown(place.file->path()), name);
  return values;
}

std::vector<float> StoredWeights::flat(const Parameters& parameters) const {
  std::map<std::string, Place> unused = places_;
  for (const auto& entry : parameters.entries()) {
    find(entry.name, shape_in_file(entry));
    unused.erase(entry.name);
  }
  DDPM_REQUIRE(unused.empty(), "{} holds the tensor {}, which is no parameter of the network",
               shown(unused.begin()->second.file->path()), excerpt(unused.begin()->first, 200));
  std::vector<float> values(parameters.flat_size());
  for (const auto& entry : parameters.entries())
    place_in_flat(entry, read(entry.name, shape_in_file(entry)), values);
  return values;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace ddpm
