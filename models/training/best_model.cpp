#include "models/training/best_model.h"

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {

BestModel::BestModel(const RunPaths& paths, const std::string& features, int64_t count,
                     bool resumes)
    : paths_(paths),
      folder_(paths.best()),
      score_({{"version", 2}, {"features", valid_utf8(features)}, {"count", count}}) {
  const Path path = folder_ / "score.json";
  if (!resumes || !std::filesystem::exists(path)) return;
  const Json stored = read_json(path);
  ConfigReader in(stored, path.string());
  // Version 1 took the first images of the data and each label in turn, which does not compare.
  is_outdated_ = in.integer("version", 1, 1, 2) == 1;
  if (is_outdated_) return;
  const std::string features_before = in.text("features", "");
  const int count_before = in.integer("count", 0, 0, INT32_MAX);
  // A folder of features may have moved with the run.
  DDPM_REQUIRE(
      Path(features_before).filename() == Path(valid_utf8(features)).filename() &&
          count_before == count,
      "{} was scored on {} samples in the features of {}, which does not compare with {} "
      "in those of {}: use the same count and features as before, or move that folder away",
      shown(folder_), count_before, printable(features_before), count, printable(features));
  distance_ = in.number("fd", INFINITY, 0, INFINITY);
}

void BestModel::replace(int64_t step, double distance,
                        const std::function<void(const Path&)>& write_model,
                        const OnNotice& on_notice) {
  if (is_outdated_) {
    on_notice(fmt::format("an earlier release scored best/ in another way, so it has moved to {}",
                          shown(move_best_aside(paths_))));
    is_outdated_ = false;
  }
  write_model(folder_);
  score_["step"] = step;
  score_["fd"] = distance;
  write_atomically(folder_ / "score.json", to_text(score_, 2) + "\n");
  distance_ = distance;
}

}  // namespace ddpm
