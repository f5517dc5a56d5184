// What threads do together: barriers, shuffles, votes, and the tensor cores' products.
#include "tests/simulator/ptx/decoder.h"

namespace simulator {
namespace {

Instruction& emit_collective(Opcode& op, Action action, std::vector<int> registers, int members) {
  Instruction& made = op.emit(action, std::move(registers));
  made.flow = Instruction::kCollective;
  made.members = members;
  return made;
}

void decode_barrier(Opcode& op) {
  op.take("cta");
  op.take("aligned");
  if (op.take("warp") && op.take("sync")) {
    const auto pass = [](Warp& warp, const Instruction&, Mask) {
      warp.block->shared.pass_warp_barrier(warp.index);
    };
    emit_collective(op, pass, {}, op[0]);
    return;
  }
  const bool votes = op.take("red");
  // Barriers for a part of a block have one operand more, and are unknown.
  if (op.operands.size() != (votes ? 3 : 1) || !(votes || op.take("sync"))) fault("unknown");
  const auto arrive = [](Warp& warp, const Instruction& it, Mask lanes) {
    each_lane(lanes, [&](int lane) { ++warp.block->votes[warp[it.operands[0]].low[lane]]; });
  };
  op.emit(arrive, {votes ? op[2] : op.constant(0)}).flow = Instruction::kBarrier;
  if (!votes) return;
  const auto tell = [](Warp& warp, const Instruction& it, Mask lanes) {
    const auto [noes, ayes] = warp.block->last_votes;
    const uint32_t answer = it.mode == 0 ? ayes : it.mode == 1 ? noes == 0 : ayes > 0;
    each_lane(lanes, [&](int lane) { warp[it.operands[0]].set(lane, answer); });
  };
  op.emit(tell, {op[0]}).mode = op.take_one_of({"popc", "and", "or"});
}

void shuffle(Warp& warp, const Instruction& it, Mask lanes) {
  enum { kUp, kDown, kButterfly };
  const Register values = warp[it.operands[2]];
  each_lane(lanes, [&](int lane) {
    const int b = warp[it.operands[3]].get<int>(lane) & 31, c = warp[it.operands[4]].get<int>(lane);
    const int segment = c >> 8 & 31, first = lane & segment, limit = first | (c & 31 & ~segment);
    int source = it.mode == kUp          ? lane - b
                 : it.mode == kDown      ? lane + b
                 : it.mode == kButterfly ? lane ^ b
                                         : first | (b & ~segment);
    const bool in_range = it.mode == kUp ? source >= limit : source <= limit;
    if (!in_range) source = lane;
    // What an absent lane gives is undefined. All ones is NaN, and spoils any sum that uses it.
    warp[it.operands[0]].low[lane] = lanes >> source & 1 ? values.low[source] : ~0U;
    warp[it.operands[1]].set(lane, in_range);
  });
}

// `vote` and `match`: each lane learns which of its members say yes, or have its own value.
void poll(Warp& warp, const Instruction& it, Mask lanes) {
  enum { kBallot, kAll, kAny, kMatch };
  const Register values = warp[it.operands[1]];
  each_lane(lanes, [&](int lane) {
    const Mask members = lanes & warp[it.members].low[lane];
    const uint32_t wanted = it.mode == kMatch ? values.low[lane] : 1;
    Mask ayes = 0;
    each_lane(members, [&](int other) { ayes |= Mask{values.low[other] == wanted} << other; });
    warp[it.operands[0]].low[lane] = it.mode == kAll   ? ayes == members
                                     : it.mode == kAny ? ayes != 0
                                                       : ayes;
  });
}

void give_active_lanes(Warp& warp, const Instruction& it, Mask lanes) {
  each_lane(lanes, [&](int lane) { warp[it.operands[0]].low[lane] = lanes; });
}

// Lane 8m + r addresses row r of matrix m, which is 8 × 8. A lane holds two neighbours of each.
void load_matrices(Warp& warp, const Instruction& it, Mask lanes) {
  if (lanes != kAllLanes) fault("a matrix instruction needs all 32 threads of the warp");
  const Register addresses = warp[it.operands.back()];
  Request request(16);
  each_lane(kAllLanes >> (kLanes - 8 * (it.operands.size() - 1)), [&](int lane) {
    const Address address = Address::in(it.space, addresses.get<uint64_t>(lane) + it.offset);
    const std::byte* row = warp.memory(lane, address, 16, kRead);
    request.add(lane, address);
    auto* fragment = reinterpret_cast<std::byte*>(warp[it.operands[lane / 8]].low);
    for (int column = 0; column < 8; ++column) {
      const int place = it.mode != 0 ? column * 8 + lane % 8 : lane % 8 * 8 + column;
      write_as(fragment, place, read_as<uint16_t>(row, column));
    }
  });
  request.count(warp.block->counts);
}

// d[16 × 8] = a[16 × k] · b[k × 8] + c. The operands are d, c, a and b, with one float in each
// register. A lane's inputs come in runs of `mode` along k, and four lanes share a row.
void multiply_matrices(Warp& warp, const Instruction& it, Mask lanes) {
  if (lanes != kAllLanes) fault("a matrix instruction needs all 32 threads of the warp");
  const int run = it.mode, depth = static_cast<int>(it.operands.size() - 8) * 4 / 3;
  float a[16][16], b[8][16];
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < depth / 2; ++i) {
      const int k = (lane % 4 + 4 * (i / run / 2)) * run + i % run;
      a[lane / 4 + 8 * (i / run % 2)][k] = warp[it.operands[8 + i]].get<float>(lane);
    }
    for (int i = 0; i < depth / 4; ++i) {
      const int k = (lane % 4 + 4 * (i / run)) * run + i % run;
      b[lane / 4][k] = warp[it.operands[8 + depth / 2 + i]].get<float>(lane);
    }
  }
  for (int i = 0; i < 4 * kLanes; ++i) {
    const int lane = i / 4, row = lane / 4 + 8 * (i % 4 / 2), column = 2 * (lane % 4) + i % 2;
    double sum = warp[it.operands[4 + i % 4]].get<float>(lane);
    for (int k = 0; k < depth; ++k) sum += double{a[row][k]} * b[column][k];
    warp[it.operands[i % 4]].set(lane, static_cast<float>(sum));
  }
  warp.block->counts.flops += uint64_t{2} * 16 * 8 * depth;
}

void decode_product(Opcode& op) {
  const std::string &sum_type = op.types.at(0), &input_type = op.types.at(1);
  const bool is_known = op.take_one_of({"m16n8k8", "m16n8k16"}) >= 0 && op.take("row") &&
                        op.take("col") && (is_half(input_type) || input_type == "tf32");
  if (!is_known) fault("unknown");
  std::vector<int> floats = {op.temporary(), op.temporary(), op.temporary(), op.temporary()};
  const Action truncate = lanewise([](uint32_t a) { return a & 0xffffe000U; });
  for (const int operand : {3, 1, 2}) {
    const std::string& type = op.types.at(operand);
    for (const int packed : op.operands.at(operand)) {
      if (!is_half(type)) floats.push_back(type == "f32" ? packed : op.compute(truncate, {packed}));
      for (int i = 0; is_half(type) && i < 2; ++i)
        floats.push_back(widen_half(op, packed, type, i));
    }
  }
  emit_collective(op, multiply_matrices, floats, kNoRegister).mode = is_half(input_type) ? 2 : 1;
  for (size_t i = 0; i < op.operands[0].size(); ++i) {
    const auto half = [&](size_t j) { return narrow_to_half(op, floats[2 * i + j], "f16"); };
    const int sum = sum_type == "f32" ? floats[i] : join_halves(op, {half(0), half(1)});
    op.copy(op.operands[0][i], sum, 32);
  }
}

}  // namespace

bool decode_collective(Opcode& op) {
  const std::string& name = op.name;
  if (name == "bar" || name == "barrier") {
    decode_barrier(op);
  } else if (name == "activemask") {
    op.emit(give_active_lanes, {op[0]});
  } else if (!op.take("sync")) {
    return false;
  } else if (name == "shfl") {
    op.operands[0].push_back(kNoRegister);
    emit_collective(op, shuffle, {op[0], op.operands[0][1], op[1], op[2], op[3]}, op[4]).mode =
        op.take_one_of({"up", "down", "bfly", "idx"});
  } else if (name == "vote" || (name == "match" && op.type() == "b32" && op.take("any"))) {
    const int mode = name == "vote" ? op.take_one_of({"ballot", "all", "any"}) : 3;
    emit_collective(op, poll, {op[0], op[1]}, op[2]).mode = mode;
  } else if (name == "mma" && op.take("aligned")) {
    decode_product(op);
  } else if (name == "ldmatrix" && op.take("aligned") && op.take("m8n8")) {
    Instruction& made = emit_collective(op, load_matrices, op.registers(), kNoRegister);
    op.take_one_of({"x1", "x2", "x4"});
    made.mode = op.take("trans");
    made.space = op.take_one_of({"shared", "shared::cta"}) >= 0 ? Space::shared : Space::generic;
    made.offset = op.offsets[1];
  } else {
    fault("unknown");
  }
  return true;
}

}  // namespace simulator
