#include "engine/data/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "engine/data/cache_folder.h"
#include "engine/data/digest.h"
#include "engine/data/value_range.h"
#include "engine/describe_bytes.h"
#include "kernels/core/check.h"
#include "kernels/core/option_name.h"

namespace ddpm {
namespace {

// By what was asked for. The files' state is left out, so that a renewed file replaces the old one.
std::string cache_name_for(const DataRequest& request, const Path& real) {
  Digest digest;
  digest.add(real.native());
  digest.add(fmt::format("{}x{}x{} {} {} {} {}", request.height, request.width, request.channels,
                         request.layout, request.range, request.rules, request.label_column));
  if (lists_originals(request)) digest.add(request.is_flat ? "flat" : "paired");
  for (const std::string& column : request.columns) digest.add(column + ',');
  digest.add(option_name(range_option(request)));  // its notices name options as the caller does
  return fmt::format("{}-{:016x}.images", real.filename().string().substr(0, 64), digest.value());
}

DecodedData decode_without_cache(const Source& source, const DataRequest& request) {
  PassingPixels sink;
  Catalogue catalogue = source.decode(source, request, sink);
  return {sink.shape, sink.type, sink.finish(), std::move(catalogue)};
}

// It outlives the call of load_data, and so must use none of the callbacks that last only for that.
PixelStore::Remake remake_for(DataRequest request, const Path& file) {
  request.path = std::filesystem::absolute(request.path);
  if (!request.leave_out.empty()) request.leave_out = std::filesystem::absolute(request.leave_out);
  request.condition = nullptr;  // it changes no pixel
  request.on_progress = nullptr;
  request.on_notice = nullptr;
  return [request = std::move(request), file](const std::string& cause) {
    ::unlink(file.c_str());
    if (request.on_repair) {
      request.on_repair(fmt::format("the cache of the data is damaged ({}), so {} is decoded again",
                                    cause, shown(request.path)));
    }
    return decode_without_cache(find_source(request), request).pixels;
  };
}

void keep_in_bounds(const Path& used) {
  mark_as_used(used);
  trim_cache(0, used);
}

// A request that spells out what an earlier one left to the data, as a resumed run's does, is
// served by the earlier one's file.
std::optional<DecodedData> find_cached(const DataRequest& request, const Path& real,
                                       const Path& folder, uint64_t stamp) {
  for (const bool keeps_size : {true, false}) {
    for (const bool keeps_channels : {true, false}) {
      DataRequest earlier = request;
      if (!keeps_size) earlier.height = earlier.width = 0;
      if (!keeps_channels) earlier.channels = 0;
      const Path path = folder / cache_name_for(earlier, real);
      std::optional<DecodedData> cached = read_cache_file(path, stamp, remake_for(earlier, path));
      if (!cached) continue;
      const ImageShape shape = cached->shape;
      const auto agrees = [](int asked, int found) { return asked == 0 || asked == found; };
      if (agrees(request.height, shape.height) && agrees(request.width, shape.width) &&
          agrees(request.channels, shape.channels)) {
        keep_in_bounds(path);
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

// Its file goes with it. At worst a third process then decodes beside a second, which does no harm.
class DecodingLock {
 public:
  DecodingLock(const Path& file, const DataRequest& request)
      : path_(Path(file).replace_extension(".lock")), lock_(as_cache_work([&] {
          return wait_for_lock(path_, [&] {
            if (!request.on_notice) return;
            request.on_notice("waiting for another process that is decoding " +
                              shown(request.path));
          });
        })) {}
  ~DecodingLock() { ::unlink(path_.c_str()); }

 private:
  Path path_;
  FileLock lock_;
};

DecodedData decode_into_cache(const Source& source, const DataRequest& request) {
  std::error_code error;
  const Path real = std::filesystem::canonical(request.path, error);
  DDPM_REQUIRE(!error, "cannot open {}: {}", shown(request.path), error.message());
  const Path folder =
      as_cache_work([] { return std::filesystem::absolute(private_cache_folder("data")); });
  const FilesState state = state_of_files(source, request.path);
  if (auto cached = find_cached(request, real, folder, state.stamp)) return std::move(*cached);
  const Path path = folder / cache_name_for(request, real);
  const DecodingLock lock(path, request);
  if (auto cached = find_cached(request, real, folder, state.stamp)) return std::move(*cached);

  // The stale file's space is needed now. A process that has it open goes on reading it.
  ::unlink(path.c_str());
  wait_for_next_tick(state);
  CacheFileWriter writer(path);
  const Catalogue catalogue = source.decode(source, request, writer);
  as_cache_work([&] { writer.finish(catalogue, state.stamp, real); });
  auto cached = find_cached(request, real, folder, state.stamp);
  if (!cached) throw CacheFault(shown(path) + " was removed or damaged just after it was written");
  if (const auto bytes = static_cast<double>(std::filesystem::file_size(path, error));
      !error && bytes > cache_limit() && request.on_notice) {
    request.on_notice(fmt::format(
        "the decoded data takes {}, which is over the cache's limit, so it stays only until other "
        "data is read; DDPM_CACHE_GIB raises the limit",
        describe_bytes(bytes)));
  }
  return std::move(*cached);
}

}  // namespace

DecodedData load_through_cache(const Source& source, const DataRequest& request) {
  if (!request.use_cache || request.arrays || cache_limit() == 0) {
    return decode_without_cache(source, request);
  }
  try {
    return decode_into_cache(source, request);
  } catch (const CacheFault& fault) {
    if (request.on_notice) {
      request.on_notice(fmt::format(
          "the data is decoded without the cache ({}); DDPM_CACHE_DIR names another folder for it",
          fault.what()));
    }
  }
  return decode_without_cache(source, request);
}

}  // namespace ddpm
