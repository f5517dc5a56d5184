// The trial of plans, and the list of cuBLAS's faults. The CPU's plans stand for correct ones:
// other tests hold them to float64 loops.
#include <gmock/gmock.h>

#include "kernels/cuda/cublas_faults.h"
#include "kernels/devices/open_device.h"
#include "kernels/products/cases.h"
#include "tests/support/operands.h"

namespace ddpm::test {
namespace {

class ProductCase : public ::testing::Test {
 protected:
  using Spoil = std::function<void(void* result)>;

  // The accuracy of the CPU's first variant, whose result is spoilt after each run.
  template <class Problem>
  Accuracy trial_of(
      const Problem& problem, const Spoil& spoil = [](void*) {}) const {
    LaunchObserver outer;
    outer = set_launch_observer([&](const std::string&, const auto& operands, const auto& start) {
      start();
      spoil(std::ranges::find(operands, true, &LaunchOperand::is_result)->address);
      return LaunchCounters();
    });
    const Case work = case_of(*cpu, problem);
    const std::vector<Row> rows =
        measure(*cpu, work.narrowed_to(work.variants[0]), {MeasureOptions::kUntimed});
    set_launch_observer(outer);
    return rows.at(0).accuracy;
  }

  // Its rows have a gap of two elements.
  static MatmulProblem product_of(DType type) {
    return {.m = 100,
            .n = 98,
            .k = 64,
            .a = {64},
            .b = {98},
            .c = {100},
            .input_type = type,
            .output_type = type};
  }

  // Multiplies each element by 1 ± `error`.
  template <class T>
  static Spoil scale_by(float error) {
    return [error](void* result) {
      for (int i = 0; i < 9998; ++i) {
        T& value = static_cast<T*>(result)[i];
        value = static_cast<T>(static_cast<float>(value) * (i % 2 == 0 ? 1 + error : 1 - error));
      }
    };
  }

  const std::shared_ptr<Device> cpu = open_device({.name = "cpu"});
  std::mt19937 generator{9};
  int between(int low, int high) { return random_between(generator, low, high); }
};

TEST_F(ProductCase, PassesSoundConvolutionsOfEveryShape) {
  for (int round = 0; round < 150; ++round) {
    const ConvShape shape = {between(1, 3), between(5, 12), between(5, 12),
                             between(1, 9), between(1, 9),  between(1, 5),
                             between(1, 3), between(0, 2),  between(0, 2)};
    const auto pass = static_cast<ConvPass>(round % 3);
    const auto extra = [&] { return pass == ConvPass::forward && between(0, 1) == 1; };
    const ConvProblem problem = {shape, pass, round % 2 == 0 ? DType::f32 : DType::bf16, extra(),
                                 extra()};
    const Accuracy accuracy = trial_of(problem);
    EXPECT_EQ(accuracy.kind, Accuracy::kAccurate) << problem.key() << ": " << accuracy.reason;
  }
}

TEST_F(ProductCase, PassesSoundProductsOfEveryLayout) {
  for (int round = 0; round < 150; ++round) {
    const int m = between(1, 30), n = between(1, 30), k = between(1, 200);
    const auto layout = [&](int rows, int columns, bool transposed) {
      const int64_t stride = (transposed ? rows : columns) + between(0, 3);
      return MatrixLayout{stride, stride * (transposed ? columns : rows), transposed};
    };
    const MatmulProblem problem = {m,
                                   n,
                                   k,
                                   between(1, 3),
                                   layout(m, k, between(0, 1) == 1),
                                   layout(k, n, between(0, 1) == 1),
                                   layout(m, n, false),
                                   round % 3 == 0 ? DType::f32 : DType::bf16,
                                   round % 3 == 2 ? DType::bf16 : DType::f32,
                                   0.25F * static_cast<float>(between(1, 8)),
                                   between(0, 1) == 1,
                                   between(0, 1) == 1};
    const Accuracy accuracy = trial_of(problem);
    EXPECT_EQ(accuracy.kind, Accuracy::kAccurate) << problem.key() << ": " << accuracy.reason;
  }
}

TEST_F(ProductCase, TellsSmallErrorsFromGrossOnes) {
  EXPECT_EQ(trial_of(product_of(DType::f32), scale_by<float>(2e-5F)).kind, Accuracy::kAccurate);
  EXPECT_EQ(trial_of(product_of(DType::f32), scale_by<float>(4e-4F)).kind, Accuracy::kLessAccurate);
  EXPECT_EQ(trial_of(product_of(DType::f32), scale_by<float>(0.04F)).kind, Accuracy::kWrong);
  EXPECT_EQ(trial_of(product_of(DType::bf16), scale_by<bf16>(4e-3F)).kind, Accuracy::kLessAccurate);
  cpu->precision = Precision::tf32;
  EXPECT_EQ(trial_of(product_of(DType::f32), scale_by<float>(4e-4F)).kind, Accuracy::kAccurate);
}

TEST_F(ProductCase, FindsOneBadElement) {
  const auto reason = [&](int place, const std::function<void(float&)>& change) {
    const Accuracy accuracy = trial_of(
        product_of(DType::f32), [&](void* result) { change(static_cast<float*>(result)[place]); });
    return accuracy.kind == Accuracy::kWrong ? accuracy.reason : "not wrong";
  };
  EXPECT_EQ(reason(5017, [](float& value) { value = NAN; }), "it writes 9799 numbers, not 9800");
  EXPECT_EQ(reason(98, [](float& gap) { gap = 0; }), "it writes 9801 numbers, not 9800");
  EXPECT_THAT(reason(9997, [](float& last) { last += 1; }),
              ::testing::HasSubstr("element 9997 is"));
  float towards = INFINITY;
  EXPECT_EQ(reason(5017, [&](float& value) { value = std::nextafter(value, towards = -towards); }),
            "two runs give different bits");
}

#ifdef DDPM_WITH_CUDA

TEST(CublasFaults, AreAvoidedOnlyWhereNvidiaListsThem) {
  const auto faulty = [](const cuda::CublasSetting& setting, int64_t k, DType type = DType::bf16) {
    return cuda::has_known_fault(setting, {.m = 8, .n = 8, .k = k, .input_type = type});
  };
  // Three parts of 64, and one term over.
  EXPECT_TRUE(faulty({130100, 90, 66, 3}, 193));
  EXPECT_TRUE(faulty({130400, 100, 66, 3}, 193));
  EXPECT_FALSE(faulty({130100, 90, 66, 3}, 192));
  EXPECT_FALSE(faulty({130100, 90, 66, 3}, 196));
  EXPECT_FALSE(faulty({130100, 90, 21, 3}, 193));
  EXPECT_FALSE(faulty({130100, 120, 66, 3}, 193));
  EXPECT_FALSE(faulty({120602, 90, 66, 3}, 193));
  EXPECT_FALSE(faulty({130800, 90, 66, 3}, 193));
  // Tensor memory.
  EXPECT_TRUE(faulty({130100, 103, 66, 1}, 192));
  EXPECT_FALSE(faulty({130400, 103, 66, 1}, 192));
  // Large clusters on a part of the card.
  EXPECT_TRUE(faulty({130800, 90, 66, 1, 4, true}, 192));
  EXPECT_FALSE(faulty({130800, 90, 66, 1, 4, true}, 192, DType::f32));
  EXPECT_FALSE(faulty({130800, 90, 66, 1, 2, true}, 192));
  EXPECT_FALSE(faulty({130800, 90, 66, 1, 4, false}, 192));
}

TEST(CublasFaults, CudnnsEnginesThatCallItAreAvoidedOnlyWhereTheyMayFault) {
  EXPECT_TRUE(cuda::cudnn_engine_may_fault(58, 120, 130100));
  EXPECT_TRUE(cuda::cudnn_engine_may_fault(63, 120, 130600));
  EXPECT_FALSE(cuda::cudnn_engine_may_fault(63, 120, 130601));
  EXPECT_FALSE(cuda::cudnn_engine_may_fault(58, 100, 130100));
  EXPECT_FALSE(cuda::cudnn_engine_may_fault(46, 120, 130100));
}

TEST(CublasFaults, SharedAndInterleavedBatchesOverlapButAttentionsDoNot) {
  const auto overlaps = [](const MatrixLayout& a) {
    return cuda::batch_overlaps(
        {.m = 4, .n = 4, .k = 8, .batch = 2, .a = a, .b = {24, 96, true}, .c = {4, 16}});
  };
  EXPECT_FALSE(overlaps({24, 96}));
  EXPECT_TRUE(overlaps({24, 0}));
  EXPECT_TRUE(overlaps({24, 8}));
}

#endif

}  // namespace
}  // namespace ddpm::test
