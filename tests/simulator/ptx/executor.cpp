// Runs a kernel: blocks one after another, and each block's warps in turn between barriers.
#include <filesystem>

#include "tests/simulator/ptx/machine.h"

namespace simulator {
namespace {

// Lanes that are at the same instruction. The path that is furthest behind runs first, which
// brings the two sides of a branch together again.
struct Path {
  int next;
  Mask lanes;
  bool waits = false;
};

struct RunningWarp : Warp {
  std::vector<Path> paths;  // in order of `next`
  Mask live = 0;

  void add(Path path) {
    if (path.lanes == 0) return;
    const auto place = std::ranges::lower_bound(paths, path.next, {}, &Path::next);
    if (place != paths.end() && place->next == path.next) {
      *place = {path.next, place->lanes | path.lanes, path.waits};
    } else {
      paths.insert(place, path);
    }
  }
};

class Executor {
 public:
  Executor(Code& code, Block& block) : code_(code), block_(block) {}

  const Instruction* at = nullptr;  // for reports
  int first_thread = 0;

  void run_block() {
    static std::vector<RunningWarp> warps(kMostBlockThreads / kLanes);
    const int threads = static_cast<int>(block_.size[0] * block_.size[1] * block_.size[2]);
    block_.global.start_block();
    block_.shared.start_block();
    for (bool starts = true, goes_on = true; std::exchange(goes_on, false); starts = false) {
      for (int i = 0, barrier = -1; i * kLanes < threads; ++i) {
        if (starts) start(warps[i], i, std::min(kLanes, threads - i * kLanes));
        goes_on |= take_turn(warps[i], barrier);
      }
      block_.last_votes = std::exchange(block_.votes, {});
      block_.global.pass_barrier();
      block_.shared.pass_barrier();
    }
  }

 private:
  void start(RunningWarp& warp, int index, int lanes) {
    warp.block = &block_;
    warp.index = index;
    warp.live = kAllLanes >> (kLanes - lanes);
    warp.early_lanes = block_.starts_early ? warp.live : 0;
    warp.paths = {{0, warp.live}};
    warp.constants_end = code_.constants.data() + code_.constants.size();
    warp.local.assign(kLanes * code_.local_bytes, std::byte{0xff});
    for (std::deque<Warp::Copy>& copies : warp.copies) copies.clear();
    warp.registers.swap(spare_registers_);
    if (std::ssize(warp.registers) < code_.registers) warp.registers.resize(code_.registers);
  }

  // Runs the warp until it ends, or reaches a barrier, which it is then moved past.
  bool take_turn(RunningWarp& warp, int& barrier) {
    if (warp.live == 0) return false;
    first_thread = warp.thread(0);
    GlobalMemory::start_turn();
    for (auto path = warp.paths.begin(); path != warp.paths.end();) {
      const Path taken = *path;
      const auto ahead = warp.paths.erase(path);
      follow(warp, taken, ahead == warp.paths.end() ? -1 : ahead->next);
      path = std::ranges::find(warp.paths, false, &Path::waits);
    }
    for (Path& path : warp.paths) {
      at = &code_.instructions[path.next];
      const int lane = std::countr_zero(path.lanes);
      if (at->flow != Instruction::kBarrier) {
        throw Fault{"deadlock: threads that this instruction's mask names never reach it", lane};
      }
      if (barrier >= 0 && barrier != path.next) {
        throw Fault{"divergent barrier: other threads of the block wait at another one", lane};
      }
      barrier = path.next;
      at->action(warp, *at, path.lanes);
      path = {path.next + 1, path.lanes};
    }
    // The next warp takes these registers while they are still in the host's cache.
    if (warp.live == 0) warp.registers.swap(spare_registers_);
    return warp.live != 0;
  }

  // Runs one path until it forks, waits, ends or reaches `meeting`.
  void follow(RunningWarp& warp, Path path, int meeting) {
    uint64_t counted = 0;
    Mask lanes = 0;
    for (; path.next != meeting; ++path.next) {
      at = &code_.instructions[path.next];
      counted += at->is_counted;
      lanes = path.lanes;
      if (at->guard != kNoRegister) {
        lanes &= warp[at->guard].true_lanes() ^ (at->runs_unless_guard ? kAllLanes : 0);
      }
      if (lanes == 0) continue;
      if (at->flow != Instruction::kNext && !is_gathered(warp, lanes, path.lanes)) break;
      at->action(warp, *at, lanes);
    }
    block_.counts.warp_instructions += counted;
    block_.counts.thread_instructions += counted * std::popcount(path.lanes);
    if (path.next == meeting) return warp.add(path);
    warp.add({path.next + 1, path.lanes & ~lanes});
    if (at->flow == Instruction::kBranch) return warp.add({at->target, lanes});
    if (at->flow != Instruction::kExit) return warp.add({path.next, lanes, /*waits=*/true});
    warp.live &= ~lanes;
    for (Path& other : warp.paths) other.waits = false;  // it may have waited for these lanes
  }

  bool is_gathered(RunningWarp& warp, Mask lanes, Mask present) const {
    if (at->flow != Instruction::kCollective) return false;
    Mask awaited = at->members == kNoRegister ? kAllLanes : 0;
    each_lane(~awaited & lanes, [&](int lane) {
      const Mask members = warp[at->members].low[lane];
      if ((members >> lane & 1) == 0) fault("a thread is not in the mask that it gives");
      awaited |= members;
    });
    return (awaited & warp.live & ~present) == 0;
  }

  Code& code_;
  Block& block_;
  static inline std::vector<Register> spare_registers_;
};

std::string source_lines(const Module& module, const Statement& statement) {
  std::string lines;
  for (auto source = statement.source; source; source = source->inlined_at) {
    if (source->line == 0) continue;
    lines += fmt::format(
        "  {} {}:{}\n", lines.empty() ? "at" : "inlined at",
        std::filesystem::path(module.files.at(source->file)).lexically_normal().string(),
        source->line);
  }
  return lines;
}

}  // namespace

void run_kernel(const Module& module, Code& code, const Geometry& geometry,
                std::span<std::byte> parameters, GlobalMemory& global, Counts& counts) {
  std::vector<Range> arrays = code.shared_arrays;
  arrays.back().end += geometry.dynamic_shared_bytes;
  Block block{global,        SharedMemory(arrays), parameters,           counts,
              geometry.grid, geometry.block,       geometry.starts_early};
  counts.early_starts = geometry.starts_early;
  Executor executor(code, block);
  auto& [x, y, z] = block.index;
  try {
    for (z = 0; z < block.grid[2]; ++z) {
      for (y = 0; y < block.grid[1]; ++y) {
        for (x = 0; x < block.grid[0]; ++x) executor.run_block();
      }
    }
  } catch (Fault& thrown) {
    const Dimensions thread = block.thread_index(executor.first_thread + std::max(thrown.lane, 0));
    thrown.where = fmt::format("{}  by thread ({}, {}, {}) of block ({}, {}, {})\n",
                               source_lines(module, *executor.at->statement), thread[0], thread[1],
                               thread[2], x, y, z);
    throw;
  }
}

}  // namespace simulator
