// Input: a tree, with a line for each file: "PATH" for an image, "PATH=TEXT" with "~" for a new
// line, or "PATH>TARGET" for a link. It is written as a folder and as a tar, and both must give the
// same.
#include <optional>
#include <sstream>

#include "tests/fuzz/harness.h"
#include "tests/support/formats.h"

namespace {

using namespace ddpm;
namespace fs = std::filesystem;

// A link may only climb first, and only inside the tree, so that nothing outside it is ever read.
bool is_plain(const Path& path, int64_t may_climb = 0) {
  for (const Path& part : path) {
    if (part == ".." && may_climb-- > 0) continue;
    if (part.empty() || part == "." || part == ".." || part == "/") return false;
    may_climb = 0;
  }
  const std::string& text = path.native();
  return !text.empty() && text.size() < 90 && text.find('\0') == std::string::npos;
}

std::optional<std::string> summary_of(const Path& path) try {
  const Data data = load_data({.path = path, .rules = newest_data_rules, .use_cache = false});
  std::string text = data.all.fingerprint() + data.train.fingerprint();
  for (const std::string& name : data.all.class_names) text += name + '/';
  return text;
} catch (const Error&) {
  return {};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Path root = cache_folder() / "fuzz/tree";
  fs::remove_all(root);
  make_folder(root);
  std::vector<test::TarMember> members;
  std::istringstream lines((std::string(fuzz::text_of(data, size))));
  for (std::string line; members.size() < 40 && std::getline(lines, line);) {
    const size_t mark = line.find_first_of("=>");
    const Path name = line.substr(0, mark), path = root / name;
    const bool is_link = mark != std::string::npos && line[mark] == '>';
    std::string bytes = mark == std::string::npos
                            ? "P5 1 1 255\n" + std::string(1, static_cast<char>(members.size()))
                            : line.substr(mark + 1);
    if (!is_link && mark != std::string::npos) std::replace(bytes.begin(), bytes.end(), '~', '\n');
    if (!is_plain(name) ||
        (is_link && !is_plain(bytes, std::distance(name.begin(), name.end()) - 1)))
      continue;
    std::error_code missing;
    bool is_free = !fs::exists(fs::symlink_status(path, missing));
    for (Path above = path.parent_path(); above != root; above = above.parent_path()) {
      const fs::file_status status = fs::symlink_status(above, missing);
      is_free &= !fs::exists(status) || fs::is_directory(status);
    }
    if (!is_free) continue;
    make_folder(path.parent_path());
    if (is_link) {
      fs::create_symlink(bytes, path);
    } else {
      fuzz::save_input("tree" / name, bytes);
    }
    members.push_back({"tree" / name, bytes, is_link ? '2' : '0'});
  }
  const Path tar = fuzz::save_input("tree.tar", test::tar_file(members));
  fuzz::check(summary_of(root) == summary_of(tar), "a folder and its tar give the same");
  return 0;
}
