#include "models/fine_tune.h"

#include "engine/io/text.h"
#include "kernels/core/check.h"
#include "kernels/core/random.h"

namespace ddpm {
namespace {

// What draws any image: the row for "no label", or else the classes' mean. With no table it is
// zero.
std::vector<float> neutral_row(const std::vector<float>& table, int64_t width,
                               const ModelSpec& before) {
  if (before.takes_labels() && before.knows_no_label) return {table.end() - width, table.end()};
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

}  // namespace

void take_trained_weights(const Model& model, PipelineFolder& folder, const ModelSpec& before,
                          uint64_t seed, const OnNotice& on_notice) {
  if (!model.spec().takes_labels() && !before.takes_labels())
    return folder.assign_weights(model.parameters());
  const std::vector<std::string>& names = model.spec().class_names;
  const std::vector<int> rows = before.rows_of_classes(names);
  if (model.spec().takes_labels()) {
    tell_of_classes(names, rows, before, on_notice);
  } else {
    on_notice(fmt::format("labels: the new model takes none, and starts from {}",
                          before.knows_no_label ? "the row for \"no label\"" : "the mean row"));
  }
  folder.assign_weights(model.parameters(), [&](const std::vector<float>& table, int64_t width) {
    const std::vector<float> neutral = neutral_row(table, width, before);
    std::vector<float> changed;
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::vector<float> row =
          rows[i] == kUnknownClass
              ? new_row(neutral, seed, before.class_count() + i)
              : std::vector(table.begin() + rows[i] * width, table.begin() + (rows[i] + 1) * width);
      changed.insert(changed.end(), row.begin(), row.end());
    }
    changed.insert(changed.end(), neutral.begin(), neutral.end());  // for "no label"
    return changed;
  });
}

}  // namespace ddpm
