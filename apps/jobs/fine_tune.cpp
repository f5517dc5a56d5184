#include "apps/jobs/fine_tune.h"

#include <algorithm>
#include <map>

#include "engine/io/text.h"

namespace ddpm {
namespace {

constexpr int kNewRow = -1;

// For each class, the row that it had before.
std::vector<int> rows_before(const std::vector<std::string>& names, const ModelSpec& before) {
  std::map<std::string, int> known;
  // With no names to go by, as many classes as before are taken for the same ones.
  const bool goes_by_place =
      before.class_names.empty() && before.class_count() == std::ssize(names);
  for (int row = 0; row < before.class_count(); ++row) {
    known.emplace(goes_by_place                ? names[row]
                  : before.class_names.empty() ? std::to_string(row)
                                               : before.class_names[row],
                  row);
  }
  std::vector<int> rows;
  rows.reserve(names.size());
  for (const std::string& name : names)
    rows.push_back(known.contains(name) ? known[name] : kNewRow);
  return rows;
}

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

}  // namespace

void take_trained_weights(const Model& model, PipelineFolder& folder, const ModelSpec& before,
                          const Job& job) {
  if (!model.spec().takes_labels()) return folder.assign_weights(model.parameters());
  const std::vector<std::string>& names = model.spec().class_names;
  std::vector<int> rows = rows_before(names, before);
  std::vector<std::string> fresh;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == kNewRow) fresh.push_back(names[i]);
  }
  const size_t kept = names.size() - fresh.size();
  if (!fresh.empty() || static_cast<int>(kept) < before.class_count()) {
    const std::string known = before.class_count() == 0
                                  ? "the model had none"
                                  : fmt::format("{} of the model's {} classes keep their rows",
                                                kept, before.class_count());
    job.notice(fmt::format("labels: {}{}", known,
                           fresh.empty() ? "" : "; new are " + excerpt(to_text(fresh), 400)));
  }
  rows.push_back(kNewRow);  // for "no label"
  folder.assign_weights(model.parameters(), [&](const std::vector<float>& table, int64_t width) {
    const std::vector<float> neutral = neutral_row(table, width, before);
    std::vector<float> changed;
    for (const int row : rows) {
      const float* from = row == kNewRow ? neutral.data() : &table[row * width];
      changed.insert(changed.end(), from, from + width);
    }
    return changed;
  });
}

}  // namespace ddpm
