// The members of ModelSpec that match a model's conditions and units with those of some data.
#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/io/text.h"
#include "kernels/core/option_name.h"
#include "models/model_spec.h"

namespace ddpm {

void ModelSpec::fit_to_data(const Dataset& images) {
  const auto take = [](Units& own, const Units& given) {
    if (own.size() != given.size()) own = given;
  };
  take(units, images.units);
  take(conditions.image_units, images.condition ? images.condition->units : Units());
  const Units earlier = std::exchange(conditions.columns, images.columns);
  for (Statistics& column : conditions.columns) {
    const auto same = std::ranges::find(earlier, column.name, &Statistics::name);
    if (same == earlier.end()) continue;
    column = {same->mean,
              same->deviation,
              std::min(same->least, column.least),
              std::max(same->greatest, column.greatest),
              same->name,
              same->gain};
  }
  conditions.image_channels = !images.condition ? 0
                              : autoencoder     ? autoencoder->config().latent_channels
                                                : images.condition->shape.channels;
  fit_to_images(images.shape);
}

DataSource ModelSpec::with_own_conditions(DataSource source) const {
  if (!source.columns) source.columns = conditions.column_names();
  const int channels = autoencoder ? picture_shape().channels : conditions.image_channels;
  if (source.condition.path && !source.condition.channels && channels > 0)
    source.condition.channels = channels;
  return source;
}

Dataset ModelSpec::in_model_units(Dataset images) const {
  DDPM_REQUIRE_OPTIONS(
      units.size() == images.units.size(),
      "this model was trained {} `data_range = standard`, and this data is read {}",
      units.empty() ? "without" : "with", units.empty() ? "with it" : "otherwise");
  images.units = units;
  DDPM_REQUIRE_OPTIONS(
      Conditions{.columns = images.columns}.column_names() == conditions.column_names(),
      "this model's `condition_columns` are {}, and the data must have just those",
      excerpt(to_text(conditions.column_names()), 300));
  images.columns = conditions.columns;
  const int channels = condition_picture_channels();
  DDPM_REQUIRE_OPTIONS(channels > 0 || !images.condition,
                       "this model was trained without a `condition`, so it takes none");
  if (channels == 0) return images;
  DDPM_REQUIRE_OPTIONS(images.condition, "this model needs a `condition` for each image");
  Dataset condition = *images.condition;
  DDPM_REQUIRE(
      condition.count() == images.count() &&
          condition.shape == (ImageShape{images.shape.height, images.shape.width, channels}),
      "this model needs a condition of {} channels for each image, at the image's size", channels);
  images.condition = std::make_shared<Dataset>(condition_in_model_units(std::move(condition)));
  return images;
}

Dataset ModelSpec::condition_in_model_units(Dataset condition) const {
  DDPM_REQUIRE_OPTIONS(conditions.image_units.size() == condition.units.size(),
                       "this model was trained {} `condition_range = standard`",
                       condition.units.empty() ? "with" : "without");
  condition.units = conditions.image_units;
  return condition;
}

Data ModelSpec::in_model_units(Data data) const {
  if (data.all.count() > 0) data.all = in_model_units(data.all);
  data.train = in_model_units(data.train);
  if (data.test) data.test = in_model_units(*data.test);
  return data;
}

void ModelSpec::warn_of_other_units(const Dataset& images, const OnNotice& on_notice) const {
  const auto compare = [&](const char* what, const Units& own, const Units& found) {
    constexpr double kFar = 4;
    for (size_t i = 0; i < own.size() && own.size() == found.size(); ++i) {
      if (std::hypot(found[i].mean - own[i].mean, found[i].deviation) <= kFar * own[i].deviation)
        continue;
      on_notice(fmt::format(
          "warning: {} {} has the mean {:.6g} and the deviation {:.3g}, and the model's units are "
          "for {:.6g} and {:.3g}; are these the same units?",
          what, own[i].name.empty() ? std::to_string(i) : excerpt(own[i].name), found[i].mean,
          found[i].deviation, own[i].mean, own[i].deviation));
    }
  };
  compare("the data's channel", units, images.units);
  compare("the column", conditions.columns, images.columns);
  if (images.condition)
    compare("the condition's channel", conditions.image_units, images.condition->units);
}

}  // namespace ddpm
