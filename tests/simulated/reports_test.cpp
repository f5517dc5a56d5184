// Each kind of report, on a planted fault; and no report once the fault is mended.
#include <regex>

#include "tests/simulated/simulated.h"

namespace ddpm::test {
namespace {

struct PlantedFault {
  std::string program, name, report;
};

class Report : public SimulatedTest, public ::testing::WithParamInterface<PlantedFault> {
 protected:
  // "kernel_faults.cu:12\n"
  static std::string marked_line() {
    const std::string file = GetParam().program + ".cu";
    std::istringstream source(read_file(DDPM_SOURCE_DIR "/tests/simulated/programs/" + file));
    const std::regex mark("// here:.* " + GetParam().name + "(,|$)");
    int number = 1;
    for (std::string line; std::getline(source, line) && !std::regex_search(line, mark);) ++number;
    return fmt::format("{}:{}\n", file, number);
  }
};

TEST_P(Report, NamesTheFaultAndItsLine) {
  const auto& [program, name, report] = GetParam();
  const Finished faulty = shell(built(program) + " " + name);
  EXPECT_EQ(faulty.status, 70);
  EXPECT_THAT(faulty.err, ::testing::ContainsRegex("^simulator: " + report));
  EXPECT_THAT(faulty.err, HasSubstr(marked_line()));
  if (program == "kernel_faults") {
    EXPECT_THAT(faulty.err, HasSubstr("in the kernel " + name + "("));
  }
  const Finished mended = shell(built(program) + " " + name + " mended");
  EXPECT_EQ(mended.status, 0);
  EXPECT_EQ(mended.err, "");
}

const PlantedFault kPlantedFaults[] = {
    {"kernel_faults", "past_the_end",
     "out of bounds: a 4-byte write at 0 bytes past the end.*thread .36, 0, 0. of block .1, 0, 0."},
    {"kernel_faults", "past_a_shared_array", "out of bounds: shared memory"},
    {"kernel_faults", "misaligned", "misaligned: a 16-byte access at byte 8"},
    {"kernel_faults", "uninitialised", "uninitialised memory: a read at byte 200"},
    {"kernel_faults", "uninitialised_shared", "uninitialised memory: a read of shared"},
    {"kernel_faults", "read_before_barrier", "race on shared memory: thread 3 writes"},
    {"kernel_faults", "write_before_barrier", "race on shared memory: thread 0 reads"},
    {"kernel_faults", "missing_syncwarp", "race on shared memory: thread 1 writes"},
    {"kernel_faults", "missing_copy_wait", "race on shared memory: a cp.async"},
    {"kernel_faults", "blocks_add", "race between blocks"},
    {"kernel_faults", "warps_add", "race between warps"},
    {"kernel_faults", "lanes_store", "race within a warp"},
    {"kernel_faults", "missing_fence", "race between blocks"},
    {"kernel_faults", "missing_dependency_wait", "race with the kernel before"},
    {"kernel_faults", "absent_lanes", "deadlock"},
    {"kernel_faults", "two_barriers", "divergent barrier"},
    {"kernel_faults", "unknown_instruction", "unknown instruction: dp4a"},
    {"kernel_faults", "unknown_call", "unknown or recursive call: malloc"},
    {"kernel_faults", "failed_assertion", "failed assertion: mended"},
    {"host_faults", "freed", "freed memory.*the kernel produce"},
    {"host_faults", "freed_twice", "cudaFree cannot free byte 0 of a freed"},
    {"host_faults", "long_copy", "out of bounds: a 132-byte read"},
    {"host_faults", "copy_direction", "a copy's direction is wrong"},
    {"host_faults", "host_touches", "the host touches device memory"},
    {"host_faults", "host_is_early", "the host touches memory that the device may still"},
    {"host_faults", "staging_reused", "the host touches memory that the device may still"},
    {"host_faults", "read_after_write", "race between streams.*the write by the kernel produce"},
    {"host_faults", "write_after_read", "race between streams.*the read by the kernel consume"},
    {"host_faults", "unblocked_stream", "race between streams.*the write by a memset"},
    {"host_faults", "branches_of_a_graph", "race between streams.*the read by the kernel consume"},
    {"host_faults", "many_threads", "launch past the limits.*is 1056.*kernel unbounded"},
    {"host_faults", "launch_bounds", "launch past the limits.*over 128"},
    {"host_faults", "tall_grid", "launch past the limits.*gridDim.y"},
    {"host_faults", "shared_not_asked_for", "launch past the limits.*over 49152"},
    {"host_faults", "shared_not_there", "launch past the limits of the Simulated H200"},
    {"host_faults", "allocation_in_capture", "illegal during capture: cudaMalloc"},
    {"host_faults", "wait_in_capture", "illegal during capture: cudaStreamSynchronize"},
    {"host_faults", "unjoined_capture", "illegal during capture: ending it"},
    {"launch_faults", "next_tensor", "outside the declared operands.*the launch \"twice\""},
    {"launch_faults", "written_operand", "outside the declared operands: a 4-byte write"},
    {"launch_faults", "stale_temporary", "uninitialised memory.*thread .127,"}};

INSTANTIATE_TEST_SUITE_P(, Report, ::testing::ValuesIn(kPlantedFaults),
                         [](const auto& fault) { return fault.param.name; });

}  // namespace
}  // namespace ddpm::test
