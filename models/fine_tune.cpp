#include "models/fine_tune.h"

#include <algorithm>
#include <numeric>

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/random.h"
#include "models/architectures.h"

namespace ddpm {
namespace {

// What draws any image: the row for "no label", or else the classes' mean. With no table it is
// zero, and a table may have that row alone.
std::vector<float> neutral_row(const std::vector<float>& table, int64_t width,
                               const ModelSpec& before) {
  if (!table.empty() && before.knows_no_label) return {table.end() - width, table.end()};
  std::vector<float> mean(width);
  for (int64_t i = 0; i < before.class_count() * width; ++i) {
    mean[i % width] += table[i] / static_cast<float>(before.class_count());
  }
  return mean;
}

// Rows that start alike get alike gradients, and at a fine-tuning rate they barely part. So each
// starts as far from the neutral row as a new network's rows lie apart.
std::vector<float> new_row(const std::vector<float>& neutral, uint64_t seed, size_t place) {
  constexpr uint32_t kStepNeverReached = UINT32_MAX;
  std::vector<float> row(neutral.size());
  Random{seed, kStepNeverReached, 0, static_cast<uint32_t>(place)}.fill_normal(row);
  for (size_t i = 0; i < row.size(); ++i) row[i] += neutral[i];
  return row;
}

void tell_of_classes(const std::vector<std::string>& names, const std::vector<int>& rows,
                     const ModelSpec& before, const OnNotice& on_notice) {
  std::vector<std::string> fresh;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == kUnknownClass) fresh.push_back(names[i]);
  }
  const size_t kept = names.size() - fresh.size();
  if (fresh.empty() && static_cast<int>(kept) == before.class_count()) return;
  const std::string known =
      before.class_count() == 0
          ? "the model had none"
          : fmt::format("{} of the model's {} classes keep their rows", kept, before.class_count());
  on_notice(fmt::format("labels: {}{}", known,
                        fresh.empty() ? "" : "; new are " + excerpt(to_text(fresh), 400)));
}

// The rows for the model's classes and then for "no label", from the table that it had before.
std::vector<float> changed_table(const std::vector<float>& table, const std::vector<float>& neutral,
                                 const std::vector<int>& rows, int earlier_classes, uint64_t seed) {
  const int64_t width = std::ssize(neutral);
  std::vector<float> changed;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::vector<float> row =
        rows[i] == kUnknownClass
            ? new_row(neutral, seed, earlier_classes + i)
            : std::vector(table.begin() + rows[i] * width, table.begin() + (rows[i] + 1) * width);
    changed.insert(changed.end(), row.begin(), row.end());
  }
  changed.insert(changed.end(), neutral.begin(), neutral.end());
  return changed;
}

// For each input channel, its place in the earlier network's input, or −1 if it is new.
std::vector<int> input_places(const ModelSpec& now, const ModelSpec& before) {
  const int noised = now.noised_shape().channels;
  std::vector<int> places(noised);
  std::iota(places.begin(), places.end(), 0);
  for (const int place : now.conditions.places_in(before.conditions))
    places.push_back(place < 0 ? -1 : noised + place);
  return places;
}

// A new channel gets zeros, so that it changes nothing yet. One that goes is as if it was dropped.
std::vector<float> changed_inputs(const std::vector<float>& weight, int earlier_channels,
                                  const std::vector<int>& places) {
  std::vector<float> changed;
  for (size_t row = 0; row < weight.size(); row += earlier_channels) {
    for (const int place : places) changed.push_back(place < 0 ? 0 : weight[row + place]);
  }
  return changed;
}

const Parameters::Entry* entry_named(const Parameters& parameters, const std::string& name) {
  const auto found = std::ranges::find(parameters.entries(), name, &Parameters::Entry::name);
  return found == parameters.entries().end() ? nullptr : &*found;
}

}  // namespace

void take_trained_weights(const Model& model, PipelineFolder& folder, const ModelSpec& before,
                          uint64_t seed, const OnNotice& on_notice) {
  const Model earlier(before);  // only for its layout
  const std::vector<float> trained = folder.read_weights(earlier.parameters());
  const auto values_of = [&](const Parameters::Entry& entry) {
    const auto first = trained.begin() + entry.first;
    return std::vector(first, first + element_count(entry.shape));
  };
  const Architecture& architecture = architecture_of(before.network);
  const Parameters& parameters = model.parameters();
  const std::vector<std::string>& names = model.spec().class_names;
  const std::vector<int> rows = before.rows_of_classes(names);
  const auto neutral_of = [&](const Parameters::Entry* table, int64_t width) {
    const bool was_read =
        table && (before.takes_labels() || architecture.reads_table_without_labels);
    return neutral_row(was_read ? values_of(*table) : std::vector<float>(), width, before);
  };
  DDPM_REQUIRE(!architecture.label_table.empty() || names == before.class_names,
               "the classes of a {} cannot change, as it names no label_table", architecture.name);
  if (model.spec().takes_labels()) {
    tell_of_classes(names, rows, before, on_notice);
  } else if (before.takes_labels()) {
    on_notice(fmt::format("labels: the new model takes none, and starts from {}",
                          before.knows_no_label ? "the row for \"no label\"" : "the mean row"));
  }

  const std::vector<int> inputs = input_places(model.spec(), before);
  if (inputs != input_places(before, before)) {
    DDPM_REQUIRE(!architecture.input_weight.empty(),
                 "the conditions of a {} cannot change, as it names no input_weight",
                 architecture.name);
    const int64_t fresh = std::ranges::count(inputs, -1);
    on_notice(fmt::format(
        "conditions: {} input channels are new and start with no effect, and {} are dropped", fresh,
        before.network.image.channels - (std::ssize(inputs) - fresh)));
  }

  const bool reads_table = model.spec().takes_labels() || architecture.reads_table_without_labels;
  std::vector<float> flat(parameters.flat_size());
  for (const Parameters::Entry& entry : parameters.entries()) {
    const Parameters::Entry* same = entry_named(earlier.parameters(), entry.name);
    std::vector<float> values = same ? values_of(*same) : std::vector<float>();
    if (entry.name == architecture.input_weight)
      values = changed_inputs(values, before.network.image.channels, inputs);
    if (is_label_table(before.network, entry.name)) {
      values = changed_table(values, neutral_of(same, entry.shape.back()), rows,
                             before.class_count(), seed);
      if (!reads_table) values.assign(element_count(entry.shape), 0);
    }
    DDPM_REQUIRE(std::ssize(values) == element_count(entry.shape),
                 "on this data the network needs {} as {}, which {} does not have", entry.name,
                 describe(entry.shape), printable(folder.name()));
    std::ranges::copy(values, &flat[entry.first]);
  }
  // A table that is no longer read leaves its neutral row in a bias.
  for (const Parameters::Entry& table : earlier.parameters().entries()) {
    if (reads_table || !before.takes_labels() || !is_label_table(before.network, table.name))
      continue;
    const std::vector<float> neutral = neutral_of(&table, table.shape.back());
    const Parameters::Entry* bias = entry_named(parameters, architecture.label_bias);
    DDPM_REQUIRE(bias && element_count(bias->shape) == std::ssize(neutral),
                 "a {} cannot drop its labels, as it names no label_bias", architecture.name);
    for (size_t i = 0; i < neutral.size(); ++i) flat[bias->first + i] += neutral[i];
  }
  model.parameters().assign(flat);
}

}  // namespace ddpm
