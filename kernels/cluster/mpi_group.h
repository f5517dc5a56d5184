#pragma once

#include "kernels/cluster/launcher.h"
#include "kernels/cluster/process_group.h"

namespace ddpm {

// Starts MPI, which a process can do only once. Only the calling thread may use the group.
// The definition exists only in a build with MPI.
std::unique_ptr<ProcessGroup> join_mpi_job(const JobLaunch& launch);

}  // namespace ddpm
