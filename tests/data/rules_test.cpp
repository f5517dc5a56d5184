// Stored runs resume only if each version of the rules goes on giving the same data. Every archive
// in stored/sets.tar.gz shows something that a later version changed. expected.json has what the
// release that brought a version made of it, packed and unpacked, less what it refused. Neither is
// made again.
#include <fmt/core.h>

#include "engine/io/json.h"
#include "tests/data/fixture.h"

#if defined(DDPM_WITH_VIPS) && defined(DDPM_WITH_CSV)

namespace ddpm::test {
namespace {

using StoredRules = DataTest;

TEST_F(StoredRules, EachVersionGivesWhatItsReleaseGave) {
  const Path stored = Path(DDPM_SOURCE_DIR) / "tests/data/stored";
  const std::string unpack = fmt::format(
      "tar -xzf '{}' -C '{}' && cd '{}' && for a in *.tar; do tar -xf $a; done",
      (stored / "sets.tar.gz").native(), folder.path().native(), folder.path().native());
  ASSERT_EQ(std::system(unpack.c_str()), 0);
  const Json versions = read_json(stored / "expected.json");
  ASSERT_EQ(versions.size(), newest_data_rules);
  request.height = request.width = 8;
  request.channels = 3;
  for (const auto& version : versions.items()) {
    request.rules = std::stoi(version.key());
    for (const auto& set : version.value().items()) {
      const Data data = load(set.key());
      EXPECT_EQ(Json({data.train.fingerprint(), data.all.count(), data.all.class_names}),
                set.value())
          << set.key() << " by version " << request.rules;
    }
  }
}

}  // namespace
}  // namespace ddpm::test

#endif
