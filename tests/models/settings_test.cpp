// The table of training options, and its layers.
#include "models/training/settings.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

// Another value than the option has now.
Json other_value(const TrainOption& option, const Json& now) {
  switch (option.type) {
    case TrainOption::Type::flag:
      return now != true;
    case TrainOption::Type::integer:
      return static_cast<int64_t>(option.least) + 7;
    case TrainOption::Type::number:
      return option.least + 0.375;
    case TrainOption::Type::list:
      return Json::array({"a \"b\"."});
    default:
      return option.words.empty() ? "été \\ \"x\"" : option.words[option.words[1] == now ? 0 : 1];
  }
}

TEST(TrainSettings, EachMemberGoesThroughTomlAndOnlyFixedOnesStopAResume) {
  const Settings base = {{"optimizer", "muon"},  {"muon-lr", 0.5},         {"loss", "min-snr"},
                         {"lr-decay", "cosine"}, {"draw-t", "log-normal"}, {"conditional", true},
                         {"fd-every", 3}};
  const Settings before = settings_of(trainer_options(base));
  for (const TrainOption& option : train_options()) {
    if (!option.read || option.on_resume == OnResume::not_stored) continue;
    SCOPED_TRACE(option.key);
    const Json value = other_value(option, before.value(option.key, Json()));
    const TrainerOptions options = trainer_options(overlay({{option.key, value}}, base));
    const Settings now = parse_settings(settings_toml(settings_of(options)), "stored");
    EXPECT_EQ(now.at(option.key), value);
    if (option.on_resume == OnResume::fixed) {
      EXPECT_REFUSED(check_resume(now, before), option.key + " from");
    } else {
      EXPECT_NO_THROW(check_resume(now, before));
    }
  }
}

TEST(TrainSettings, ALayerDropsWhatItLeavesNoUseFor) {
  const Settings file = {{"beta-end", 0.03}, {"steps", 3}, {"decay-share", 0.5}};
  EXPECT_EQ(overlay({{"schedule", "cosine"}, {"lr-decay", "none"}}, file),
            (Settings{{"schedule", "cosine"}, {"lr-decay", "none"}, {"steps", 3}}));
  EXPECT_REFUSED(trainer_options(file), "`decay_share` needs `rate_decay = linear or cosine`");
}

}  // namespace
}  // namespace ddpm::test
