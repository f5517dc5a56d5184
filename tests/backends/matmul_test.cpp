#include <gmock/gmock.h>

#include "kernels/products/libraries.h"
#include "tests/support/devices.h"
#include "tests/support/operands.h"
#include "tests/support/plans.h"

namespace ddpm::test {
namespace {

size_t matrix_index(const MatrixLayout& layout, int64_t batch, int64_t row, int64_t column) {
  if (layout.transposed) std::swap(row, column);
  return batch * layout.batch_stride + row * layout.row_stride + column;
}

MatmulProblem dense_product(int64_t m, int64_t n, int64_t k, bool a_transposed, bool b_transposed) {
  return {.m = m,
          .n = n,
          .k = k,
          .a = {a_transposed ? m : k, 0, a_transposed},
          .b = {b_transposed ? k : n, 0, b_transposed},
          .c = {n},
          .input_type = DType::f32,
          .output_type = DType::f32};
}

// One problem with random operands, the same on every device.
class MatmulTrial {
 public:
  MatmulTrial(Device& device, const MatmulProblem& problem) : device_(device), problem_(problem) {}

  // Returns the elements of c, and checks that the gaps between them were left alone.
  std::vector<double> run() const { return run(device_.libraries().plan(problem_), false); }

  std::vector<double> run(const PlanPointer<MatmulOperands>& plan, bool in_place,
                          bool packs = false) const {
    const DeviceArray c = in_place ? DeviceArray(device_, problem_.output_type, addend_.values())
                                   : DeviceArray::poisoned(device_, problem_.output_type, c_size_);
    std::vector<double> before = c.values();
    const auto workspace = poisoned_workspace(device_, plan->workspace_bytes());
    const void* addend = in_place ? c.data() : addend_.data();
    const auto packed = poisoned_workspace(device_, plan->packed_bytes());
    if (packs) plan->pack(b_.data(), packed.data());
    device_.capture([&] {
      plan->run({a_.data(), packs ? nullptr : b_.data(), c.data(),
                 problem_.bias ? bias_.data() : nullptr, problem_.addend ? addend : nullptr,
                 workspace.data(), a_right_.data(), packs ? packed.data() : nullptr});
    })();

    const std::vector<double> after = c.values();
    std::vector<double> result;
    for_each_element([&](int64_t batch, int64_t i, int64_t j) {
      const size_t index = matrix_index(problem_.c, batch, i, j);
      result.push_back(before[index] = after[index]);
    });
    const auto same = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
    EXPECT_TRUE(std::equal(after.begin(), after.end(), before.begin(), same)) << problem_.key();
    return result;
  }

  std::vector<double> expected() const {
    const auto a = a_.values();
    const auto a_right = a_right_.values();
    const auto b = b_.values();
    const auto bias = bias_.values();
    const auto addend = addend_.values();
    std::vector<double> result;
    for_each_element([&](int64_t batch, int64_t i, int64_t j) {
      double sum = 0;
      for (int64_t l = 0; l < problem_.k; ++l) {
        const double left = l < join_ ? a[matrix_index(problem_.a, batch, i, l)]
                                      : a_right[i * (problem_.k - join_) + l - join_];
        sum += left * b[matrix_index(problem_.b, batch, l, j)];
      }
      result.push_back(problem_.alpha * sum + (problem_.bias ? bias[j] : 0) +
                       (problem_.addend ? addend[matrix_index(problem_.c, batch, i, j)] : 0));
    });
    return result;
  }

 private:
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    for (int64_t batch = 0; batch < problem_.batch; ++batch) {
      for (int64_t i = 0; i < problem_.m; ++i) {
        for (int64_t j = 0; j < problem_.n; ++j) visit(batch, i, j);
      }
    }
  }
  size_t extent(const MatrixLayout& layout, int64_t rows, int64_t columns) const {
    return matrix_index(layout, problem_.batch - 1, rows - 1, columns - 1) + 1;
  }
  DeviceArray random(DType type, size_t count) {
    return DeviceArray::random(device_, type, count, generator_);
  }

  Device& device_;
  MatmulProblem problem_;
  std::mt19937 generator_{11};
  size_t c_size_ = extent(problem_.c, problem_.m, problem_.n);
  int64_t join_ = problem_.join > 0 ? problem_.join : problem_.k;
  DeviceArray a_ = random(problem_.input_type, extent(problem_.a, problem_.m, join_));
  DeviceArray a_right_ = random(problem_.input_type, problem_.m*(problem_.k - join_));
  DeviceArray b_ = random(problem_.input_type, extent(problem_.b, problem_.k, problem_.n));
  DeviceArray bias_ = random(problem_.output_type, problem_.n);
  DeviceArray addend_ = random(problem_.output_type, c_size_);
};

class Matmul : public OnEachDevice {
 protected:
  void check(const MatmulProblem& problem) {
    check(problem, DType::f32, DType::f32, plans_of_each_variant<MatmulCall>);
    check_in_16_bits(problem, plans_of_each_variant<MatmulCall>);
  }

  // The two types share all but one instruction, so they take turns.
  template <class Plans>
  void check_in_16_bits(const MatmulProblem& problem, const Plans& plans_for) {
    const DType type = ++turn_ % 3 != 0 && has_bf16(*device) ? DType::bf16 : DType::f16;
    for (const DType output : {DType::f32, type}) check(problem, type, output, plans_for);
  }

 private:
  template <class Plans>
  void check(MatmulProblem problem, DType input, DType output, const Plans& plans_for) {
    problem.input_type = input;
    problem.output_type = output;
    const MatmulTrial trial(*device, problem);
    const auto expected = trial.expected();
    for (const auto& [name, plan] : plans_for(*device, MatmulCall{problem})) {
      for (const bool in_place : {false, true}) {
        if (in_place && !problem.addend) continue;
        ASSERT_TRUE(
            matches_on(*device, output, trial.run(plan, in_place), expected, name == "parts"))
            << problem.key() << ", " << name << (in_place ? ", in place" : "");
      }
      if (plan->packed_bytes() == 0) continue;
      ASSERT_EQ(trial.run(plan, false, /*packs=*/true), trial.run(plan, false))
          << problem.key() << ", " << name;
    }
  }

  int turn_ = 0;
};

TEST_P(Matmul, RandomLayoutsMatchFloat64) {
  std::mt19937 generator(3);
  const auto between = [&](int low, int high) { return random_between(generator, low, high); };
  const auto layout = [&](int64_t rows, int64_t columns, bool is_result) {
    const bool transposed = !is_result && between(0, 1) == 1;
    const int64_t row_stride = (transposed ? rows : columns) + between(0, 1) * between(1, 8);
    const bool shared = !is_result && between(0, 3) == 0;
    return MatrixLayout{row_stride, shared ? 0 : row_stride * (transposed ? columns : rows),
                        transposed};
  };
  for (int trial = 0; trial < 50; ++trial) {
    MatmulProblem problem{between(1, 40), between(1, 40), between(1, 70), between(1, 3)};
    problem.a = layout(problem.m, problem.k, false);
    problem.b = layout(problem.k, problem.n, false);
    problem.c = layout(problem.m, problem.n, true);
    problem.alpha = between(0, 1) == 1 ? 1.0F : -0.375F;
    problem.bias = between(0, 1) == 1;
    problem.addend = between(0, 1) == 1;
    check(problem);
  }
}

TEST_P(Matmul, ProductsOfSeveralTilesMatchFloat64) {
  for (int turn = 0; turn < 4; ++turn) {
    const bool a_transposed = turn % 2 == 1;
    const bool b_transposed = turn / 2 == 1;
    for (MatmulProblem problem : {dense_product(300, 264, 24, a_transposed, b_transposed),
                                  dense_product(24, 40, 3001, a_transposed, b_transposed),
                                  dense_product(3, 260, 1100, a_transposed, b_transposed)}) {
      problem.bias = problem.addend = turn != 0;
      check(problem);
    }
  }
}

TEST_P(Matmul, SeveralBandsPanelsAndSlicesMatchFloat64) {
  if (device->tuning.for_gpu) return check(dense_product(33, 17, 9, false, true));
  for (const bool b_transposed : {false, true}) {
    MatmulProblem problem = dense_product(541, 119, 530, false, b_transposed);
    problem.bias = problem.addend = true;
    check(problem);
  }
}

TEST_P(Matmul, Tf32MatchesFloat64ToItsTenBits) {
  DDPM_USE_PRECISION_OR_SKIP(tf32);
  for (const bool transposed : {false, true}) {
    MatmulProblem problem = dense_product(128, 96, 256, transposed, !transposed);
    problem.bias = problem.addend = transposed;
    check(problem);
  }
}

// Attention's heads lie side by side in the rows of one tensor.
TEST_P(Matmul, InterleavedBatchesMatchFloat64) {
  check({.m = 49, .n = 49, .k = 8, .batch = 4, .a = {96, 8}, .b = {96, 8, true}, .c = {49, 2401}});
  check({.m = 49, .n = 8, .k = 49, .batch = 4, .a = {49, 2401}, .b = {96, 8}, .c = {32, 8}});
}

TEST_P(Matmul, JoinedOperandsMatchFloat64) {
  for (const auto& [left, right] : {std::pair{24, 48}, {8, 8}, {5, 38}, {16, 3}}) {
    MatmulProblem problem = dense_product(70, 24, left + right, false, left != 8);
    problem.a.row_stride = problem.join = left;
    problem.bias = true;
    problem.addend = left < 10;
    check(problem);
  }
}

TEST_P(Matmul, RefusesImpossibleProblems) {
  const auto refusal = [&](auto spoil, const char* message) {
    MatmulProblem problem = dense_product(4, 5, 6, false, false);
    spoil(problem);
    EXPECT_THAT([&] { device->libraries().plan(problem); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(message)));
  };
  refusal([](MatmulProblem& problem) { problem.k = 0; }, "positive");
  refusal([](MatmulProblem& problem) { problem.a.row_stride = 5; }, "shorter than a row");
  refusal([](MatmulProblem& problem) { problem.output_type = DType::bf16; }, "that type or f32");
  refusal([](MatmulProblem& problem) { problem.batch = 2; }, "shared by the batch");
  refusal([](MatmulProblem& problem) { problem.alignment = 24; }, "power of two");
}

DDPM_ON_EACH_DEVICE(Matmul);

using MmaMatmul = Matmul;

TEST_P(MmaMatmul, EveryTileMatchesFloat64OnRaggedShapes) {
  for (int turn = 0; turn < 4; ++turn) {
    for (MatmulProblem problem : {dense_product(136, 72, 136, turn % 2 == 1, turn / 2 == 1),
                                  dense_product(13, 131, 37, turn % 2 == 1, turn / 2 == 1)}) {
      problem.bias = problem.addend = turn % 3 == 0;
      check_in_16_bits(problem, plans_of_each_tile<MatmulCall>);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, MmaMatmul, ::testing::Values("cuda"), device_test_name);

TEST(CpuMatmul, ThreadCountChangesNoBit) {
  const auto device = open_device({.name = "cpu"});
  for (MatmulProblem problem :
       {dense_product(900, 300, 300, false, true), dense_product(32, 96, 9000, true, false)}) {
    for (const DType type : {DType::f32, DType::bf16}) {
      problem.input_type = type;
      const MatmulTrial trial(*device, problem);
      std::map<std::string, std::vector<double>> alone;
      for (const int threads : {1, 2, 3, 7}) {
        device->threads = threads;
        for (const auto& [name, plan] : plans_of_each_variant(*device, MatmulCall{problem})) {
          const auto result = trial.run(plan, false);
          EXPECT_TRUE(alone.emplace(name, result).first->second == result)
              << problem.key() << ", " << name << ", " << threads;
        }
      }
    }
  }
}

}  // namespace
}  // namespace ddpm::test
