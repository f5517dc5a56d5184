// Choosing attention's variant for a shape, as convolutions' are chosen: checked, timed and stored.
#include "engine/ops/attention.h"
#include "engine/program/recording.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::string requested_attention(const kernels::AttentionShape& shape) {
  const Tuning& tuning = current_device()->tuning;
  const std::string forward = tuning.request({"attention"}),
                    backward = tuning.request({"attention_backward"});
  DDPM_REQUIRE(forward.empty() || backward.empty() || forward == backward,
               "attention={} cannot go with attention_backward={}: the passes are chosen as a pair",
               forward, backward);
  std::string request = tuning.request({shape.key(), "attention", "attention_backward"});
  if (!request.empty()) return request;
  // Only the plain variant launches these.
  if (!tuning.request({"softmax", "softmax_backward", "regroup_heads"}).empty()) return "plain";
  return tuning.request({"all"});
}

}  // namespace

Attended attend_as_chosen(const AttentionTensors& in, bool with_backward) {
  const kernels::AttentionShape shape = in.shape();
  const Choice<Workspace> choice = [&] {
    const PausedRecording pause;
    return current_device()->libraries().choose(
        attention_case(shape, with_backward ? Passes::both : Passes::forward),
        requested_attention(shape), with_backward ? " +backward" : "");
  }();
  const auto case_of_pass = [=](Passes pass) {
    auto work = std::make_shared<Case>(attention_case(shape, pass));
    work->chosen = choice.variant;
    return work;
  };
  const CaseScope forward(case_of_pass(Passes::forward));
  const Attended attended = attend(choice, in, with_backward);
  return {attended.y, [=](const Tensor& dy) {
            const CaseScope backward(case_of_pass(Passes::backward));
            return attended.gradient(dy);
          }};
}

}  // namespace ddpm
