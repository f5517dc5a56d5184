// The random numbers. Seeds are fixed, and every bound is 4.5 standard errors.
#include "kernels/core/random.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace ddpm::test {
namespace {

constexpr double kStandardErrors = 4.5;
constexpr int kNormalDraws = 1 << 18;

std::vector<float> normals_of(const Random& random) {
  std::vector<float> values(kNormalDraws);
  random.fill_normal(values);
  return values;
}

template <class Term>
double mean_over(int count, Term term) {
  double total = 0;
  for (int i = 0; i < count; ++i) total += term(i);
  return total / count;
}

// From kat_vectors of Random123. They also pin which counter word holds what, on which the noise
// of every stored run depends.
TEST(Philox, KnownAnswers) {
  const auto words = [](const RandomBits& bits) { return std::vector(bits.word, bits.word + 4); };
  EXPECT_EQ(words(Random{}.bits(0)),
            (std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  const Random pi = {
      .seed = 0x299f31d0a4093822, .step = 0x13198a2e, .stream = 0x03707344, .image = 0x85a308d3};
  EXPECT_EQ(words(pi.bits(0x243f6a88)),
            (std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Philox, TheExtremeWordsStayInRange) {
  EXPECT_GT(Random::unit(0), 0);
  EXPECT_LE(Random::unit(UINT32_MAX), 1);
  EXPECT_EQ(Random::below(0, 1000), 0U);
  EXPECT_EQ(Random::below(UINT32_MAX, 1000), 999U);
}

TEST(NormalNoise, HasTheMomentsAndTheDistributionOfANormal) {
  const std::vector<float> z = normals_of({1, 2, 3, 4});
  // E[z^k] for k from 0 to 8.
  constexpr double kMoments[] = {1, 0, 1, 0, 3, 0, 15, 0, 105};
  for (int k = 1; k <= 4; ++k) {
    const double variance = kMoments[2 * k] - kMoments[k] * kMoments[k];
    EXPECT_NEAR(mean_over(kNormalDraws, [&](int i) { return std::pow(z[i], k); }), kMoments[k],
                kStandardErrors * std::sqrt(variance / kNormalDraws))
        << k;
  }
  for (int halves = -7; halves <= 7; ++halves) {
    const double limit = halves / 2.0, p = std::erfc(-limit / std::sqrt(2.0)) / 2;
    EXPECT_NEAR(mean_over(kNormalDraws, [&](int i) { return z[i] < limit; }), p,
                kStandardErrors * std::sqrt(p * (1 - p) / kNormalDraws))
        << limit;
  }
}

TEST(NormalNoise, IsUncorrelatedAcrossElementsAndKeys) {
  const std::vector<float> z = normals_of({1, 2, 3, 4});
  const double bound = kStandardErrors / std::sqrt(kNormalDraws);
  for (const int lag : {1, 2, 3, 4, 8}) {
    const auto product = [&](int i) { return z[i] * z[(i + lag) % kNormalDraws]; };
    EXPECT_NEAR(mean_over(kNormalDraws, product), 0, bound) << lag;
    // The two halves of a Box–Muller pair share a radius, and must still be independent.
    EXPECT_NEAR(mean_over(kNormalDraws, [&](int i) { return product(i) * product(i); }), 1,
                std::sqrt(12.0) * bound);
  }
  for (const Random& other :
       {Random{2, 2, 3, 4}, Random{1 + (1ULL << 32), 2, 3, 4}, Random{1, 3, 3, 4},
        Random{1, 2, 4, 4}, Random{1, 2, 3, 5}, Random{1, 4, 2, 3}}) {
    const std::vector<float> y = normals_of(other);
    EXPECT_NEAR(mean_over(kNormalDraws, [&](int i) { return z[i] * y[i]; }), 0, bound);
  }
}

TEST(NormalNoise, DoesNotDependOnThePackWidth) {
  const Random random = {1, 2, 3, 4};
  std::vector<float> values(23);
  random.fill_normal(values);
  for (int i = 0; i < 23; ++i) {
    EXPECT_EQ(random.normal<1>(i)[0], values[i]);
    EXPECT_EQ(random.normal<8>(i / 8 * 8)[i % 8], values[i]);
  }
}

TEST(DropoutNoise, DropsEachPlaceInAPackIndependently) {
  constexpr int kPacks = 1 << 15;
  constexpr double kRate = 0.3;
  const Dropout dropout = {.threshold = Dropout::threshold_for(kRate)};
  std::vector<Pack<kPack>> packs(kPacks);
  for (int i = 0; i < kPacks; ++i) packs[i] = dropout.factors<kPack>({1, 2, 3, 4}, i * kPack);
  for (int a = 0; a < kPack; ++a) {
    for (int b = a; b < kPack; ++b) {
      const double p = a == b ? kRate : kRate * kRate;
      EXPECT_NEAR(mean_over(kPacks, [&](int i) { return packs[i][a] == 0 && packs[i][b] == 0; }), p,
                  kStandardErrors * std::sqrt(p * (1 - p) / kPacks));
    }
  }
}

std::vector<uint32_t> epoch_order(uint64_t seed, uint64_t epoch, uint32_t count) {
  std::vector<uint32_t> order(count);
  for (uint32_t i = 0; i < count; ++i) order[i] = shuffled_index(seed, 0, epoch * count + i, count);
  return order;
}

TEST(Shuffling, EveryEpochIsAPermutation) {
  for (const uint32_t count : {1, 2, 3, 15, 16, 17, 64, 65, 1000, 4097}) {
    std::vector<uint32_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    for (const uint64_t epoch : {0, 1, 2'000'000'000}) {
      std::vector<uint32_t> order = epoch_order(1, epoch, count);
      std::ranges::sort(order);
      EXPECT_EQ(order, all) << count << " in epoch " << epoch;
    }
  }
  EXPECT_LT(shuffled_index(1, 0, 5, UINT32_MAX), UINT32_MAX);
}

TEST(Shuffling, EpochsAndSeedsGiveUnrelatedOrders) {
  constexpr int kCount = 5000;
  const std::vector<uint32_t> order = epoch_order(1, 0, kCount);
  std::vector<uint32_t> neighbours = order, unshuffled(kCount);
  std::rotate(neighbours.begin(), neighbours.begin() + 1, neighbours.end());
  std::iota(unshuffled.begin(), unshuffled.end(), 0);
  for (const auto& other :
       {epoch_order(1, 1, kCount), epoch_order(2, 0, kCount), neighbours, unshuffled}) {
    const auto centred = [](uint32_t index) { return (index + 0.5) / kCount - 0.5; };
    const auto product = [&](int i) { return 12 * centred(order[i]) * centred(other[i]); };
    EXPECT_NEAR(mean_over(kCount, product), 0, kStandardErrors / std::sqrt(kCount));
  }
}

TEST(Shuffling, EveryImageIsAsLikelyInEveryPlace) {
  constexpr int kCount = 5, kEpochs = 4000;
  int seen[kCount][kCount] = {};
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    const std::vector<uint32_t> order = epoch_order(1, epoch, kCount);
    for (int place = 0; place < kCount; ++place) ++seen[place][order[place]];
  }
  for (const auto& place : seen) {
    for (const int times : place) {
      EXPECT_NEAR(times, 0.2 * kEpochs, kStandardErrors * std::sqrt(0.2 * 0.8 * kEpochs));
    }
  }
}

}  // namespace
}  // namespace ddpm::test
