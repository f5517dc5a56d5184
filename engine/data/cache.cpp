#include "engine/data/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "engine/data/digest.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

// What was asked for. The files' state is left out, so that a renewed cache replaces the old one.
Path cache_path_for(const DataRequest& request) {
  std::error_code error;
  const Path real = std::filesystem::canonical(request.path, error);
  DDPM_REQUIRE(!error, "cannot open {}: {}", shown(request.path), error.message());
  Digest digest;
  digest.add(real.native());
  digest.add(fmt::format("{}x{}x{} {} {} {} {}", request.height, request.width, request.channels,
                         request.layout, request.range, request.rules, request.label_column));
  return cache_folder() / "data" /
         fmt::format("{}-{:016x}.images", real.filename().string().substr(0, 64), digest.value());
}

// A request that spells out what an earlier one left to the data, as a resumed run's does, is
// served by the earlier one's file.
std::optional<CachedData> find_cached(const DataRequest& request, uint64_t stamp) {
  for (const bool keeps_size : {true, false}) {
    for (const bool keeps_channels : {true, false}) {
      DataRequest earlier = request;
      if (!keeps_size) earlier.height = earlier.width = 0;
      if (!keeps_channels) earlier.channels = 0;
      std::optional<CachedData> cached = read_cache_file(cache_path_for(earlier), stamp);
      if (!cached) continue;
      const ImageShape shape = cached->all.shape;
      const auto agrees = [](int asked, int found) { return asked == 0 || asked == found; };
      if (agrees(request.height, shape.height) && agrees(request.width, shape.width) &&
          agrees(request.channels, shape.channels)) {
        return cached;
      }
    }
  }
  return {};
}

struct FilesState {
  uint64_t stamp = 0;
  std::chrono::nanoseconds last_change{};  // since 1970
};

FilesState state_of_files(const Source& source, const Path& given) {
  const auto since_1970 = [](timespec time) {
    return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  };
  // However the path was spelled, what follows it is the same.
  std::error_code missing;
  const bool is_folder = std::filesystem::is_directory(given, missing);
  const size_t prefix = ((is_folder ? given : given.parent_path()) / "").native().size();
  Digest digest;
  FilesState state;
  for (const std::string& file : source.files) {
    digest.add(std::string_view(file).substr(std::min(prefix, file.size())));
    struct stat status {};
    if (::stat(file.c_str(), &status) != 0) continue;  // decoding will say what is wrong
    digest.add(status.st_size);
    digest.add(since_1970(status.st_mtim));
    digest.add(since_1970(status.st_ctim));  // `cp -p` and `touch -d` cannot set this one back
    state.last_change =
        std::max(state.last_change, std::chrono::nanoseconds(since_1970(status.st_ctim)));
  }
  state.stamp = digest.value();
  return state;
}

// File times move in ticks of up to 10 ms, so an edit in the same tick as the last would not show.
void wait_for_next_tick(const FilesState& state) {
  constexpr std::chrono::nanoseconds tick = std::chrono::milliseconds(11);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - state.last_change;
  std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(tick - age, tick));
}

Descriptor lock_cache_file(const Path& path, const DataRequest& request) {
  try {
    return wait_for_lock(Path(path).replace_extension(".lock"), [&] {
      if (!request.on_notice) return;
      request.on_notice("waiting for another process that is decoding " + shown(request.path));
    });
  } catch (const Error& error) {
    fail("{}; set DDPM_CACHE_DIR to another folder for the decoded data", error.what());
  }
}

}  // namespace

CachedData load_through_cache(const Source& source, const DataRequest& request) {
  const Path path = cache_path_for(request);
  const FilesState state = state_of_files(source, request.path);
  if (auto cached = find_cached(request, state.stamp)) return std::move(*cached);
  const Descriptor lock = lock_cache_file(path, request);
  if (auto cached = read_cache_file(path, state.stamp)) return std::move(*cached);

  // The stale file's space is needed now. A process that has it open goes on reading it.
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_from_errno("remove", path);
  wait_for_next_tick(state);
  CacheFileWriter writer(path);
  writer.finish(source.decode(source, request, writer), state.stamp);
  auto cached = read_cache_file(path, state.stamp);
  DDPM_REQUIRE(cached, "{} was removed or damaged just after it was written; try again",
               shown(path));
  return std::move(*cached);
}

}  // namespace ddpm
