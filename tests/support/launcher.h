// Starting several ranks on one machine.
#pragma once

#include <string>

namespace ddpm::test {

#ifdef DDPM_MPIEXEC
// For a shell, before the program. It works as root, and with fewer cores than ranks.
inline std::string mpi_launcher(int ranks) {
  return "env OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
         "OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe "
         "'" DDPM_MPIEXEC "' -n " +
         std::to_string(ranks);
}
#endif

}  // namespace ddpm::test
