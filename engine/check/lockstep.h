// Compares a program with the CPU, launch by launch.
//
// The program is recorded twice: on the current device, and on a CPU that takes the same launches
// in their plain variants, or in float64 where a kernel has that variant. Each launch then runs on
// both from the CPU's operands, so that a wrong result is blamed on the launch that made it and on
// no later one.
#pragma once

#include "engine/check/agreement.h"
#include "engine/program.h"

namespace ddpm {

// Makes the program on the current device, with whatever it needs. It must be able to run twice.
using MakeProgram = std::function<std::shared_ptr<Program>()>;

// Adds a row to `table` for each kernel and each variant that can serve it, or for `only` these.
void compare_launches(const MakeProgram& make, std::vector<Agreement>& table,
                      const std::vector<VariantName>& only = {});

// A CPU that takes the plain variant of everything.
std::shared_ptr<Device> open_reference(Precision precision, int threads);

}  // namespace ddpm
