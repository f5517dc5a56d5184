// The simulated cards, and the time that they charge for work.
#pragma once

#include "tests/simulator/report.h"

namespace simulator {

struct Card {
  const char *key, *name;
  int capability;  // 90 for 9.0
  int multiprocessors, threads_per_multiprocessor;
  size_t shared_bytes_per_multiprocessor, most_shared_bytes;  // the second, for a block that asks
  size_t memory_mib, l2_mib;
  double bytes_per_second, clock_hertz, tensor_flops;
};

constexpr int kMostBlockThreads = 1024;
constexpr size_t kDefaultSharedBytes = 48 << 10;
constexpr int kMostBlock[3] = {1024, 1024, 64}, kMostGrid[3] = {INT32_MAX, 65535, 65535};

// By DDPM_SIMULATED_CARD.
const Card& card();
// By DDPM_SIMULATED_GPUS: the cards of a machine that processes share. Without it, this is 0, and
// each process has one card to itself.
int shared_card_count();

// What a piece of work did. Instructions are PTX's, of which the machine's own are a translation.
struct Counts {
  uint64_t warp_instructions = 0, thread_instructions = 0;
  uint64_t global_requests = 0, global_sectors = 0;    // a sector is 32 bytes
  uint64_t shared_requests = 0, shared_conflicts = 0;  // extra passes over the banks
  uint64_t flops = 0;                                  // of tensor cores and libraries
  uint64_t early_starts = 0;                           // by programmatic dependent launch

  // Not an estimate of the card's speed: only a fixed function, so that choices by time repeat.
  double milliseconds() const;
};

constexpr std::pair<const char*, uint64_t Counts::*> kCountNames[] = {
    {"warp_instructions", &Counts::warp_instructions},
    {"thread_instructions", &Counts::thread_instructions},
    {"global_requests", &Counts::global_requests},
    {"global_sectors", &Counts::global_sectors},
    {"shared_requests", &Counts::shared_requests},
    {"shared_conflicts", &Counts::shared_conflicts},
    {"flops", &Counts::flops},
    {"early_starts", &Counts::early_starts}};

// Of all the work that has run.
inline Counts total_counts;

std::string setting(const char* variable, const char* otherwise);

}  // namespace simulator
