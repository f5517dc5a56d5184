// From a kernel's statements to instructions. Calls are inlined, and each family of opcodes has a
// file of its own. What none of them knows becomes an instruction that reports itself.
#pragma once

#include "tests/simulator/ptx/machine.h"

namespace simulator {

// `addresses` are those of the module's global and constant variables.
Code decode_kernel(const Module& module, const std::string& name,
                   const std::map<std::string, uint64_t>& addresses);

// One statement, as a family sees it. "add.rn.f32" has a name, a modifier and a type. A family
// takes each modifier that it honours; any that is left makes the statement unknown.
class Opcode {
 public:
  virtual ~Opcode() = default;

  std::string name;
  std::vector<std::string> modifiers, types;
  std::vector<std::vector<int>> operands;
  std::vector<int64_t> offsets;

  bool take(std::string_view modifier) { return std::erase(modifiers, modifier) > 0; }
  // Which of them it has, or −1.
  int take_one_of(std::initializer_list<std::string_view> choices);
  // The last type, or nothing.
  std::string type() const { return types.empty() ? "" : types.back(); }
  int operator[](size_t operand) const { return operands.at(operand).at(0); }
  // The registers of all operands from `first` on.
  std::vector<int> registers(size_t first = 0) const;

  virtual int constant(uint64_t bits) = 0;
  virtual int temporary() = 0;
  virtual int register_bits(int operand) const = 0;
  // Throws a Fault if the action is null, which is how a family says that it has none.
  virtual Instruction& emit(Action action, std::vector<int> registers) = 0;
  // Emits into a new temporary, and returns that.
  int compute(Action action, std::vector<int> inputs);
  void copy(int to, int from, int bits);
  // Makes `value` the statement's result.
  virtual void finish(int value, int bits) = 0;
};

// Each returns false for an opcode of another family.
bool decode_logic(Opcode& op);
bool decode_arithmetic(Opcode& op);
bool decode_conversion(Opcode& op);
bool decode_memory(Opcode& op);
bool decode_collective(Opcode& op);

// The operands are the addresses, in local memory, of the result (if any) and the arguments.
Action external_function(const std::string& name);
// Such as %tid.x. Null if there is none of that name.
Action special_register(const std::string& name, int& mode);

// These three are shared by arithmetic and conversions. `half` is 0 or 1, of a pair.
int widen_half(Opcode& op, int from, const std::string& type, int half);
int narrow_to_half(Opcode& op, int from, const std::string& type);
int join_halves(Opcode& op, const std::vector<int>& halves);  // one, or the low and the high
// Emits a floating-point action under the opcode's rounding, .ftz, .sat and .relu.
int compute_real(Opcode& op, Action action, std::vector<int> inputs, int input_bits,
                 int result_bits);
// A register wider than the type that is put in it gets the rest by the type's sign.
void extend(Opcode& op, int to, int from, const std::string& type);

// Calls `use` with a value of the C++ type that stands for `type`. Null for other types.
template <class Use>
Action with_integer(const std::string& type, const Use& use) {
  if (type == "u16" || type == "b16") return use(uint16_t{});
  if (type == "u32" || type == "b32" || type == "pred") return use(uint32_t{});
  if (type == "u64" || type == "b64") return use(uint64_t{});
  if (type == "s16") return use(int16_t{});
  if (type == "s32") return use(int32_t{});
  return type == "s64" ? use(int64_t{}) : nullptr;
}

template <class Use>
Action with_number(const std::string& type, const Use& use) {
  return type == "f32" ? use(float{}) : type == "f64" ? use(double{}) : with_integer(type, use);
}

inline bool is_half(const std::string& type) { return type.find("f16") != std::string::npos; }

}  // namespace simulator
