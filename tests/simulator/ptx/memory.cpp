// Loads, stores, atomics and asynchronous copies.
#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

// Calls `use(lane, bytes)` with the memory that each lane addresses through the last operand.
// Returns whether each lane's address is past the one before.
template <class Use>
bool each_access(Warp& warp, const Instruction& it, Mask lanes, uint64_t size, Access access,
                 const Use& use) {
  Request request(size);
  const Register& addresses = warp[it.operands.back()];
  each_lane(lanes, [&](int lane) {
    const Address address = Address::in(it.space, addresses.get<uint64_t>(lane) + it.offset);
    use(lane, warp.memory(lane, address, size, access));
    request.add(lane, address);
  });
  request.count(warp.block->counts);
  return request.ascends;
}

template <class T>
void load(Warp& warp, const Instruction& it, Mask lanes) {
  const size_t count = it.operands.size() - 1;
  const uint32_t* offsets = warp[it.operands.back()].low;
  // Many loads are of a kernel's arguments, and the same in every lane.
  if (it.space == Space::param && std::equal(offsets + 1, offsets + kLanes, offsets)) {
    const Address address = Address::in(it.space, offsets[0] + it.offset);
    const std::byte* bytes = warp.memory(0, address, count * sizeof(T), kRead);
    for (size_t i = 0; i < count; ++i) {
      Register all;
      for (int lane = 0; lane < kLanes; ++lane) all.set(lane, read_as<T>(bytes, i));
      assign<T>(warp[it.operands[i]], all, lanes);
    }
    return;
  }
  each_access(warp, it, lanes, count * sizeof(T), kRead, [&](int lane, const std::byte* bytes) {
    for (size_t i = 0; i < count; ++i) warp[it.operands[i]].set(lane, read_as<T>(bytes, i));
  });
}

template <class T>
void store(Warp& warp, const Instruction& it, Mask lanes) {
  const size_t count = it.operands.size() - 1;
  std::array<const std::byte*, kLanes> stored{};
  const bool are_apart =
      each_access(warp, it, lanes, count * sizeof(T), kWrite, [&](int lane, std::byte* bytes) {
        for (size_t i = 0; i < count; ++i) write_as(bytes, i, warp[it.operands[i]].get<T>(lane));
        stored[lane] = bytes;
      });
  each_lane(are_apart ? 0 : lanes, [&](int lane) {
    for (size_t i = 0; i < count; ++i) {
      if (read_as<T>(stored[lane], i) == warp[it.operands[i]].get<T>(lane)) continue;
      fault("race within a warp: another thread stores another value at the same address");
    }
  });
}

void decode_transfer(Opcode& op, Space space) {
  const bool loads = op.name != "st";
  const int bits = bits_of(op.type());
  op.take_one_of({"v2", "v4"});
  std::vector<int> registers = op.operands.at(loads ? 0 : 1);
  registers.push_back(op[loads ? 1 : 0]);
  const auto action = [&]<class T>(T) -> Action { return loads ? load<T> : store<T>; };
  Instruction& made = op.emit(
      bits == 8 ? action(uint8_t{}) : with_integer(fmt::format("b{}", bits), action), registers);
  made.space = space;
  made.offset = op.offsets[loads ? 1 : 0];
  for (const int to : op.operands[0]) {
    const int width = op.register_bits(to);
    if (loads && width > bits && (op.type()[0] == 's' || width == 64))
      extend(op, to, to, op.type());
  }
}

template <class T, class Formula>
Action atomically(Formula /*formula*/) {
  return [](Warp& warp, const Instruction& it, Mask lanes) {
    each_access(warp, it, lanes, sizeof(T), kAtomic, [&](int lane, std::byte* bytes) {
      const T old = read_as<T>(bytes, 0);
      const T b = warp[it.operands[1]].get<T>(lane), c = warp[it.operands[2]].get<T>(lane);
      write_as(bytes, 0, static_cast<T>(Formula()(old, b, c)));
      warp[it.operands[0]].set(lane, old);
    });
  };
}

template <class T>
Action atomic_action(Opcode& op) {
  if (op.take("add")) return atomically<T>([](T a, T b, T) { return a + b; });
  if constexpr (std::is_integral_v<T>) {
    if (op.take("min")) return atomically<T>([](T a, T b, T) { return std::min(a, b); });
    if (op.take("max")) return atomically<T>([](T a, T b, T) { return std::max(a, b); });
    if (op.take("and")) return atomically<T>([](T a, T b, T) { return a & b; });
    if (op.take("or")) return atomically<T>([](T a, T b, T) { return a | b; });
    if (op.take("xor")) return atomically<T>([](T a, T b, T) { return a ^ b; });
    if (op.take("inc")) return atomically<T>([](T a, T b, T) { return a >= b ? 0 : a + 1; });
    if (op.take("dec"))
      return atomically<T>([](T a, T b, T) { return a == 0 || a > b ? b : a - 1; });
    if (op.take("exch")) return atomically<T>([](T, T b, T) { return b; });
    if (op.take("cas")) return atomically<T>([](T a, T b, T c) { return a == b ? c : a; });
  }
  return nullptr;
}

void decode_atomic(Opcode& op, Space space) {
  const Action action = with_number(op.type(), [&]<class T>(T) { return atomic_action<T>(op); });
  const size_t address = op.name == "atom" ? 1 : 0;
  Instruction& made = op.emit(action, {address == 1 ? op[0] : kNoRegister, op[address + 1],
                                       op.registers().back(), op[address]});
  made.space = space;
  made.offset = op.offsets[address];
}

const std::byte* read_source(Warp& warp, int lane, uint64_t from, uint64_t size) {
  warp.check_has_waited(lane);
  return warp.block->global.touch(from, size, kRead);
}

// The source is read at once, and the bytes land as late as the waits allow.
void start_copies(Warp& warp, const Instruction& it, Mask lanes) {
  const uint64_t size = warp[it.operands[1]].low[0];
  Request request(size);
  each_lane(lanes, [&](int lane) {
    Warp::Copy copy{warp[it.operands[0]].low[lane] + static_cast<uint32_t>(it.mode),
                    size,
                    warp.committed_groups[lane],
                    {}};
    const uint64_t from = warp[it.operands[3]].get<uint64_t>(lane) + it.offset;
    const uint64_t present = std::min<uint64_t>(warp[it.operands[2]].low[lane], size);
    if ((copy.to | from) % size != 0) fault("misaligned: a cp.async of {} bytes", size);
    if (present > 0) {
      std::memcpy(copy.bytes.data(), read_source(warp, lane, from, present), present);
      request.add(lane, {Space::global, from});
    }
    warp.block->shared.start_copy(copy.to, size, warp.thread(lane));
    warp.copies[lane].push_back(copy);
  });
  request.count(warp.block->counts);
}

void commit_copies(Warp& warp, const Instruction& /*it*/, Mask lanes) {
  each_lane(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
}

void land_copies(Warp& warp, const Instruction& it, Mask lanes) {
  each_lane(lanes, [&](int lane) {
    const uint64_t may_remain = warp[it.operands[0]].low[lane];
    std::deque<Warp::Copy>& copies = warp.copies[lane];
    for (; !copies.empty(); copies.pop_front()) {
      const Warp::Copy& copy = copies.front();
      if (copy.group + may_remain >= warp.committed_groups[lane]) break;
      std::memcpy(warp.block->shared.land_copy(copy.to, copy.size, warp.thread(lane)),
                  copy.bytes.data(), copy.size);
    }
  });
}

void decode_asynchronous_copy(Opcode& op) {
  if (op.take("commit_group")) {
    op.emit(commit_copies, {});
  } else if (op.take("wait_group")) {
    op.emit(land_copies, {op[0]});
  } else if (op.take("wait_all")) {
    op.emit(commit_copies, {});
    op.emit(land_copies, {op.constant(0)});
  } else if (op.take_one_of({"shared", "shared::cta"}) >= 0) {
    int present = op[op.operands.size() > 3 ? 3 : 2];
    if (op.register_bits(present) == 1) {  // a predicate says to ignore the source
      present = op.compute(lanewise([](bool ignores) { return ignores ? 0 : 16; }), {present});
    }
    Instruction& made = op.emit(start_copies, {op[0], op[2], present, op[1]});
    made.mode = static_cast<int>(op.offsets[0]);
    made.offset = op.offsets[1];
  }
}

// Hints for the caches change nothing here, and every order of memory is the strongest.
Space take_space(Opcode& op) {
  std::erase_if(op.modifiers, [](const std::string& word) {
    return word.starts_with("L1::") || (word.starts_with("L2::") && word != "L2::cache_hint");
  });
  op.take("nc");
  op.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  op.take_one_of({"weak", "volatile", "relaxed", "sc"});
  op.take_one_of({"cta", "gpu", "gl", "sys"});
  if (op.take_one_of({"global", "const"}) >= 0) return Space::global;
  if (op.take_one_of({"shared", "shared::cta"}) >= 0) return Space::shared;
  return op.take("local") ? Space::local : op.take("param") ? Space::param : Space::generic;
}

}  // namespace

bool decode_memory(Opcode& op) {
  const std::string& name = op.name;
  if (name == "griddepcontrol") {
    if (op.take("launch_dependents")) op.emit([](Warp&, const Instruction&, Mask) {}, {});
    if (!op.take("wait")) return true;
    op.emit([](Warp& warp, const Instruction&, Mask lanes) { warp.early_lanes &= ~lanes; }, {});
    return true;
  }
  const bool transfers = name == "ld" || name == "ldu" || name == "st";
  const bool is_atomic = name == "atom" || name == "red";
  const bool fences = name == "membar" || name == "fence";
  if (!(transfers || is_atomic || fences || name == "cvta" || name == "cp")) return false;
  const Space space = take_space(op);
  if (op.take_one_of({"acquire", "release", "acq_rel"}) >= 0 || fences) {
    op.emit([](Warp& warp, const Instruction&, Mask) { warp.block->global.fence(); }, {});
  }
  if (transfers) decode_transfer(op, space);
  if (is_atomic) decode_atomic(op, space);
  if (name == "cp" && op.take("async")) decode_asynchronous_copy(op);
  if (name == "cvta") {
    const uint64_t tag = static_cast<uint64_t>(space) << kSpaceShift;
    op.emit(lanewise([](uint64_t a, uint64_t b) { return a + b; }),
            {op[0], op[1], op.constant((op.take("to") ? -tag : tag) + op.offsets[1])});
  }
  return true;
}

}  // namespace simulator
