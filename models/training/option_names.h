#pragma once

namespace ddpm {

// What the caller calls each option, for errors that say which one to change.
struct OptionNames {
  const char* folder = "options.folder";
  const char* resume = "options.resume";
  const char* steps = "options.steps";
  const char* batch = "options.batch";
  const char* accumulate = "options.accumulate";
  const char* learning_rate = "options.learning_rate";
  const char* fine_tune = "load_model";
  const char* muon_rate = "options.muon.learning_rate";
};

}  // namespace ddpm
