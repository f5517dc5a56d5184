// Running programs on the simulator.
#pragma once

#include "tests/apps/program.h"
#include "tests/support/faults.h"

namespace ddpm::test {

class SimulatedTest : public ProgramTest {
 protected:
  // Quoted for a shell.
  static std::string built(const std::string& name) {
    return "'" DDPM_SIMULATED_DIR "/" + name + "'";
  }

  // As `ddpm`, through `--device cuda`. `launcher` may set variables of the environment.
  Finished try_simulated(const std::string& arguments, const std::string& launcher = "") const {
    return shell(fmt::format("{} {} {} --device cuda --json", launcher, built("../ddpm-simulated"),
                             arguments));
  }
  Json simulated(const std::string& arguments, const std::string& launcher = "") const {
    const Finished run = try_simulated(arguments, launcher);
    if (run.status != 0 || run.err.find("warning") != std::string::npos) {
      throw std::runtime_error("ddpm-simulated " + arguments + "\n" + run.err);
    }
    return parse_json(run.out, "stdout");
  }

 private:
  const ScopedVariable card_{"DDPM_SIMULATED_CARD", std::nullopt};
};

}  // namespace ddpm::test
