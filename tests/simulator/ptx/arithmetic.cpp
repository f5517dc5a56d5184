// Arithmetic. The approximate instructions give the nearest float here, which a card's do not.
#include <cfenv>

#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

__extension__ using Huge = __int128;

template <class T>
Action integer_action(Opcode& op) {
  using Wide = std::conditional_t<sizeof(T) == 2, int32_t, int64_t>;
  using Product = std::conditional_t<sizeof(T) == 8, Huge, int64_t>;
  const std::string& name = op.name;
  if (name == "add") return lanewise([](T a, T b) -> T { return a + b; });
  if (name == "sub") return lanewise([](T a, T b) -> T { return a - b; });
  if (name == "min") return lanewise([](T a, T b) { return a < b ? a : b; });
  if (name == "max") return lanewise([](T a, T b) { return a > b ? a : b; });
  if (name == "neg") return lanewise([](T a) -> T { return -a; });
  if (name == "abs") return lanewise([](T a) -> T { return a > 0 ? a : -a; });
  // A card does not trap on these, as the host would.
  constexpr auto kMinusOne = static_cast<T>(std::is_signed_v<T> ? -1 : 0);
  if (name == "div") {
    return lanewise([](T a, T b) -> T { return b == 0 ? -1 : b == kMinusOne ? -a : a / b; });
  }
  if (name == "rem") {
    return lanewise([](T a, T b) -> T { return b == 0 ? a : b == kMinusOne ? 0 : a % b; });
  }
  if (name != "mul" && name != "mad") return nullptr;
  if (name == "mul") op.operands.push_back({op.constant(0)});
  if (op.take("lo")) return lanewise([](T a, T b, T c) -> T { return a * b + c; });
  if (op.take("wide")) return lanewise([](T a, T b, Wide c) -> Wide { return Wide(a) * b + c; });
  if (!op.take("hi")) return nullptr;
  return lanewise([](T a, T b, T c) -> T { return (Product(a) * b >> 8 * sizeof(T)) + c; });
}

template <class T>
Action real_action(Opcode& op) {
  const std::string& name = op.name;
  op.take_one_of({"approx", "full"});
  if (name == "add") return lanewise([](T a, T b) { return a + b; });
  if (name == "sub") return lanewise([](T a, T b) { return a - b; });
  if (name == "mul") return lanewise([](T a, T b) { return a * b; });
  if (name == "div") return lanewise([](T a, T b) { return a / b; });
  if (name == "fma" && is_half(op.type())) {
    return lanewise([](T a, T b, T c) { return round_to_odd(double{a} * b + c); });
  }
  if (name == "fma") return lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "min") return lanewise([](T a, T b) { return a < b || std::isnan(b) ? a : b; });
  if (name == "max") return lanewise([](T a, T b) { return a > b || std::isnan(b) ? a : b; });
  if (name == "neg") return lanewise([](T a) { return -a; });
  if (name == "abs") return lanewise([](T a) { return std::abs(a); });
  if (name == "copysign") return lanewise([](T sign, T a) { return std::copysign(a, sign); });
  if (name == "rcp") return lanewise([](T a) { return 1 / a; });
  if (name == "sqrt") return lanewise([](T a) { return std::sqrt(a); });
  if (name == "rsqrt") return lanewise([](T a) -> T { return 1 / std::sqrt(double{a}); });
  if (name == "ex2") return lanewise([](T a) { return std::exp2(a); });
  if (name == "lg2") return lanewise([](T a) { return std::log2(a); });
  if (name == "sin") return lanewise([](T a) { return std::sin(a); });
  if (name == "cos") return lanewise([](T a) { return std::cos(a); });
  return name == "tanh" ? lanewise([](T a) { return std::tanh(a); }) : nullptr;
}

// Each half of a pair is worked out in fp32, with the opcode's modifiers.
void decode_half_arithmetic(Opcode& op) {
  const Action action = real_action<float>(op);
  const std::vector<std::string> modifiers = op.modifiers;
  std::vector<int> halves;
  for (int half = 0; half < bits_of(op.type()) / 16; ++half) {
    op.modifiers = modifiers;
    std::vector<int> inputs = op.registers(1);
    for (int& input : inputs) input = widen_half(op, input, op.type(), half);
    halves.push_back(narrow_to_half(op, compute_real(op, action, inputs, 32, 32), op.type()));
  }
  op.finish(join_halves(op, halves), 32);
}

}  // namespace

int compute_real(Opcode& op, Action action, std::vector<int> inputs, int input_bits,
                 int result_bits) {
  const auto round_as = [&](int mode) {
    op.emit([](Warp&, const Instruction& it, Mask) { std::fesetround(it.mode); }, {}).mode = mode;
  };
  const Action flush = lanewise([](float a) { return std::abs(a) < 0x1p-126F ? a * 0 : a; });
  const bool flushes = op.take("ftz");
  for (int& input : inputs) {
    if (flushes && input_bits == 32 && input > 0) input = op.compute(flush, {input});
  }
  const int rounding = op.take_one_of({"rn", "rz", "rm", "rp"});
  if (rounding > 0) round_as(std::array{FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[rounding - 1]);
  int result = op.compute(action, inputs);
  if (rounding > 0) round_as(FE_TONEAREST);
  if (result_bits != 32) return result;
  if (flushes) result = op.compute(flush, {result});
  if (op.take("relu"))
    result = op.compute(lanewise([](float a) { return a < 0 ? 0 : a; }), {result});
  if (!op.take("sat")) return result;
  return op.compute(lanewise([](float a) { return a > 1 ? 1 : a > 0 ? a : 0; }), {result});
}

bool decode_arithmetic(Opcode& op) {
  const int bits = bits_of(op.type());
  if (is_half(op.type())) {
    decode_half_arithmetic(op);
  } else if (op.type().starts_with('f')) {
    const Action action = bits == 64 ? real_action<double>(op) : real_action<float>(op);
    op.finish(compute_real(op, action, op.registers(1), bits, bits), bits);
  } else {
    const Action action =
        with_integer(op.type(), [&]<class T>(T) { return integer_action<T>(op); });
    op.emit(action, op.registers());
  }
  return true;
}

}  // namespace simulator
