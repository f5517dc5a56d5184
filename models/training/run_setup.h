// From what a user has asked for, by the options' keys, to the arguments of `train`. Whatever can
// be refused is refused before the data is read.
#pragma once

#include "models/job/device_request.h"
#include "models/training/settings.h"

namespace ddpm {

struct RunRequest {
  Settings settings = Settings::object();
  std::optional<std::string> config = std::nullopt;  // a file of settings, which those override
  std::map<std::string, std::string> variants = {};  // as a DeviceRequest's
};

struct RunSetup {
  Model model;
  Data data;
  TrainerOptions options;
};

// Collective. It opens the device, and writes nothing into the run's folder.
RunSetup set_up_run(const RunRequest& request, const Job& job);

}  // namespace ddpm
