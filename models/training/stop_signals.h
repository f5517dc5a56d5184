#pragma once

namespace ddpm {

// While any of these lives, the signals that would end the process are only noted. Then the
// handlers from before return.
class StopSignals {
 public:
  // A signal that has a handler or is ignored stays so, unless `overrides_handlers` takes SIGINT,
  // SIGTERM and SIGHUP.
  explicit StopSignals(bool overrides_handlers = true);
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  // The last one, or 0 if there has been none.
  static int received();
  static int count();
  // Whether Open MPI has announced, since the last call, that it will end the job. It does so with
  // SIGCONT, which also follows a pause, so this is a reason to save but not to stop.
  static bool take_warning();
};

}  // namespace ddpm
