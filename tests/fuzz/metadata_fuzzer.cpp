// Input: a byte of options, the files' paths one to a line, "|||", then what each of those holds
// that is no image.
#include <set>
#include <sstream>

#include "engine/data/arrangement.h"
#include "engine/data/folder_listing.h"
#include "tests/fuzz/harness.h"

namespace {

using namespace ddpm;

struct OneTextTree : Tree {
  bool is_archive() const override { return false; }
  Path path_of(std::string_view name) const override { return name; }
  std::vector<TreeEntry> entries_in(const std::string& /*folder*/) const override { return {}; }
  std::string identity_of(const std::string& folder) const override { return folder; }
  std::vector<std::string> surroundings() const override { return {}; }
  std::vector<NamedFile> on_disk(TreeNames /*names*/) const override { return {}; }
  void visit(TreeNames names, int /*threads*/, const VisitFile& use) const override {
    for (int64_t i = 0; i < std::ssize(names); ++i) use(i, {names[i], text});
  }

  std::string_view text;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  OneTextTree tree;
  tree.text = fuzz::text_of(data + 1, size - 1);
  std::istringstream lines((std::string(fuzz::next_part(tree.text))));
  std::set<std::string, std::less<>> paths;
  for (std::string line; std::getline(lines, line);) paths.insert(line);
  DataRequest request = {.rules = newest_data_rules};
  request.path = "set";
  if ((data[0] & 1) != 0) request.label_column = "kind";
  if ((data[0] & 4) != 0) request.rules = (data[0] & 2) != 0 ? 1 : 2;
  TreeContents contents;
  for (const std::string& path : paths) {
    if (has_image_ending(path)) {
      contents.images.push_back(path);
    } else if (is_metadata_name(path, request)) {
      contents.metadata.push_back(path);
    } else if (is_sidecar_name(path, request)) {
      contents.sidecars.push_back(path);
    }
  }
  if (contents.images.empty()) return 0;
  fuzz::allow_refusal([&] {
    const Catalogue catalogue = arrange_images(tree, contents, request);
    for (const std::string_view image : contents.images)
      fuzz::check(paths.contains(image), "only listed files are read");
    fuzz::check_catalogue(catalogue, std::ssize(contents.images));
  });
  return 0;
}
