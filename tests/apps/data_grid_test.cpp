#include <set>

#include "tests/apps/program.h"

#ifdef DDPM_WITH_VIPS

namespace ddpm::test {
namespace {

using DataGrid = ProgramTest;

TEST_F(DataGrid, ShowsEveryClassUnlessToldWhichImagesToPick) {
  for (int i = 0; i < 72; ++i) {
    const int label = std::max(i - 69, 0);
    write_file(folder / fmt::format("sorted/{}/{}.png", label, i), png_file(1, 1, {50 * label}));
  }
  const auto classes_shown = [&](const std::string& flags) {
    ddpm("data --data sorted --out grid.png " + flags);
    ddpm("data --data grid.png --out grid.npy");
    std::set<float> levels;
    for (const float level : images("grid.npy")) {
      if (level < 0) levels.insert(level);  // the gaps are white
    }
    return levels.size();
  };
  EXPECT_EQ(classes_shown(""), 3U);
  EXPECT_EQ(classes_shown("--count 4"), 3U);
  EXPECT_EQ(classes_shown("--pick first"), 1U);
}

}  // namespace
}  // namespace ddpm::test

#endif
