#include "engine/io/state_dict.h"

#include <algorithm>
#include <cmath>
#include <set>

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

void write_weights(const Path& path, const Layout& layout, std::span<const float> flat) {
  for (const auto& entry : layout) {
    DDPM_REQUIRE(all_finite(flat.subspan(entry.first, element_count(entry.shape))),
                 "{} was not written: {} holds NaN or infinite values", shown(path), entry.name);
  }
  write_safetensors(path, to_lazy(layout, flat), {{"format", "pt"}});
}

std::vector<float> read_weights(const SafetensorsFile& file, const Parameters& parameters,
                                const std::string& prefix, const std::string& source) {
  std::set<std::string> wanted;
  for (const auto& entry : parameters.entries()) {
    const auto found = file.shapes().find(*wanted.insert(prefix + entry.name).first);
    DDPM_REQUIRE(found != file.shapes().end(), "{} lacks the network's parameter {}", source,
                 entry.name);
    DDPM_REQUIRE(found->second == shape_in_file(entry), "{}: {} is {}, but the network needs {}",
                 source, entry.name, describe(found->second), describe(shape_in_file(entry)));
  }
  for (const auto& [name, shape] : file.shapes()) {
    DDPM_REQUIRE(!name.starts_with(prefix) || wanted.contains(name),
                 "{} holds {}, which is no parameter of the network", source,
                 excerpt(name.substr(prefix.size())));
  }
  std::vector<float> flat(parameters.flat_size());
  for (const auto& entry : parameters.entries()) {
    const std::vector<float> values = file.floats(prefix + entry.name);
    DDPM_REQUIRE(all_finite(values), "{}: {} holds NaN or infinite values", source, entry.name);
    place_in_flat(entry, values, flat);
  }
  return flat;
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace ddpm
