// `cvt`, between any two kinds of number.
#include <limits>

#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

template <class To, class From>
Action convert() {
  return lanewise([](From a) -> To {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      constexpr To kLeast = std::numeric_limits<To>::min(), kMost = std::numeric_limits<To>::max();
      return std::isnan(a) ? 0 : a <= From(kLeast) ? kLeast : a >= From(kMost) ? kMost : To(a);
    }
    return To(a);
  });
}

Action convert(const std::string& to, const std::string& from) {
  return with_number(to, [&]<class To>(To) {
    return with_number(from, []<class From>(From) { return convert<To, From>(); });
  });
}

template <class T>
Action round_to_whole(int mode) {
  return std::array{lanewise([](T a) { return std::nearbyint(a); }),
                    lanewise([](T a) { return std::trunc(a); }),
                    lanewise([](T a) { return std::floor(a); }),
                    lanewise([](T a) { return std::ceil(a); })}[mode];
}

// Leaves `value` as a type that the host has, and whole if the opcode asks for that.
std::string prepare_source(Opcode& op, int& value) {
  std::string from = op.types.at(1);
  if (is_half(from)) {
    value = widen_half(op, value, std::exchange(from, "f32"), 0);
  } else if (bits_of(from) == 8) {
    const int byte = std::exchange(value, op.temporary());
    extend(op, value, byte, std::exchange(from, "s32"));
  }
  const int mode = op.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (mode < 0) return from;
  const Action round = from == "f64" ? round_to_whole<double>(mode) : round_to_whole<float>(mode);
  value = compute_real(op, round, {value}, bits_of(from), bits_of(from));
  return from;
}

void convert_to_half(Opcode& op, const std::string& to) {
  if (op.take_one_of({"rz", "rm", "rp"}) >= 0) fault("unknown");
  const std::vector<std::string> modifiers = op.modifiers;
  std::vector<int> halves;
  for (size_t i = op.operands.size() - 1; i > 0; --i) {
    op.modifiers = modifiers;
    int value = op[i];
    const std::string from = prepare_source(op, value);
    if (from != "f32") {
      value = op.compute(lanewise([](double a) { return round_to_odd(a); }),
                         {op.compute(convert("f64", from), {value})});
    }
    op.take("rn");
    if (!op.modifiers.empty()) value = compute_real(op, convert<float, float>(), {value}, 32, 32);
    halves.push_back(narrow_to_half(op, value, to));
  }
  op.finish(join_halves(op, halves), 32);
}

}  // namespace

int widen_half(Opcode& op, int from, const std::string& type, int half) {
  return op.compute(type[0] == 'b' ? lanewise([](uint32_t a, int n) { return from_bf16(a >> n); })
                                   : lanewise([](uint32_t a, int n) { return from_f16(a >> n); }),
                    {from, op.constant(half == 0 ? 0 : 16)});
}

int narrow_to_half(Opcode& op, int from, const std::string& type) {
  return op.compute(type[0] == 'b' ? lanewise([](float a) { return to_bf16(a); })
                                   : lanewise([](float a) { return to_f16(a); }),
                    {from});
}

int join_halves(Opcode& op, const std::vector<int>& halves) {
  if (halves.size() == 1) return halves[0];
  return op.compute(lanewise([](uint16_t low, uint32_t high) { return high << 16 | low; }), halves);
}

void extend(Opcode& op, int to, int from, const std::string& type) {
  const int width = op.register_bits(to) == 64 ? 64 : 32;
  const std::string whole = fmt::format("{}{}", type[0] == 's' ? 's' : 'u', width);
  const Action action = with_integer(whole, []<class T>(T) {
    return lanewise([](T a, int unused) -> T { return T(a << unused) >> unused; });
  });
  op.emit(action, {to, from, op.constant(width - bits_of(type))});
}

bool decode_conversion(Opcode& op) {
  if (op.name != "cvt") return false;
  const std::string to = op.types.at(0);
  if (is_half(to)) {
    convert_to_half(op, to);
  } else if (to == "tf32" && op.take("rna")) {
    op.emit(lanewise([](float a) { return round_to_tf32(a); }), op.registers());
  } else {
    int value = op[1];
    const std::string from = prepare_source(op, value);
    const int bits = bits_of(to);
    const Action action = convert(bits == 8 && from[0] != 'f' ? "u32" : to, from);
    if (from[0] == 'f' && to[0] != 'f') op.take("sat");  // these always saturate
    value = compute_real(op, action, {value}, from == "f32" ? 32 : 0, to == "f32" ? 32 : 0);
    op.register_bits(op[0]) > bits ? extend(op, op[0], value, to) : op.finish(value, bits);
  }
  return true;
}

}  // namespace simulator
