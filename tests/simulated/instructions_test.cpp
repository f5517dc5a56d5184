// The simulator's arithmetic, against the host's and against Triton's use of the tensor cores.
#include "tests/simulated/simulated.h"
#include "tests/simulator/numbers.h"
#include "tests/simulator/ptx/decoder.h"

namespace ddpm::test {
namespace {

TEST_F(SimulatedTest, InstructionsAgreeWithTheHostOnEachArchitecture) {
  for (const std::string card : {"t4", "a100", "h200"}) {
    const Finished run = shell("DDPM_SIMULATED_CARD=" + card + " " + built("instructions"));
    EXPECT_EQ(run.status, 0) << card << "\n" << run.out << run.err;
    EXPECT_THAT(run.out, HasSubstr("atomics: 0 differ"));
  }
}

// Small whole numbers, whose products and sums are exact in every type.
struct WholeMatrix {
  WholeMatrix(const std::string& element_type, std::mt19937& generator)
      : type(element_type),
        memory(*simulator::allocate(values.size() * 4, simulator::Allocation::kVariable, 0)) {
    for (size_t i = 0; i < values.size(); ++i) {
      const float value = values[i] = static_cast<float>(generator() % 7) - 3;
      if (type == "f32") simulator::write_as(memory.bytes.get(), i, value);
      if (type == "f16") simulator::write_as(memory.bytes.get(), i, simulator::to_f16(value));
      if (type == "bf16") simulator::write_as(memory.bytes.get(), i, simulator::to_bf16(value));
    }
  }
  float stored(size_t i) const {
    if (type == "f32") return simulator::read_as<float>(memory.bytes.get(), i);
    return simulator::from_f16(simulator::read_as<uint16_t>(memory.bytes.get(), i));
  }

  std::string type;
  std::vector<float> values = std::vector<float>(64 * 128);
  simulator::Allocation& memory;
};

struct TritonProduct {
  std::string name, inputs, sums;
  bool b_is_transposed;
};

class Triton : public ::testing::TestWithParam<TritonProduct> {};

// tests/peer/triton_ptx.py has the source.
TEST_P(Triton, ProductIsExact) {
  const auto& [name, inputs, sums, b_is_transposed] = GetParam();
  const std::string text = read_file(DDPM_SOURCE_DIR "/tests/golden/triton/" + name + ".ptx");
  const simulator::Module module = simulator::parse_ptx(text);
  simulator::Code code = simulator::decode_kernel(module, "product", {});
  std::mt19937 generator(3);
  const WholeMatrix a(inputs, generator), b(inputs, generator), c(sums, generator);
  std::array<uint64_t, 6> arguments = {a.memory.address, b.memory.address, c.memory.address, 128};
  simulator::GlobalMemory memory(0, nullptr, {});
  simulator::Counts counts;
  try {
    const uint64_t shared_bytes = std::stoul(text.substr(text.find(": ") + 2));
    simulator::run_kernel(module, code, {{2, 2, 1}, {128, 1, 1}, shared_bytes},
                          std::as_writable_bytes(std::span(arguments)), memory, counts);
  } catch (const simulator::Fault& fault) {
    FAIL() << fault.what << "\n" << fault.where;
  }

  for (int i = 0; i < 64 * 64; ++i) {
    float sum = 0;
    for (int k = 0; k < 128; ++k) {
      sum += a.values[i / 64 * 128 + k] *
             b.values[b_is_transposed ? i % 64 * 128 + k : k * 64 + i % 64];
    }
    ASSERT_EQ(c.stored(i), sum) << "element " << i;
  }
  EXPECT_EQ(counts.flops, 2U * 64 * 64 * 128);
  EXPECT_EQ(counts.shared_conflicts, 0U);  // Triton swizzles its tiles for this
}

INSTANTIATE_TEST_SUITE_P(, Triton,
                         ::testing::Values(TritonProduct{"bf16", "bf16", "f32", false},
                                           TritonProduct{"fp16", "f16", "f32", true},
                                           TritonProduct{"fp16_sums", "f16", "f16", false},
                                           TritonProduct{"tf32", "f32", "f32", true}),
                         [](const auto& product) { return product.param.name; });

}  // namespace
}  // namespace ddpm::test
