#include "kernels/core/option_name.h"

#include <fmt/core.h>

#include <atomic>

namespace ddpm {
namespace {

std::atomic<OptionSpelling> callers_spelling = nullptr;

}  // namespace

std::string option_name(std::string_view member, std::string_view value) {
  if (const OptionSpelling spell = callers_spelling) return spell(member, value);
  return value.empty() ? fmt::format("`{}`", member) : fmt::format("`{} = {}`", member, value);
}

std::string spell_options(std::string_view text) {
  const size_t open = text.find('`'), close = text.find('`', open + 1);
  if (open == text.npos || close == text.npos) return std::string(text);
  const std::string_view option = text.substr(open + 1, close - open - 1);
  const size_t equals = option.find(" = ");
  const std::string_view value = equals == text.npos ? "" : option.substr(equals + 3);
  return std::string(text.substr(0, open)) + option_name(option.substr(0, equals), value) +
         spell_options(text.substr(close + 1));
}

void set_option_spelling(OptionSpelling spelling) { callers_spelling = spelling; }

}  // namespace ddpm
