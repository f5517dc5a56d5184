// Holding launches against the CPU: that wrong variants are caught, and only they.
#include "engine/check/lockstep.h"

#include <gmock/gmock.h>

#include "engine/ops/randomness.h"
#include "kernels/nn/elementwise.h"
#include "kernels/nn/tick.h"
#include "kernels/tuning/observer.h"
#include "tests/support/tensors.h"

namespace ddpm::test {
namespace {

using kernels::Combine;
using ::testing::ElementsAre;

void combine_rightly(Device& device, const Combine& args) { kernels::combine(device, args); }

template <int kPartsInAThousand>
void combine_too_much(Device& device, const Combine& args) {
  Combine larger = args;
  larger.a *= 1 + kPartsInAThousand / 1000.0F;
  kernels::combine(device, larger);
}

void combine_all_but_the_last(Device& device, const Combine& args) {
  Combine shorter = args;
  shorter.count -= 1;
  kernels::combine(device, shorter);
}

// Too small a part of the whole to move its norm.
void combine_the_first_wrongly(Device& device, const Combine& args) {
  kernels::combine(device, args);
  Combine first = args;
  first.count = 1;
  first.c = 0.01F;
  kernels::combine(device, first);
}

class Lockstep : public WithDevice {
 protected:
  // The planted variant comes first, and a right kernel reads its result.
  static std::vector<Agreement> table_with(void (*planted)(Device&, const Combine&),
                                           DType type = DType::f32) {
    const Kernel<Combine> triple = {"triple", {{{"planted", planted}, {"plain", combine_rightly}}}};
    return table_of([&] {
      const Tensor x = Tensor::randn({1 << 14}, 1, type), y = Tensor::empty(x.shape(), type);
      launch(triple, [=](Operands& use) {
        return Combine{x.count(), use.write(y), use.read(x), {}, 3, 0, 0};
      });
      silu(y);
    });
  }

  static std::vector<Agreement> table_of(const std::function<void()>& record) {
    std::vector<Agreement> table;
    compare_launches([&] { return std::make_shared<Program>(record); }, table);
    return table;
  }

  static std::vector<std::string> rows_that(bool pass, const std::vector<Agreement>& table) {
    std::vector<std::string> names;
    for (const Agreement& row : table) {
      if (row.passes() == pass) names.push_back(row.name + "/" + row.variant);
    }
    return names;
  }
};

TEST_P(Lockstep, RightVariantsHoldAndEachGetsARow) {
  const std::vector<Agreement> table = table_with(combine_rightly);
  EXPECT_THAT(rows_that(false, table), ElementsAre());
  EXPECT_THAT(rows_that(true, table),
              ::testing::IsSupersetOf({"triple/planted", "triple/plain", "silu/plain"}));
  EXPECT_TRUE(device->tuning.variants.empty());
}

TEST_P(Lockstep, OnlyTheWrongVariantIsBlamed) {
  for (const auto wrong :
       {combine_too_much<1>, combine_all_but_the_last, combine_the_first_wrongly}) {
    EXPECT_THAT(rows_that(false, table_with(wrong)), ElementsAre("triple/planted"));
  }
  const Agreement row = table_with(combine_too_much<1>).at(0);
  EXPECT_NEAR(row.error, 1e-3, 1e-6);
  EXPECT_THAT(row.note, ::testing::StartsWith("f32[16384]: its error is 0.1%: element "));
}

TEST_P(Lockstep, Bf16MayRoundAnotherWayButNoMore) {
  DDPM_USE_PRECISION_OR_SKIP(bf16);
  EXPECT_THAT(rows_that(false, table_with(combine_too_much<1>, DType::bf16)), ElementsAre());
  EXPECT_THAT(rows_that(false, table_with(combine_too_much<15>, DType::bf16)),
              ElementsAre("triple/planted"));
}

TEST_P(Lockstep, AWrongCounterIsCaught) {
  const auto once = [](Device& on, const kernels::Tick& args) { kernels::tick(on, args); };
  const auto twice = [](Device& on, const kernels::Tick& args) {
    for (int i = 0; i < 2; ++i) kernels::tick(on, args);
  };
  const Kernel<kernels::Tick> count = {"count", {{{"twice", twice}, {"plain", once}}}};
  const auto table = table_of([&] {
    launch(count, [randomness = Randomness(0)](Operands& use) {
      return kernels::Tick{RandomnessInternals::clock(use, randomness)};
    });
  });
  EXPECT_THAT(rows_that(false, table), ElementsAre("count/twice"));
}

TEST_P(Lockstep, ResultsThatAreNotFiniteOnBothSidesDoNotAgree) {
  device->tuning.for_gpu = true;  // which leaves one variant
  const auto table = table_of([] { silu(Tensor::from({1, NAN, 3}, {3})); });
  EXPECT_THAT(rows_that(true, table), ElementsAre());
  EXPECT_THAT(rows_that(false, table), ElementsAre("silu/plain"));
}

DDPM_ON_EACH_DEVICE(Lockstep);

}  // namespace
}  // namespace ddpm::test
