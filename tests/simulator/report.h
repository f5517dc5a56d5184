// How the simulator says that a program is at fault. The first report ends the process.
#pragma once

#include <fmt/format.h>

// Every file of the simulator includes this one, and nearly all use these.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace simulator {

constexpr int kReportStatus = 70;

// Thrown inside a piece of work. Those who catch it add the line and the kernel.
struct Fault {
  std::string what;
  int lane = -1;
  std::string where = {};
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault{fmt::vformat(format, fmt::make_format_args(args...))};
}

[[noreturn]] void report(const std::string& what, const std::string& where);

// The host's call stack outside the simulator, with lines where the program has them.
std::string host_call_site(bool in_signal_handler = false);

// For a call that the host should not have made. CUDA would return a status that can be ignored.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) report(fmt::vformat(format, fmt::make_format_args(args...)), host_call_site());
}

// What kernels print appears when the host next waits, as on a card.
void print_later(const std::string& text);
void flush_kernel_output();

}  // namespace simulator
