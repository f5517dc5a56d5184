// Checking and timing a program's kernels on the current device: where they stand, and alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/program.h"

namespace ddpm {

struct KernelTotal {
  std::string name;
  int launches = 0;
  double milliseconds = 0, flops = 0, bytes = 0;
  LaunchCounters counters = {};
};

// Time by kernel, largest first: each launch's median over `runs`, one after another on one stream.
// It runs the program `runs` + 1 times.
std::vector<KernelTotal> time_by_kernel(Program& program, int runs);

// One of a variant's settings, such as a tile's size or a library's algorithm.
struct CandidateTime {
  std::string name;
  bool is_right;
  std::optional<double> milliseconds;
};

// One variant on one shape.
struct VariantTime {
  std::string kernel, variant, shapes;
  bool is_chosen = false;
  int uses = 0;              // in the program
  double share_of_step = 0;  // of all those uses, as the program runs them
  double flops = 0, bytes = 0;
  double values = 0;  // in its largest result
  // Of one use, alone. Absent where a launch observer gives `counters` instead.
  std::optional<double> milliseconds = {}, library_milliseconds = {};
  LaunchCounters counters = {};
  // From float64 for a convolution, a product or attention, and otherwise from the plain variant.
  std::optional<double> error = {};
  // On this shape, and on small ones with each optional operand, ragged sizes and several blocks.
  bool is_right = true;
  std::string failure = {};  // if it is not: the case and the element
  std::string fastest = {};  // of its candidates, whose time and counters these are
  std::vector<CandidateTime> candidates = {};
};

struct VariantFilter {
  std::vector<std::string> kernels = {};  // all, if empty; "conv" stands for its three passes
  std::string shapes = {};                // text that the shapes must contain
  double least_bytes = 0;
  bool with_errors = true;
  std::vector<std::string> edges_of =
      {};  // the variants that get the small cases too; all, if empty
};

// Every variant of each distinct launch, the largest share of the step first. Repeating a launch
// disturbs the program's state, so use it on a program made for timing, which can run five times.
std::vector<VariantTime> time_variants(Program& program, const VariantFilter& filter = {});

// Bytes read and written a second by the device's own copy of this many bytes.
double copy_bandwidth(size_t bytes);
// FLOPs a second of the library's product of two large square matrices, in the activations' type.
double product_rate();

}  // namespace ddpm
