// Timing a program's launches where they stand.
#pragma once

#include "engine/program.h"

namespace ddpm {

// Each launch's median over `runs`, one after another on one stream.
std::vector<double> time_launches(Program& program, int runs);

}  // namespace ddpm
