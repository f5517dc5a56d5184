// A case is one piece of work, the ways of doing it, and what must come out. `measure` checks and
// times each way. Autotuning takes the fastest right row; `bench kernels` and `check` print the
// rows.
#pragma once

#include <optional>

#include "kernels/core/products.h"
#include "kernels/tuning/accuracy.h"

namespace ddpm {

// All that a candidate still needs, once it is bound to a trial's operands.
struct Workspace {
  void* address = nullptr;
};

// A case's operands on the device.
class Trial {
 public:
  explicit Trial(Device& on) : device(on) {}
  virtual ~Trial() = default;

  virtual Candidates<Workspace> candidates(const std::string& variant) = 0;
  // One for each result that is compared. It may be slow, and may disturb the results.
  virtual std::vector<Reference> references() = 0;
  // Brings the results to what a checked run starts from: by default, NaN.
  virtual void reset();

  Device& device;
  std::vector<LaunchOperand> operands;

 protected:
  // New operands: noise of this seed, and a result.
  void* add_noise(DType type, int64_t count, uint32_t seed, float spread = 1);
  LaunchOperand add_result(DType type, int64_t count);
  // The one candidate of a variant that has no settings and needs no workspace.
  static Candidates<Workspace> only(const std::string& name,
                                    std::function<std::function<void()>()> build);

  std::vector<Device::Memory> memory_;
};

struct CaseVariant {
  std::string name;
  bool is_library = false;      // "plain" asks for it, and the others are measured against it
  bool is_registered = false;   // from outside the library
  bool is_trusted = false;      // where it has no rival, autotuning does not try it
  bool competes = true;         // otherwise it runs only where it is asked for
  bool rounds_factors = false;  // as a Variant's
};

// It costs little to make and to keep. Only `prepare` takes memory.
struct Case {
  std::string kernel, shapes;
  std::vector<CaseVariant> variants;  // a device that times nothing takes the first
  std::function<std::unique_ptr<Trial>()> prepare;
  double flops = 0, bytes = 0;  // the least that any variant must do
  size_t workspace_limit = SIZE_MAX;
  // Small cases like it, with each optional operand, ragged sizes and more than one block.
  std::function<std::vector<Case>()> edge_cases = {};
  bool is_autotuned = true;  // otherwise its launch never uses programmatic dependent launch
  std::string chosen = {};   // the variant that its launch takes

  std::vector<std::string> variant_names() const;
  const CaseVariant* find(const std::string& variant) const;
  // The same case, with only this variant.
  Case narrowed_to(const CaseVariant& variant) const;
};

// One candidate on one case.
struct Row {
  std::string variant, candidate;
  Accuracy accuracy = Accuracy();
  std::optional<double> milliseconds = {};
  LaunchCounters counters = {};      // where a launch observer gives any
  uint64_t digest = 0;               // of its results' bits
  PlanPointer<Workspace> plan = {};  // null if it was refused, which counts as wrong
  bool uses_dependent_launch = false;

  // As a stored choice has it.
  std::string name() const { return candidate + (uses_dependent_launch ? " pdl" : ""); }
  // By its accuracy's kind, and then by its time.
  bool is_better_than(const Row& other) const;
};

class TrialNotes;

struct MeasureOptions {
  enum Timing { kUntimed, kTimed, kRaced };  // a race stops timing a candidate that is far behind
  Timing timing = kTimed;
  bool checks = true;
  bool repeats = true;  // checks that a second run, as a graph, gives the same bits
  // Only the row of this name. If it gives the bits that it gave before, it is not compared again.
  std::string only = {};
  std::optional<uint64_t> known_digest = {};
  // A library's first run on a stream may load code or allocate, which a capture would not allow.
  bool warms_up = false;
  TrialNotes* notes = nullptr;
};

// A row for each candidate. A candidate that leaves the device unusable throws BrokenDevice.
std::vector<Row> measure(Device& device, const Case& work, const MeasureOptions& options = {});

// The row that stands for a variant: its fastest right one, with the accuracy of its worst. A
// library's faulty candidates are never chosen, so they do not count against it.
Row summary_of(const std::vector<Row>& rows, const CaseVariant& variant);

}  // namespace ddpm
