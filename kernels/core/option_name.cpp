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

void set_option_spelling(OptionSpelling spelling) { callers_spelling = spelling; }

}  // namespace ddpm
