// Moves, comparisons, and work on bits.
#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

void decode_move(Opcode& op) {
  const std::vector<int>&to = op.operands.at(0), &from = op.operands.at(1);
  const int bits = bits_of(op.type());
  const uint64_t part = bits / std::max(to.size(), from.size());
  if (to.size() > 1) {
    const Action cut = bits == 64 ? lanewise([](uint64_t a, int n) { return uint32_t(a >> n); })
                                  : lanewise([](uint32_t a, int n) { return a >> n; });
    for (size_t i = 0; i < to.size(); ++i) op.emit(cut, {to[i], from[0], op.constant(i * part)});
  } else if (from.size() > 1) {
    const Action append = with_integer(op.type(), []<class T>(T) {
      return lanewise([](T high, T low, int n) -> T { return high << n | (low & ~(~T{} << n)); });
    });
    int whole = from.back();
    for (size_t i = from.size() - 1; i-- > 0;) {
      whole = op.compute(append, {whole, from[i], op.constant(part)});
    }
    op.finish(whole, bits);
  } else if (op.offsets[1] != 0) {
    op.emit(lanewise([](uint64_t a, uint64_t b) { return a + b; }),
            {to[0], from[0], op.constant(op.offsets[1])});
  } else {
    op.copy(to[0], from[0], bits);
  }
}

Action bitwise(const std::string& name, const std::string& type) {
  return with_integer(type, [&]<class T>(T) -> Action {
    if (name == "and") return lanewise([](T a, T b) -> T { return a & b; });
    if (name == "or") return lanewise([](T a, T b) -> T { return a | b; });
    if (name == "xor") return lanewise([](T a, T b) -> T { return a ^ b; });
    if (name == "not" && type == "pred") return lanewise([](bool a) { return !a; });
    if (name == "not") return lanewise([](T a) -> T { return ~a; });
    using Bits = std::make_unsigned_t<T>;
    constexpr uint32_t kWidth = 8 * sizeof(T);
    if (name == "shl")
      return lanewise([](T a, uint32_t n) -> T { return n < kWidth ? a << n : 0; });
    if (name == "shr") {
      return lanewise(
          [](T a, uint32_t n) -> T { return n < kWidth ? a >> n : a >> (kWidth - 1) >> 1; });
    }
    if (name == "popc") return lanewise([](Bits a) { return std::popcount(a); });
    if (name == "clz") return lanewise([](Bits a) { return std::countl_zero(a); });
    if (name == "brev") {
      return lanewise([](Bits a) {
        Bits reversed = 0;
        for (uint32_t i = 0; i < kWidth; ++i) reversed = reversed << 1 | (a >> i & 1);
        return reversed;
      });
    }
    if (name == "bfe") {
      return lanewise([](T a, uint8_t first, uint8_t count) -> T {
        const uint32_t end = std::min<uint32_t>(first + count, +kWidth);
        const uint32_t unused = kWidth - end + std::min<uint32_t>(first, +kWidth);
        const auto at_the_top = static_cast<T>(end == 0 ? 0 : a << (kWidth - end));
        return count == 0 ? 0 : at_the_top >> (unused - unused / kWidth) >> unused / kWidth;
      });
    }
    if (name != "bfi") return nullptr;
    return lanewise([](Bits field, Bits into, uint8_t first, uint8_t count) -> Bits {
      if (first >= kWidth) return into;
      const Bits place = (count < kWidth ? (Bits{1} << count) - 1 : ~Bits{}) << first;
      return (into & ~place) | (field << first & place);
    });
  });
}

void decode_comparison(Opcode& op) {
  // Each place in the first list is a set of outcomes: 1 less, 2 equal, 4 greater, 8 unordered.
  int outcomes = op.take_one_of({"never", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                                 "equ", "leu", "gtu", "neu", "geu"});
  if (outcomes < 0) outcomes = op.take_one_of({"never", "lo", "eq", "ls", "hi", "ne", "hs"});
  const bool is_narrow = is_half(op.type()) && bits_of(op.type()) == 16;
  const Action compare = with_number(is_narrow ? "f32" : op.type(), []<class T>(T) {
    return lanewise([](T a, T b, int wanted) {
      return (wanted & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
    });
  });
  const auto input = [&](int i) { return is_narrow ? widen_half(op, op[i], op.type(), 0) : op[i]; };
  const int holds = compute_real(op, compare, {input(1), input(2), op.constant(outcomes)}, 32, 1);
  if (op.name == "set" && bits_of(op.types[0]) == 32 && !is_half(op.types[0])) {
    const int yes = op.constant(op.types[0] == "f32" ? 0x3f800000 : ~0U);
    return op.finish(op.compute(lanewise([](bool p, int a) { return p ? a : 0; }), {holds, yes}),
                     32);
  }
  if (op.name == "set") fault("unknown");
  const int join = op.take_one_of({"and", "or", "xor"});
  if (join < 0 && op.operands[0].size() == 1) return op.finish(holds, 1);
  const std::array answers = {holds, op.compute(bitwise("not", "pred"), {holds})};
  const int other =
      op.compute(bitwise("or", "pred"), {join < 0 ? op.constant(1) : op[3], op.constant(0)});
  for (size_t i = 0; i < op.operands[0].size(); ++i) {
    op.emit(bitwise(join == 2   ? "xor"
                    : join == 1 ? "or"
                                : "and",
                    "pred"),
            {op.operands[0][i], answers.at(i), other});
  }
}

uint32_t permute_bytes(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto byte = static_cast<int8_t>((uint64_t{b} << 32 | a) >> 8 * (selectors & 7));
    result |= (static_cast<uint32_t>(selectors & 8 ? byte >> 7 : byte) & 0xff) << 8 * i;
  }
  return result;
}

}  // namespace

void Opcode::copy(int to, int from, int bits) {
  emit(bits == 64 ? lanewise([](uint64_t a) { return a; }) : lanewise([](uint32_t a) { return a; }),
       {to, from});
}

bool decode_logic(Opcode& op) {
  using Word = uint32_t;
  std::vector<int> registers = op.registers();
  Action action = nullptr;
  if (op.name == "mov" || op.name == "setp" || op.name == "set") {
    (op.name == "mov" ? decode_move : decode_comparison)(op);
    return true;
  }
  if (op.name == "selp") {
    action = with_integer(bits_of(op.type()) == 64 ? "b64" : "b32", []<class T>(T) {
      return lanewise([](T a, T b, bool first) { return first ? a : b; });
    });
  } else if (op.name == "prmt") {
    action = lanewise([](Word a, Word b, Word c) { return permute_bytes(a, b, c); });
  } else if (op.name == "shf") {
    registers.push_back(op.constant(op.take_one_of({"wrap", "clamp"})));
    registers.push_back(op.constant(op.take_one_of({"r", "l"})));
    action = lanewise([](Word low, Word high, Word n, bool clamps, bool left) -> Word {
      n = clamps ? std::min(n, 32U) : n % 32;
      return (uint64_t{high} << 32 | low) >> (left ? 32 - n : n);
    });
  } else if (op.name == "bfind" && op.type() == "u32") {
    registers.push_back(op.constant(op.take("shiftamt")));
    action = lanewise([](Word a, bool from_the_top) {
      return a == 0 ? -1 : from_the_top ? std::countl_zero(a) : 31 - std::countl_zero(a);
    });
  } else {
    action = bitwise(op.name, op.type());
  }
  if (action != nullptr) op.emit(action, registers);
  return action != nullptr;
}

}  // namespace simulator
