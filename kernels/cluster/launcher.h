// Finding out, without starting MPI, whether this process is one of several ranks.
#pragma once

#include <optional>
#include <string>

namespace ddpm {

struct JobLaunch {
  // Unknown under a launcher that tells a process its rank but not the job's size.
  std::optional<int> ranks = 1;
  std::string variable;  // of the environment, which said so
};

JobLaunch detect_launch();

}  // namespace ddpm
