#include "tests/simulator/card.h"

namespace simulator {
namespace {

constexpr Card kCards[] = {
    {"h200", "Simulated H200", 90, 132, 2048, 228 << 10, 227 << 10, 143771, 60, 4.8e12, 1.98e9,
     989e12},
    {"a100", "Simulated A100", 80, 108, 2048, 164 << 10, 163 << 10, 81920, 40, 2.0e12, 1.41e9,
     312e12},
    {"rtx4090", "Simulated RTX 4090", 89, 128, 1536, 100 << 10, 99 << 10, 24564, 72, 1.0e12, 2.52e9,
     165e12},
    {"t4", "Simulated T4", 75, 40, 1024, 64 << 10, 64 << 10, 15360, 4, 0.32e12, 1.59e9, 65e12}};

}  // namespace

std::string setting(const char* variable, const char* otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

const Card& card() {
  static const std::string key = setting("DDPM_SIMULATED_CARD", "h200");
  static const Card* const found = std::ranges::find(kCards, key, &Card::key);
  if (found != std::end(kCards)) return *found;
  report(fmt::format("DDPM_SIMULATED_CARD is \"{}\": use h200, a100, rtx4090 or t4", key), "");
}

int shared_card_count() {
  const std::string count = setting("DDPM_SIMULATED_GPUS", "");
  if (count.empty()) return 0;
  if (count.size() == 1 && count >= "1" && count <= "8") return std::stoi(count);
  report(fmt::format("DDPM_SIMULATED_GPUS is \"{}\": use a number from 1 to 8", count), "");
}

double Counts::milliseconds() const {
  constexpr double kLaunchSeconds = 2e-6, kSchedulers = 4;
  const double issue_rate = kSchedulers * card().multiprocessors * card().clock_hertz;
  return 1e3 * (kLaunchSeconds * (early_starts > 0 ? 0.9999 : 1) +
                (warp_instructions + shared_conflicts) / issue_rate +
                32 * global_sectors / card().bytes_per_second + flops / card().tensor_flops);
}

}  // namespace simulator
