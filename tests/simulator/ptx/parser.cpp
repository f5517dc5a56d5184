#include "tests/simulator/ptx/parser.h"

namespace simulator {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) { advance(); }

  Module parse() {
    while (!token_.empty()) {
      if (accept(".version") || accept(".address_size") || accept(".target")) {
        do take();
        while (accept(","));
      } else if (accept(".file")) {
        const int number = std::stoi(take());
        const std::string quoted = take();
        module_.files[number] = quoted.substr(1, quoted.size() - 2);
        while (accept(",")) take();
      } else if (accept(".section")) {
        skip_past("}");
      } else if (accept(".entry") || accept(".func")) {
        parse_function();
      } else if (!(accept(".visible") || accept(".extern") || accept(".weak") || accept(";"))) {
        module_.variables.push_back(parse_variable());
      }
    }
    return std::move(module_);
  }

 private:
  // A token is a word, a quoted text, or one other character.
  void advance() {
    const auto skip_to = [&](size_t place) { rest_.remove_prefix(std::min(place, rest_.size())); };
    for (skip_to(rest_.find_first_not_of(" \t\r\n")); rest_.starts_with("//");) {
      skip_to(rest_.find_first_not_of(" \t\r\n", rest_.find('\n')));
    }
    size_t length = rest_.starts_with('-') || rest_.starts_with('!') ? 1 : 0;
    while (length < rest_.size()) {
      const char next = rest_[length];
      const bool is_scope = rest_.substr(length).starts_with("::");
      if (!std::isalnum(next) && next != '_' && next != '$' && next != '%' && next != '.' &&
          !is_scope) {
        break;
      }
      length += is_scope ? 2 : 1;
    }
    if (rest_.starts_with('"')) length = rest_.find('"', 1) + 1;
    token_ = rest_.substr(0, std::max<size_t>(length, 1));
    rest_.remove_prefix(token_.size());
  }

  std::string take() {
    if (token_.empty()) fault("the PTX ends early");
    std::string taken(token_);
    advance();
    return taken;
  }
  bool accept(std::string_view wanted) {
    if (token_ != wanted) return false;
    advance();
    return true;
  }
  void skip_past(std::string_view end) {
    while (!accept(end)) take();
  }

  Variable parse_variable() {
    if (!token_.starts_with('.')) fault("cannot read the PTX at '{}'", token_);
    Variable variable;
    variable.space = take().substr(1);
    for (bool is_pointer = false; token_.starts_with('.');) {
      const std::string word = take().substr(1);
      if (word == "align") {  // after .ptr, it speaks of what is pointed at
        const uint64_t alignment = std::stoull(take());
        if (!is_pointer) variable.alignment = alignment;
      } else if (bits_of(word) > 0) {
        variable.type = word;
      } else if (is_pointer |= word == "ptr"; !is_pointer) {
        fault("unknown kind of variable: .{}", word);
      }
    }
    variable.alignment = std::max(variable.alignment, variable.bytes());
    parse_name(variable);
    return variable;
  }

  void parse_name(Variable& variable) {
    variable.name = take();
    variable.is_family = accept("<");
    if (variable.is_family) skip_past(">");
    for (; accept("["); take()) variable.count *= token_ == "]" ? 0 : std::stoull(take());
    if (!accept("=")) return;
    while (token_ != ";") {
      const std::string word = take();
      if (word == "+") fault("unknown kind of first value for {}", variable.name);
      if (word != "generic" && word.find_first_of("{}(),") != 0) variable.values.push_back(word);
    }
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!accept("(")) return parameters;
    for (; !accept(")"); accept(",")) parameters.push_back(parse_variable());
    return parameters;
  }

  void parse_function() {
    Function function;
    function.results = parse_parameters();
    const std::string name = take();
    function.parameters = parse_parameters();
    while (token_ != "{" && token_ != ";") {
      const std::string word = take();
      if (word.find("cluster") != std::string::npos) fault("unknown directive {}", word);
      if (word != ".maxntid" && word != ".reqntid") continue;
      function.most_threads = std::stoull(take());
      while (accept(",")) function.most_threads *= std::stoull(take());
    }
    if (accept(";")) return;
    int depth = 0;
    do {
      depth += (token_ == "{") - (token_ == "}");
      parse_statement(function.body);
    } while (depth > 0);
    module_.functions[name] = std::move(function);
  }

  void parse_statement(std::vector<Statement>& body) {
    if (accept(".loc")) return parse_location();
    if (accept(".pragma")) return skip_past(";");
    if (accept(";")) return;
    Statement statement;
    statement.source = source_;
    if (token_ == "{" || token_ == "}") {
      statement.kind = take() == "{" ? Statement::kOpenScope : Statement::kCloseScope;
    } else if (token_.starts_with('.')) {
      statement.kind = Statement::kDeclaration;
      for (statement.variable = parse_variable(); accept(","); parse_name(statement.variable)) {
        body.push_back(statement);
      }
    } else {
      if (accept("@")) statement.guard = take();
      statement.word = take();
      if (accept(":")) statement.kind = Statement::kLabel;
      if (accept(".callprototype")) skip_past(";");
      // The labels of a switch's table are the operands of the table's own label.
      if (statement.kind == Statement::kInstruction || accept(".branchtargets")) {
        for (; !accept(";"); accept(",")) statement.operands.push_back(parse_operand());
      }
    }
    body.push_back(std::move(statement));
  }

  Statement::Operand parse_operand() {
    Statement::Operand operand;
    if (accept("{") || accept("(")) {
      for (; !accept("}") && !accept(")"); accept(",")) operand.names.push_back(take());
      return operand;
    }
    const bool is_address = accept("[");
    do operand.names.push_back(take());
    while (accept("|"));
    if (accept("+")) operand.offset = static_cast<int64_t>(parse_number(take(), "s64"));
    if (is_address) skip_past("]");
    return operand;
  }

  // An inlined line names only its caller's place, whose own callers came in an earlier `.loc`.
  void parse_location() {
    const auto place = [&] {
      return std::array{std::stoi(take()), std::stoi(take()), std::stoi(take())};
    };
    const std::array here = place();
    std::shared_ptr<const SourceLine> caller;
    if (accept(",")) {
      skip_past("inlined_at");
      caller = places_[place()];
    }
    source_ = places_[here] = std::make_shared<SourceLine>(SourceLine{here[0], here[1], caller});
  }

  std::string_view rest_, token_;
  Module module_;
  std::shared_ptr<const SourceLine> source_;
  std::map<std::array<int, 3>, std::shared_ptr<const SourceLine>> places_;
};

}  // namespace

uint64_t Variable::bytes() const { return count * bits_of(type) / 8; }

Module parse_ptx(std::string_view text) { return Parser(text).parse(); }

int bits_of(std::string_view type) {
  static const std::map<std::string_view, int> bits = {
      {"pred", 1}, {"b8", 8},   {"u8", 8},    {"s8", 8},     {"b16", 16},
      {"u16", 16}, {"s16", 16}, {"f16", 16},  {"bf16", 16},  {"b32", 32},
      {"u32", 32}, {"s32", 32}, {"f32", 32},  {"b64", 64},   {"u64", 64},
      {"s64", 64}, {"f64", 64}, {"tf32", 32}, {"f16x2", 32}, {"bf16x2", 32}};
  return bits.contains(type) ? bits.at(type) : 0;
}

bool is_number(std::string_view text) { return std::isdigit(text[0]) || text[0] == '-'; }

uint64_t parse_number(const std::string& text, std::string_view type) {
  if (text.starts_with("0f") || text.starts_with("0F") || text.starts_with("0d")) {
    return std::stoull(text.substr(2), nullptr, 16);
  }
  if (text.find('.') == std::string::npos) {
    return type == "pred" ? text != "0" : std::stoull(text, nullptr, 0);
  }
  return type == "f64" ? std::bit_cast<uint64_t>(std::stod(text))
                       : std::bit_cast<uint32_t>(std::stof(text));
}

}  // namespace simulator
