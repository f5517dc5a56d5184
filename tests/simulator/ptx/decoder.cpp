#include "tests/simulator/ptx/decoder.h"

#include <set>
#include <sstream>

namespace simulator {
namespace {

Range place(uint64_t& end, const Variable& variable) {
  const uint64_t begin = (end + variable.alignment - 1) / variable.alignment * variable.alignment;
  return {begin, end = begin + variable.bytes()};
}

void refuse_statement(Warp& /*warp*/, const Instruction& instruction, Mask /*lanes*/) {
  const Statement& statement = *instruction.statement;
  if (statement.word == "trap") fault("the kernel traps");
  if (!statement.word.starts_with("call")) fault("unknown instruction: {}", statement.word);
  fault("unknown or recursive call: {}", statement.operands.at(instruction.mode).names.at(0));
}

class Decoder final : public Opcode {
 public:
  Decoder(const Module& module, const std::map<std::string, uint64_t>& addresses)
      : module_(module), addresses_(addresses) {}

  Code decode(const std::string& kernel) {
    const Function& function = module_.functions.at(kernel);
    scopes_.emplace_back();
    uint64_t end = 0;
    for (const Variable& parameter : function.parameters) {
      code_.parameters.push_back(place(end, parameter));
      scopes_.back().names[parameter.name] = constant(code_.parameters.back().begin);
    }
    decode_body(function);
    code_.instructions.push_back({.flow = Instruction::kExit, .statement = statement_});

    const uint64_t dynamic = (shared_end_ + 2047) / 1024 * 1024;
    code_.shared_arrays.push_back({dynamic, dynamic});
    values_[~kDynamicShared] = dynamic;
    code_.constants.resize(values_.size());
    for (size_t i = 0; i < values_.size() * kLanes; ++i) {
      code_.constants[values_.size() - 1 - i / kLanes].set(i % kLanes, values_[i / kLanes]);
    }
    code_.local_bytes = (code_.local_bytes + 15) / 16 * 16;
    code_.registers = static_cast<int>(bits_.size());
    code_.most_threads = function.most_threads;
    return std::move(code_);
  }

  int constant(uint64_t bits) override {
    const auto [known, is_new] = constants_.try_emplace(bits, ~static_cast<int>(values_.size()));
    if (is_new) values_.push_back(bits);
    return known->second;
  }
  // Temporaries last for one statement, so the same few serve all.
  int temporary() override {
    if (used_temporaries_ == temporaries_.size()) temporaries_.push_back(new_register(0));
    return temporaries_[used_temporaries_++];
  }
  int register_bits(int operand) const override { return operand < 0 ? 0 : bits_[operand]; }

  Instruction& emit(Action action, std::vector<int> registers) override {
    if (action == nullptr) fault("no action");
    Instruction& made = code_.instructions.emplace_back();
    made.action = action;
    made.operands = std::move(registers);
    made.runs_unless_guard = statement_->guard.starts_with('!');
    made.guard = guard_;
    made.statement = statement_;
    return made;
  }

  // Mostly the last instruction made the value, and can as well put it in its place.
  void finish(int value, int bits) override {
    std::vector<int>& last = code_.instructions.back().operands;
    if (last.empty() || last[0] != value) return copy((*this)[0], value, bits);
    last[0] = (*this)[0];
  }

 private:
  static constexpr int kDynamicShared = -1;
  static constexpr const char* kEnd = "the function's end";

  struct Scope {
    std::map<std::string, int> names, family_bits, labels;
    std::map<std::string, const Statement*> tables;
    std::vector<std::pair<size_t, std::string>> jumps;
  };

  int new_register(int bits) {
    bits_.push_back(bits);
    return static_cast<int>(bits_.size()) - 1;
  }

  void declare(Scope& scope, const Variable& variable) {
    if (variable.is_family) {
      scope.family_bits[variable.name] = bits_of(variable.type);
    } else if (variable.space == "reg") {
      scope.names[variable.name] = new_register(bits_of(variable.type));
    } else if (variable.space != "shared") {  // local, or the arguments of a call
      scope.names[variable.name] = constant(place(code_.local_bytes, variable).begin);
      if (variable.space == "param") call_arguments_.insert(variable.name);
    } else if (variable.count == 0) {
      scope.names[variable.name] = kDynamicShared;
    } else if (!scopes_.front().names.contains(variable.name)) {
      shared_end_ += 1024;  // a gap, in which an overrun shows
      code_.shared_arrays.push_back(place(shared_end_, variable));
      code_.static_shared_bytes += variable.bytes();
      scopes_.front().names[variable.name] = constant(code_.shared_arrays.back().begin);
    }
  }

  int resolve(const std::string& word) {
    if (word == "_") return kNoRegister;
    if (word == "WARP_SZ") return constant(kLanes);
    if (is_number(word)) return constant(parse_number(word, type()));
    if (word[0] == '!') return compute(lanewise([](bool p) { return !p; }), {resolve(&word[1])});
    const std::string family = word.substr(0, word.find_last_not_of("0123456789") + 1);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (scope->names.contains(word)) return scope->names[word];
      if (!scope->family_bits.contains(family)) continue;
      return scope->names[word] = new_register(scope->family_bits[family]);
    }
    if (addresses_.contains(word)) return constant(addresses_.at(word));
    const auto shared = std::ranges::find(module_.variables, word, &Variable::name);
    if (shared != module_.variables.end()) {
      declare(scopes_.front(), *shared);
      return resolve(word);
    }
    int mode = 0;
    const int value = compute(special_register(word, mode), {});
    code_.instructions.back().mode = mode;
    return value;
  }

  void decode_body(const Function& function) {
    callers_.push_back(&function);
    for (const Statement& statement : function.body) {
      const auto next = static_cast<int>(code_.instructions.size());
      if (statement.kind == Statement::kOpenScope) scopes_.emplace_back();
      if (statement.kind == Statement::kDeclaration) declare(scopes_.back(), statement.variable);
      if (statement.kind == Statement::kInstruction) decode_or_refuse(statement);
      if (statement.kind == Statement::kLabel) {
        scopes_.back().labels[statement.word] = next;
        if (!statement.operands.empty()) scopes_.back().tables[statement.word] = &statement;
      }
      if (&statement == &function.body.back()) scopes_.back().labels[kEnd] = next;
      if (statement.kind == Statement::kCloseScope) close_scope();
    }
    callers_.pop_back();
  }

  void close_scope() {
    const Scope closed = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& jump : closed.jumps) {
      if (closed.labels.contains(jump.second)) {
        code_.instructions[jump.first].target = closed.labels.at(jump.second);
      } else {
        scopes_.back().jumps.push_back(jump);
      }
    }
  }

  Instruction& jump_to(const std::string& label) {
    scopes_.back().jumps.emplace_back(code_.instructions.size(), label);
    Instruction& jump = emit(refuse_statement, {});
    jump.flow = Instruction::kBranch;
    return jump;
  }

  void decode_or_refuse(const Statement& statement) {
    const size_t first = code_.instructions.size();
    statement_ = &statement;
    used_temporaries_ = 0;
    modifiers.clear();
    types.clear();
    std::istringstream words(statement.word);
    std::getline(words, name, '.');
    for (std::string word; std::getline(words, word, '.');) {
      (bits_of(word) > 0 ? types : modifiers).push_back(word);
    }
    const std::string& guard = statement.guard;
    guard_ = guard.empty() ? kNoRegister : resolve(guard.substr(guard.starts_with('!') ? 1 : 0));
    try {
      decode_statement(statement);
    } catch (const Fault&) {
      refuse(first);
    } catch (const std::out_of_range&) {  // it has fewer operands than its family expects
      refuse(first);
    }
    if (first < code_.instructions.size()) code_.instructions[first].is_counted = true;
  }

  void refuse(size_t first) {
    code_.instructions.resize(first);
    emit(refuse_statement, {}).mode = statement_->operands.size() > 2 ? 1 : 0;
  }

  void decode_statement(const Statement& statement) {
    const std::vector<Statement::Operand>& given = statement.operands;
    if (name == "call") return decode_call(given);
    if (name == "bra" || name == "ret" || name == "exit") {
      Instruction& jump = jump_to(name == "bra" ? given.at(0).names.at(0) : kEnd);
      if (name == "exit") jump.flow = Instruction::kExit;
      return;
    }
    if (name == "brx" && guard_ == kNoRegister) return decode_switch(given);
    operands.assign(given.size(), {});
    offsets.assign(given.size(), 0);
    for (size_t i = 0; i < given.size(); ++i) {
      for (const std::string& word : given[i].names) {
        operands[i].push_back(resolve(word));
        if (call_arguments_.contains(word) && take("param")) modifiers.emplace_back("local");
      }
      offsets[i] = given[i].offset;
    }
    const bool is_known = decode_logic(*this) || decode_conversion(*this) || decode_memory(*this) ||
                          decode_collective(*this) || decode_arithmetic(*this);
    if (!is_known || !modifiers.empty()) fault("unknown");
  }

  void decode_switch(const std::vector<Statement::Operand>& given) {
    const int index = resolve(given.at(0).names.at(0));
    uint64_t number = 0;
    for (const auto& target : scopes_.back().tables.at(given.at(1).names.at(0))->operands) {
      const int is_case = compute(lanewise([](uint32_t a, uint32_t b) { return a == b; }),
                                  {index, constant(number++)});
      jump_to(target.names.at(0)).guard = is_case;
    }
  }

  // call (result), function, (arguments), where either list may be missing.
  void decode_call(const std::vector<Statement::Operand>& given) {
    std::string callee;
    std::vector<int> places;
    for (const Statement::Operand& operand : given) {
      for (const std::string& word : operand.names) {
        if (call_arguments_.contains(word)) places.push_back(resolve(word));
        if (!call_arguments_.contains(word)) callee += word;
      }
    }
    if (!module_.functions.contains(callee)) {
      emit(external_function(callee), places);
      return;
    }
    const Function& function = module_.functions.at(callee);
    if (guard_ != kNoRegister || std::ranges::count(callers_, &function) > 0) fault("unknown");
    Scope& scope = scopes_.emplace_back();
    auto place = places.begin();
    for (const auto* formals : {&function.results, &function.parameters}) {
      for (const Variable& formal : *formals) {
        scope.names[formal.name] = *place++;
        call_arguments_.insert(formal.name);
      }
    }
    decode_body(function);
    close_scope();
  }

  const Module& module_;
  const std::map<std::string, uint64_t>& addresses_;
  Code code_;
  std::deque<Scope> scopes_;
  std::vector<const Function*> callers_;
  std::set<std::string> call_arguments_;
  std::vector<int> bits_ = {0}, temporaries_;  // after kNoRegister
  size_t used_temporaries_ = 0;
  std::vector<uint64_t> values_ = {0};  // of the constants, after kDynamicShared
  std::map<uint64_t, int> constants_;
  uint64_t shared_end_ = 0;
  const Statement* statement_ = nullptr;
  int guard_ = kNoRegister;
};

}  // namespace

int Opcode::take_one_of(std::initializer_list<std::string_view> choices) {
  const auto* found =
      std::ranges::find_if(choices, [&](std::string_view one) { return take(one); });
  return found == choices.end() ? -1 : static_cast<int>(found - choices.begin());
}

std::vector<int> Opcode::registers(size_t first) const {
  std::vector<int> all;
  for (size_t i = first; i < operands.size(); ++i) {
    all.insert(all.end(), operands[i].begin(), operands[i].end());
  }
  return all;
}

int Opcode::compute(Action action, std::vector<int> inputs) {
  inputs.insert(inputs.begin(), temporary());
  return emit(action, std::move(inputs)).operands[0];
}

Code decode_kernel(const Module& module, const std::string& name,
                   const std::map<std::string, uint64_t>& addresses) {
  return Decoder(module, addresses).decode(name);
}

}  // namespace simulator
