#include "kernels/cluster/launcher.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "kernels/core/check.h"
#include "kernels/core/portable.h"

namespace ddpm {
namespace {

std::optional<int> count_in_environment(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  const char* end = text + std::strlen(text);
  int count = 0;
  const auto [stop, error] = std::from_chars(text, end, count);
  DDPM_REQUIRE(error == std::errc() && stop == end && count >= 0,
               "the environment variable {} should hold a whole number, not '{}'", variable, text);
  return count;
}

}  // namespace

JobLaunch detect_launch() {
  // mpirun comes first: inside a Slurm job, srun's variable counts only mpirun's own daemons.
  // SLURM_NTASKS is not here, because sbatch sets it for a script that runs once.
  for (const char* variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto ranks = count_in_environment(variable)) return {greater(*ranks, 1), variable};
  }
  for (const char* variable : {"PMIX_RANK", "PMI_RANK", "PMI_ID"}) {
    if (count_in_environment(variable)) return {std::nullopt, variable};
  }
  return {};
}

}  // namespace ddpm
