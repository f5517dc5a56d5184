// The words by which flags and files name the values of an enum.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "engine/adam.h"
#include "kernels/core/check.h"
#include "kernels/core/device.h"
#include "models/diffusion/objective.h"
#include "models/diffusion/sampler.h"

namespace ddpm {

// In the enum's order.
template <class Enum, size_t kCount>
struct Names {
  std::array<std::string_view, kCount> words;

  std::string of(Enum value) const { return std::string(words[static_cast<size_t>(value)]); }

  std::string list() const {
    std::string text;
    for (std::string_view word : words) text += fmt::format("{}{}", text.empty() ? "" : "|", word);
    return text;
  }

  // `what` names the flag or key in the error.
  Enum parse(std::string_view word, std::string_view what) const {
    for (size_t i = 0; i < kCount; ++i) {
      if (words[i] == word) return static_cast<Enum>(i);
    }
    fail("{} is \"{}\", which is not supported: use {}", what, word, list());
  }
};

constexpr Names<Precision, 4> kPrecisions = {{"fp32", "tf32", "bf16", "fp16"}};
constexpr Names<BetaSchedule, 4> kSchedules = {{"linear", "scaled_linear", "cosine", "sigmoid"}};
constexpr Names<Prediction, 5> kPredictions = {{"eps", "x0", "v", "mean", "flow"}};
constexpr Names<Variance, 3> kVariances = {{"small", "large", "learned"}};
constexpr Names<Loss, 4> kLosses = {{"simple", "vlb", "min-snr", "hybrid"}};
constexpr Names<SamplerKind, 4> kSamplers = {{"ddpm", "ddim", "dpm++", "euler"}};
constexpr Names<Spacing, 4> kSpacings = {{"leading", "linspace", "trailing", "quadratic"}};
constexpr Names<Clip, 3> kClips = {{"none", "x0", "rederive"}};
constexpr Names<RateDecay, 3> kRateDecays = {{"none", "linear", "cosine"}};

}  // namespace ddpm
