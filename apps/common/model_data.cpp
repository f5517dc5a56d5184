#include "apps/common/model_data.h"

#include "engine/tensor.h"

namespace ddpm {

ReadData read_data(const DataFlags& flags, ImageShape wanted, TrainingRecord& record,
                   const Job& job) {
  DataRequest request = data_request(flags, wanted);
  request.threads = current_device()->threads;
  request.on_progress = [&job](int64_t done, int64_t total) {
    job.progress({"reading", done, total, 1});
  };
  request.on_notice = request.on_repair = job.notice;
  DataReading given = {flags.range, flags.layout, flags.label_column};
  if (flags.rules) given.rules = request.rules;
  return read_data_for(record, request, given);
}

}  // namespace ddpm
