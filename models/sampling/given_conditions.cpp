#include "models/sampling/given_conditions.h"

#include <algorithm>
#include <cmath>

#include "engine/io/text.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

size_t column_named(const Units& columns, const std::string& name) {
  auto found = std::ranges::find(columns, name, &Statistics::name);
  if (found == columns.end()) {
    found = std::ranges::find_if(columns, [&](const Statistics& column) {
      return caseless_name(column.name) == caseless_name(name);
    });
  }
  return found - columns.begin();
}

void notice_if_far_outside(const Statistics& column, double value, const Job& job) {
  const double margin = (column.greatest - column.least) / 10;
  if (value >= column.least - margin && value <= column.greatest + margin) return;
  job.notice(fmt::format(
      "warning: {} = {} is far outside the range that the model was trained on, {:.6g} to {:.6g}",
      excerpt(column.name), value, column.least, column.greatest));
}

std::vector<float> standard_values(const SampleRequest::Values& given, const Conditions& conditions,
                                   const Job& job) {
  const Units& columns = conditions.columns;
  const std::string names = excerpt(to_text(conditions.column_names()), 300);
  DDPM_REQUIRE_OPTIONS(!columns.empty(),
                       "this model was trained without numbers, so it takes no `condition_values`");
  size_t rows = 1;
  for (const auto& [name, list] : given) rows = std::max(rows, list.size());
  std::vector<float> values(rows * columns.size(), NAN);
  for (const auto& [name, list] : given) {
    const size_t place = column_named(columns, name);
    DDPM_REQUIRE(place < columns.size(), "this model has no column \"{}\", only {}", excerpt(name),
                 names);
    DDPM_REQUIRE_OPTIONS(std::isnan(values[place]), "`condition_values` gives {} twice",
                         excerpt(name));
    DDPM_REQUIRE_OPTIONS(list.size() == 1 || list.size() == rows,
                         "`condition_values` gives {} values for {}: give one, or {}", list.size(),
                         excerpt(name), rows);
    for (size_t row = 0; row < rows; ++row) {
      const double value = list[row % list.size()];
      values[row * columns.size() + place] = columns[place].standard(value);
      DDPM_REQUIRE(std::isfinite(columns[place].standard(value)), "{} cannot be {}", excerpt(name),
                   value);
    }
    const auto [least, greatest] = std::ranges::minmax(list);
    notice_if_far_outside(columns[place], least, job);
    if (greatest != least) notice_if_far_outside(columns[place], greatest, job);
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    DDPM_REQUIRE_OPTIONS(!std::isnan(values[i]),
                         "`condition_values` lacks {}: the model needs all of {}",
                         excerpt(columns[i].name), names);
  }
  return values;
}

}  // namespace

GivenConditions GivenConditions::of(const Dataset& data) {
  return {data.condition ? std::optional(*data.condition) : std::nullopt,
          data.standard_numbers(0, data.count())};
}

GivenConditions read_given_conditions(const SampleRequest& request, const ModelSpec& spec,
                                      ImageShape shape, const Job& job) {
  const Conditions& conditions = spec.conditions;
  const ConditionSource& source = request.condition;
  const auto go_without = [&](const std::string& option) {
    DDPM_REQUIRE(conditions.can_be_dropped, "this model needs {}, as it was always trained with it",
                 option);
    job.notice(fmt::format(
        "this model takes {}; as none is given, the samples are not conditioned on it", option));
  };
  GivenConditions given;
  if (!request.condition_values.empty()) {
    given.numbers = standard_values(request.condition_values, conditions, job);
  } else if (!conditions.columns.empty()) {
    go_without(option_message("`condition_values` for {}",
                              excerpt(to_text(conditions.column_names()), 300)));
  }
  if (!source.path) {
    DDPM_REQUIRE_OPTIONS(!source.layout && !source.range,
                         "`condition_layout` and `condition_range` need a `condition`");
    if (conditions.image_channels > 0) go_without(option_name("condition"));
    return given;
  }
  DDPM_REQUIRE_OPTIONS(conditions.image_channels > 0,
                       "this model was trained without a `condition`, so it takes none");
  shape.channels = spec.condition_picture_channels();
  DataReading reading =
      spec.training ? spec.training->condition_reading.value_or(DataReading()) : DataReading();
  if (!conditions.image_units.empty()) reading.range = standard_range;
  const Dataset images = read_conditions_to_sample(source, shape, reading, job);
  given.images = spec.condition_in_model_units(images);
  Dataset as_data;
  as_data.condition = std::make_shared<Dataset>(images);
  spec.warn_of_other_units(as_data, job.notice);
  return given;
}

void append_condition(const Conditions& conditions, int64_t pixels, std::span<const float> image,
                      std::span<const float> numbers, std::vector<float>& to) {
  const int64_t channels = conditions.image_channels, first = std::ssize(to);
  to.resize(first + pixels * conditions.channels());
  for (int64_t i = 0; i < pixels; ++i) {
    float* pixel = &to[first + i * conditions.channels()];
    if (!image.empty()) std::copy_n(&image[i * channels], channels, pixel);
    if (!numbers.empty()) *std::ranges::copy(numbers, pixel + channels).out = 1;
  }
}

}  // namespace ddpm
