// Input: a byte of options, the images' paths one to a line, "|||", then a metadata file.
#include <set>
#include <sstream>

#include "engine/data/arrangement.h"
#include "tests/fuzz/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ddpm;
  if (size == 0) return 0;
  std::string_view input = fuzz::text_of(data + 1, size - 1);
  std::istringstream lines((std::string(fuzz::next_part(input))));
  std::set<std::string> paths;
  for (std::string line; std::getline(lines, line);) paths.insert(line);
  FolderListing listing;
  for (const std::string& path : paths) listing.add(path);
  DataRequest request;
  request.path = "set";
  if ((data[0] & 1) != 0) request.label_column = "kind";
  if ((data[0] & 2) != 0) request.rules = 1;
  fuzz::allow_refusal([&] {
    const Catalogue catalogue = arrange_images(
        listing, [&](const std::string&) { return std::string(input); }, request,
        (data[0] & 4) != 0);
    for (const std::string& image : listing.images)
      fuzz::check(paths.contains(image), "only listed files are read");
    fuzz::check_catalogue(catalogue, std::ssize(listing.images));
  });
  return 0;
}
