// Showing what the trainer would see, and what the forward process does to it.
#pragma once

#include "apps/common/data_flags.h"
#include "apps/common/device_flags.h"
#include "models/diffusion/schedule.h"

namespace ddpm {

struct DataInspection {
  DataFlags data;
  DeviceFlags device;
  uint64_t seed = 0;
  std::optional<int64_t> count;
  std::string split = "all";
  std::optional<std::string> pick, out;
  // Write each image as one path x0, …, x_T of the forward process, at eleven moments.
  bool noised = false;
  std::string schedule = "linear";
  ScheduleOptions betas;
};

// Returns the images that were asked for.
Dataset inspect_data(const DataInspection& request, const Job& job);

}  // namespace ddpm
