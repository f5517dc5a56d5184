#include "tests/simulator/report.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <unistd.h>

#include <regex>

namespace simulator {
namespace {

struct KernelOutput {
  std::string text;
  ~KernelOutput() { flush_kernel_output(); }
} kernel_output;

}  // namespace

void print_later(const std::string& text) { kernel_output.text += text; }

void flush_kernel_output() {
  std::fwrite(kernel_output.text.data(), 1, kernel_output.text.size(), stdout);
  kernel_output.text.clear();
}

void report(const std::string& what, const std::string& where) {
  flush_kernel_output();
  fmt::print(stderr, "simulator: {}\n{}", what, where);
  std::fflush(nullptr);
  _exit(kReportStatus);
}

std::string host_call_site(bool in_signal_handler) {
  std::array<void*, 32> frames{};
  const int count = backtrace(frames.data(), frames.size());
  // After a signal come this function, the handler, the system's trampoline and the instruction.
  const void* fault_at = in_signal_handler ? frames[3] : nullptr;
  std::string command = fmt::format("addr2line -Cfip -e /proc/{}/exe 0", getpid());
  for (int i = 0; i < count; ++i) {
    Dl_info symbol{};
    link_map* file = nullptr;
    dladdr1(frames[i], &symbol, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
    if (file == nullptr || *file->l_name != '\0') continue;  // in a shared library
    // A return address lies just past its call.
    const auto address = reinterpret_cast<uintptr_t>(frames[i]) - (frames[i] == fault_at ? 0 : 1);
    command += fmt::format(" {:x}", address - file->l_addr);
  }
  const std::regex not_the_programs(
      R"(^\?\?|^_start|simulator::|^(\w+ )?(std::|\(anonymous(?!.* at ))|stub|)"
      R"(^_*(cuda|cudnn|cublasLt|nccl)[A-Z]\w*[\s.]|(cuda_runtime|device_functions)\.h)");
  const std::regex noise(
      R"( \(inlined by\) | \(discriminator \d+\)| at [^ ]*:\?|\((ddpm|std)::.{60,}\)( const)?)");
  std::string site;
  FILE* lines = popen(command.c_str(), "r");
  std::array<char, 4096> line{};
  for (int shown = 0; lines && shown < 4 && std::fgets(line.data(), line.size(), lines);) {
    const std::string frame = std::regex_replace(line.data(), noise, "");
    if (std::regex_search(frame, not_the_programs)) continue;
    site += fmt::format("  {} {}", shown++ == 0 ? "on the host, in" : "called from", frame);
  }
  if (lines) pclose(lines);
  return site;
}

}  // namespace simulator
