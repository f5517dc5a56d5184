// The ddpm program: parse, call the library, print.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <map>
#include <thread>

#include "apps/command.h"
#include "apps/console.h"
#include "engine/tensor.h"
#include "kernels/core/build_info.h"
#include "kernels/core/check.h"
#include "kernels/core/kernel.h"
#include "kernels/core/option_name.h"

namespace ddpm::app {
namespace {

constexpr int kFailed = 1, kBadFlags = 2;

// Or a library's first file or socket would get a closed stream's number, and all that is printed.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // writing still fails
  }
}

int run_command(int argc, char** argv, Console& console, ProcessGroup& group) {
  CLI::App program("Trains and samples denoising diffusion models, on a GPU or the CPU.", "ddpm");
  program.set_version_flag("--version", build_description,
                           "Print the version and what this build includes");
  program.footer(
      "Example:\n  ddpm train --data photos --size 32 --out run\n  ddpm sample --model run --out "
      "grid.png");
  program.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  program.require_subcommand(0, 1);
  bool as_json = false;
  std::map<const CLI::App*, Action> actions;
  const auto add = [&](const char* name, const char* purpose, Action (*define)(CLI::App&)) {
    CLI::App& command = *program.add_subcommand(name, purpose);
    actions[&command] = define(command);
    command.add_flag("--json", as_json, "Print the result as one JSON object");
    refuse_empty_values(command);
  };
  add("train", "Train a model, or resume a run", define_train);
  add("sample", "Generate, edit or interpolate images", define_sample);
  add("eval", "Score a model, or samples, against data", define_eval);
  add("data", "Show what the trainer would see", define_data);
  add("bench", "Time a step or the kernels, or list a step's program", define_bench);
  add("check", "Compare this device's results with the CPU's", define_check);
  if (!detail::registered_names().empty())
    add("try", "Check and measure the variants that this program has registered", define_try);

  const bool speaks = group.rank() == 0;
  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& answered) {
    return speaks ? program.exit(answered) : 0;
  }
  if (program.get_subcommands().empty())
    throw CLI::RequiredError("A command (train, sample, eval, data, bench or check)");

  Job job = {group};
  if (speaks) {
    job.notice = [&](const std::string& message) { console.say(message); };
    job.progress = [&](const Progress& progress) { console.show(progress); };
  }
  const Outcome outcome = actions.at(program.get_subcommands()[0])(job);
  console.end_bar();
  if (speaks) std::cout << (as_json ? to_text(outcome.json) + "\n" : outcome.text) << std::flush;
  DDPM_REQUIRE(std::cout, "cannot write the result to standard output");
  return outcome.status;
}

}  // namespace
}  // namespace ddpm::app

int main(int argc, char** argv) {
  using namespace ddpm;
  app::hold_closed_streams();
  set_option_spelling(app::flag_for);
  // A reader that went away, or a limit on file size, is an error to report and not a reason to
  // die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  app::Console console;
  std::unique_ptr<ProcessGroup> group;
  std::string failure;
  int status = app::kFailed;
  try {
    group = join_job();
    status = app::run_command(argc, argv, console, *group);
  } catch (const CLI::ParseError& error) {
    failure = error.what() + std::string(" (see --help)");
    status = app::kBadFlags;
  } catch (const std::bad_alloc&) {
    failure = "out of memory: use a smaller --batch, model or --size";
  } catch (const std::exception& error) {
    failure = error.what();
  }
  if (!failure.empty()) {
    const bool has_others = group && group->size() > 1;
    // Most failures hit every rank alike. Rank 0 then ends the job first, and the cause is said
    // once.
    if (has_others && group->rank() != 0) std::this_thread::sleep_for(std::chrono::seconds(2));
    console.end_bar();
    console.say("ddpm: " + failure);
    if (has_others) group->abort(status);
  }
  group.reset();
  set_current_device(nullptr);  // while the CUDA runtime is still there
  return status;
}
