// The machine that runs decoded PTX: an instruction acts on the 32 lanes of a warp at once.
#pragma once

#include <deque>

#include "tests/simulator/memory/shared_memory.h"
#include "tests/simulator/ptx/parser.h"

namespace simulator {

constexpr int kLanes = 32;
using Mask = uint32_t;  // a bit for each lane
constexpr Mask kAllLanes = ~Mask{0};

// The halves of 64-bit values lie apart, so that the host's vector instructions serve every type.
// A predicate is 0 or 1.
struct alignas(64) Register {
  uint32_t low[kLanes], high[kLanes];

  template <class T>
  T get(int lane) const {
    if constexpr (sizeof(T) == 8) return std::bit_cast<T>(uint64_t{high[lane]} << 32 | low[lane]);
    if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(low[lane]);
    return static_cast<T>(low[lane]);
  }
  template <class T>
  void set(int lane, T value) {
    if constexpr (sizeof(T) == 8) {
      low[lane] = std::bit_cast<uint64_t>(value);
      high[lane] = std::bit_cast<uint64_t>(value) >> 32;
    } else if constexpr (std::is_same_v<T, float>) {
      low[lane] = std::bit_cast<uint32_t>(value);
    } else {
      low[lane] = static_cast<uint32_t>(value);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
  Mask true_lanes() const {
    Mask lanes = 0;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= (low[lane] & 1) << lane;
    return lanes;
  }
};

// A generic address has its space in the top bits.
enum class Space : uint64_t { global, shared, local, param, generic };
constexpr int kSpaceShift = 60;

struct Address {
  Space space;
  uint64_t offset;

  static Address in(Space space, uint64_t value) {
    if (space == Space::generic) space = static_cast<Space>(value >> kSpaceShift);
    if (space == Space::global || space >= Space::generic) return {Space::global, value};
    return {space, static_cast<uint32_t>(value)};
  }
};

// The addresses of one instruction's lanes, which decide what it costs.
class Request {
 public:
  explicit Request(uint64_t size) : size_(size) {}
  bool ascends = true;

  void add(int lane, Address address) {
    ascends &= address.offset >= std::exchange(end_, address.offset + size_);
    if (address.space == Space::global) sectors_[sector_count_++] = address.offset / 32;
    if (address.space == Space::shared) shared_lanes_ |= 1U << lane;
    words_[lane] = address.offset / 4;
  }
  void count(Counts& counts);

 private:
  uint64_t size_, end_ = 0, sectors_[kLanes];
  uint32_t sector_count_ = 0, words_[kLanes];
  Mask shared_lanes_ = 0;
};

struct Warp;
struct Instruction;
using Action = void (*)(Warp&, const Instruction&, Mask);

constexpr int kNoRegister = 0;  // takes results that nobody wants

struct Instruction {
  enum Flow : uint8_t { kNext, kCollective, kBranch, kBarrier, kExit };

  Action action = nullptr;
  std::vector<int> operands;  // registers, results first. Negative numbers stand for constants.
  Flow flow = kNext;
  bool is_counted = false;  // one PTX statement can take several instructions
  bool runs_unless_guard = false;
  int guard = kNoRegister;
  int members = kNoRegister;  // the lanes that a collective waits for; none named means all
  int target = 0;             // of a branch
  int mode = 0;               // whatever else the action needs
  Space space = Space::generic;
  int64_t offset = 0;
  const Statement* statement = nullptr;
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<Register> constants;  // the last is operand −1
  int registers = 0;
  std::vector<Range> parameters;
  std::vector<Range> shared_arrays;  // the last is the dynamic one, which is empty here
  uint64_t static_shared_bytes = 0, local_bytes = 0, most_threads = 0;
};

using Dimensions = std::array<uint32_t, 3>;
struct Geometry {
  Dimensions grid, block;
  uint64_t dynamic_shared_bytes;
  bool starts_early = false;  // by programmatic dependent launch
};

// A Fault from here says where it happened: the thread, the block and the source lines.
void run_kernel(const Module& module, Code& code, const Geometry& geometry,
                std::span<std::byte> parameters, GlobalMemory& global, Counts& counts);

struct Block {
  GlobalMemory& global;
  SharedMemory shared;
  std::span<std::byte> parameters;
  Counts& counts;
  Dimensions grid, size;
  bool starts_early;
  Dimensions index = {};
  // For __syncthreads_count and its kin: the noes and ayes at this barrier, and at the last one.
  std::array<uint32_t, 2> votes = {}, last_votes = {};

  Dimensions thread_index(uint32_t thread) const {
    if (thread < size[0]) return {thread, 0, 0};
    return {thread % size[0], thread / size[0] % size[1], thread / size[0] / size[1]};
  }
};

struct Warp {
  struct Copy {
    uint64_t to, size, group;
    std::array<std::byte, 16> bytes;
  };

  Block* block = nullptr;
  int index = 0;
  std::vector<Register> registers;
  Register* constants_end = nullptr;
  std::vector<std::byte> local;  // each lane's, one after another
  std::array<std::deque<Copy>, kLanes> copies;
  std::array<uint64_t, kLanes> committed_groups = {};
  Mask early_lanes = 0;  // that may still run beside the kernel before

  Register& operator[](int operand) {
    return (operand < 0 ? constants_end : registers.data())[operand];
  }
  int thread(int lane) const { return index * kLanes + lane; }
  void check_has_waited(int lane) const {
    if ((early_lanes >> lane & 1) == 0) return;
    fault("race with the kernel before: an access to device memory ahead of griddepcontrol.wait");
  }
  // Checks an access and returns its bytes.
  std::byte* memory(int lane, Address address, uint64_t size, Access access);
};

template <class Work>
void each_lane(Mask lanes, const Work& work) {
  try {
    for (; lanes != 0; lanes &= lanes - 1) work(std::countr_zero(lanes));
  } catch (Fault& thrown) {
    thrown.lane = std::countr_zero(lanes);
    throw;
  }
}

template <class T>
void assign(Register& to, const Register& from, Mask lanes) {
  if (lanes == kAllLanes) {
    std::memcpy(&to, &from, sizeof(T) == 8 ? sizeof to : sizeof to.low);
    return;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t taken = -(lanes >> lane & 1);
    to.low[lane] = (from.low[lane] & taken) | (to.low[lane] & ~taken);
    if (sizeof(T) == 8) to.high[lane] = (from.high[lane] & taken) | (to.high[lane] & ~taken);
  }
}

template <class Formula, class Result, class... Inputs>
Action lanewise(Result (Formula::* /*signature*/)(Inputs...) const) {
  return [](Warp& warp, const Instruction& instruction, Mask lanes) {
    Register result;
    [&]<size_t... kInput>(std::index_sequence<kInput...>) {
      const Register* const inputs[] = {&warp[instruction.operands[kInput + 1]]...};
      for (int lane = 0; lane < kLanes; ++lane) {
        result.set(lane, Formula()(inputs[kInput]->template get<Inputs>(lane)...));
      }
    }
    (std::index_sequence_for<Inputs...>());
    assign<Result>(warp[instruction.operands[0]], result, lanes);
  };
}

// The action that applies a formula in each lane. The formula also sees idle lanes' leftovers.
template <class Formula>
Action lanewise(Formula /*formula*/) {
  return lanewise(&Formula::operator());
}

}  // namespace simulator
