// PTX text, as variables and functions made of statements. Nothing here knows what they mean.
#pragma once

#include "tests/simulator/report.h"

namespace simulator {

struct Variable {
  std::string space, type, name;  // "shared", "b8", "tile"
  uint64_t count = 1;             // 0 for an array whose size the launch gives
  uint64_t alignment = 1;
  bool is_family = false;  // %r<12> declares %r0 to %r11
  std::vector<std::string> values;

  uint64_t bytes() const;
};

struct SourceLine {
  int file, line;
  std::shared_ptr<const SourceLine> inlined_at;
};

struct Statement {
  enum Kind { kInstruction, kLabel, kDeclaration, kOpenScope, kCloseScope };
  // A name or a number; several of them, as in {a, b}, (a, b) and a|b; or [a + offset].
  struct Operand {
    std::vector<std::string> names;
    int64_t offset = 0;
  };

  Kind kind = kInstruction;
  std::string word;   // the opcode, or the label
  std::string guard;  // "%p1" or "!%p1"
  std::vector<Operand> operands;
  Variable variable;
  std::shared_ptr<const SourceLine> source;
};

struct Function {
  std::vector<Variable> results, parameters;
  std::vector<Statement> body;   // empty if it is defined elsewhere
  uint64_t most_threads = 1024;  // or what __launch_bounds__ says
};

struct Module {
  std::vector<Variable> variables;
  std::map<std::string, Function> functions;
  std::map<int, std::string> files;
};

// Throws a Fault.
Module parse_ptx(std::string_view text);

// 32 for "u32" and for "f16x2". 0 for a word that is no type.
int bits_of(std::string_view type);
// The bits of a number such as -1, 0x10 or 0f3F800000, when it is used as `type`.
uint64_t parse_number(const std::string& text, std::string_view type);
bool is_number(std::string_view text);

}  // namespace simulator
