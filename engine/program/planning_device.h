// A device that only counts. Programs are recorded and prepared on it as on a real one, at any
// size and on any machine, to learn their launches and their memory. Nothing can run on it.
#pragma once

#include <memory>
#include <vector>

#include "engine/program.h"
#include "kernels/products/libraries.h"

namespace ddpm {

class PlanningDevice final : public Device {
 public:
  // Plans as an H200 in bf16 would, less the workspaces that its libraries would ask for.
  PlanningDevice();
  // Plans as `real` would. On the CPU that includes the workspaces. See also
  // `Libraries::assumes_most_memory`. Its programs may use tensors of `real`, and do not count
  // them.
  explicit PlanningDevice(const std::shared_ptr<Device>& real);

  bool stands_for(const Device& device) const { return &device == real_.get(); }

  // Those that cuDNN would be asked to plan.
  const std::vector<ConvProblem>& convolutions() const { return libraries_.convolutions; }
  std::vector<LaunchInfo> launches;  // all that were recorded on it

  // So that a variant which serves only a GPU is planned for too.
  bool is_cuda() const override { return real_ && real_->is_cuda(); }
  std::string name() const override { return "planning device"; }
  Memory allocate(size_t bytes) override;
  Memory allocate_staging(size_t) override { return {}; }
  size_t free_bytes() const override { return SIZE_MAX; }
  size_t peak_bytes() const override { return peak_bytes_; }
  void upload(void*, const void*, size_t) override {}
  void download(void*, const void*, size_t) override { refuse(); }
  void upload_async(void*, const void*, size_t) override {}
  void copy(void*, const void*, size_t) override {}
  void zero(void*, size_t) override {}
  void synchronize() override {}
  void use_stream(StreamId) override {}
  void* stream() const override { return nullptr; }
  std::shared_ptr<Event> mark(bool) override { refuse(); }
  void wait_for(const Event&) override {}
  std::function<void()> capture(std::function<void()>) override { return refuse; }
  void annotate(const std::string&, const std::function<void()>&) override {}
  Libraries& libraries() override { return libraries_; }

 private:
  [[noreturn]] static void refuse();

  struct AbsentLibraries final : Libraries {
    using Libraries::Libraries;
    Candidates<ConvOperands> vendor_candidates(const ConvProblem& problem) override;
    Candidates<MatmulOperands> vendor_candidates(const MatmulProblem& problem) override;

    std::vector<ConvProblem> convolutions;
  };

  std::shared_ptr<Device> real_;
  AbsentLibraries libraries_{*this};
  std::shared_ptr<size_t> held_bytes_ = std::make_shared<size_t>(0);
  size_t peak_bytes_ = 0;
};

}  // namespace ddpm
