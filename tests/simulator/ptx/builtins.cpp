// What a kernel gets from outside its own code: special registers, printf and assert.
#include <regex>

#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

template <class T>
T fetch(Warp& warp, int lane, Space space, uint64_t address) {
  return read_as<T>(warp.memory(lane, Address::in(space, address), sizeof(T), kRead), 0);
}

template <class T>
T argument(Warp& warp, const Instruction& it, int lane, size_t place) {
  return fetch<T>(warp, lane, Space::local, warp[it.operands.at(place)].low[lane]);
}

std::string fetch_text(Warp& warp, int lane, uint64_t address) {
  std::string text;
  while (const char next = fetch<char>(warp, lane, Space::generic, address++)) text += next;
  return text;
}

void print(Warp& warp, const Instruction& it, Mask lanes) {
  static const std::regex piece(R"([^%]+|%%|%[-+ #0-9.]*([hlz]*)([a-zA-Z]))");
  each_lane(lanes, [&](int lane) {
    const std::string format = fetch_text(warp, lane, argument<uint64_t>(warp, it, lane, 1));
    auto cursor = argument<uint64_t>(warp, it, lane, 2);
    const auto next = [&]<class T>(T) {
      cursor = (cursor + 2 * sizeof(T) - 1) / sizeof(T) * sizeof(T);
      return fetch<T>(warp, lane, Space::generic, cursor - sizeof(T));
    };
    for (std::sregex_iterator at(format.begin(), format.end(), piece), end; at != end; ++at) {
      const auto put = [&](auto value) {
        std::string text(std::snprintf(nullptr, 0, at->str().c_str(), value), '\0');
        std::snprintf(text.data(), text.size() + 1, at->str().c_str(), value);
        print_later(text);
      };
      const char kind = at->str(2)[0];
      if (kind == 's') {
        put(fetch_text(warp, lane, next(uint64_t{})).c_str());
      } else if (std::string_view("aAeEfFgG").find(kind) != std::string::npos) {
        put(next(double{}));
      } else if (kind == 'p' || at->str(1).find_first_of("lz") == 0) {
        put(next(uint64_t{}));
      } else {
        put(kind == '\0' ? 0 : next(int{}));
      }
    }
  });
}

void fail_assertion(Warp& warp, const Instruction& it, Mask lanes) {
  each_lane(lanes, [&](int lane) {
    fault("failed assertion: {}", fetch_text(warp, lane, argument<uint64_t>(warp, it, lane, 0)));
  });
}

constexpr std::string_view kSpecialRegisters[] = {
    "%tid.x",       "%tid.y",   "%tid.z",       "%ntid.x",      "%ntid.y",      "%ntid.z",
    "%ctaid.x",     "%ctaid.y", "%ctaid.z",     "%nctaid.x",    "%nctaid.y",    "%nctaid.z",
    "%laneid",      "%warpid",  "%lanemask_eq", "%lanemask_lt", "%lanemask_le", "%lanemask_gt",
    "%lanemask_ge", "%clock",   "%clock64"};

void read_special_register(Warp& warp, const Instruction& it, Mask /*lanes*/) {
  const Block& block = *warp.block;
  Register& result = warp[it.operands[0]];
  for (int lane = 0, axis = it.mode % 3; lane < kLanes; ++lane) {
    if (it.mode < 12) {
      result.low[lane] = it.mode < 3   ? block.thread_index(warp.thread(lane))[axis]
                         : it.mode < 6 ? block.size[axis]
                         : it.mode < 9 ? block.index[axis]
                                       : block.grid[axis];
      continue;
    }
    const uint64_t bit = uint64_t{1} << lane, clock = block.counts.warp_instructions;
    result.set(lane, std::array{uint64_t(lane), uint64_t(warp.index), bit, bit - 1, 2 * bit - 1,
                                -2 * bit, -bit, clock, clock}[it.mode - 12]);
  }
}

}  // namespace

Action external_function(const std::string& name) {
  return name == "vprintf" ? print : name == "__assertfail" ? fail_assertion : nullptr;
}

Action special_register(const std::string& name, int& mode) {
  mode = static_cast<int>(std::ranges::find(kSpecialRegisters, name) - kSpecialRegisters);
  return mode < std::ssize(kSpecialRegisters) ? read_special_register : nullptr;
}

}  // namespace simulator
