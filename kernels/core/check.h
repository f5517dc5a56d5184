// Throwing an Error with a formatted message.
#pragma once

#include <fmt/core.h>

#include "kernels/core/error.h"

namespace ddpm {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace ddpm

// A macro, so that the message is only built on failure.
#define DDPM_REQUIRE(condition, ...)             \
  do {                                           \
    if (!(condition)) ::ddpm::fail(__VA_ARGS__); \
  } while (false)
