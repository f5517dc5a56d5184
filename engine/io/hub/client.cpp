#include "engine/io/hub/client.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <memory>
#include <thread>

#include "engine/io/hub/http.h"
#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

std::optional<uint64_t> opening_number(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

std::string url_of(const HubSettings& settings, const HubName& name, const Path& file) {
  std::string url = fmt::format("{}/{}/resolve/{}", settings.endpoint, name.repository,
                                percent_encoded(name.revision));
  for (const Path& part : file) url += "/" + percent_encoded(part.native());
  return url;
}

// Follows redirects. A HEAD stops at the hub's last word, which has the file's facts.
HttpReply follow_redirects(const HubSettings& settings, HttpRequest request, bool with_token) {
  constexpr int most_redirects = 20;
  const std::string hub = origin_of(settings.endpoint);
  request.headers.emplace_back("Accept-Encoding: identity");
  for (int hop = 0; hop <= most_redirects; ++hop) {
    HttpRequest sent = request;
    if (with_token && origin_of(sent.url) == hub) {
      sent.headers.push_back("Authorization: Bearer " + settings.token);
    }
    HttpReply reply = send_request(sent);
    const bool has_facts = reply.headers.contains("x-linked-etag") ||
                           (reply.headers.contains("etag") && !reply.redirect.empty() &&
                            origin_of(reply.redirect) != hub);
    if (reply.redirect.empty() || (!request.take_body && has_facts)) return reply;
    request.url = reply.redirect;
  }
  throw HubRefusal(fmt::format("{} redirects over {} times", hub, most_redirects));
}

// The hub refuses an expired token even for a public model, which needs none.
HttpReply ask_hub(const HubSettings& settings, const HttpRequest& request) {
  HttpReply reply = follow_redirects(settings, request, !settings.token.empty());
  if (reply.status != 401 || settings.token.empty()) return reply;
  HttpReply without = follow_redirects(settings, request, false);
  return without.status == 401 || without.status == 403 ? reply : without;
}

std::string trouble_in(const HttpReply& reply) {
  if (!reply.failure.empty()) return reply.failure;
  const std::string said = reply.header("x-error-message");
  return fmt::format("status {}{}", reply.status, said.empty() ? "" : ", " + excerpt(said, 300));
}

// Waits before another try, for as long as the server asks or else longer each time.
class Retries {
 public:
  explicit Retries(const HubClient& client) : client_(client) {}

  bool wait_after(const HttpReply& reply) {
    constexpr std::array<uint64_t, 5> usual_seconds = {1, 2, 4, 8, 8};
    constexpr std::array<long, 6> passing = {408, 429, 500, 502, 503, 504};
    constexpr uint64_t longest_wait = 600;
    const bool may_pass =
        reply.failure.empty() ? std::ranges::count(passing, reply.status) > 0 : reply.may_pass;
    if (!may_pass || made == usual_seconds.size()) return false;
    const std::string limit = reply.header("ratelimit");
    const size_t reset = reply.status == 429 ? limit.find(";t=") : std::string::npos;
    const std::optional<uint64_t> asked = opening_number(
        reset != std::string::npos ? limit.substr(reset + 3) : reply.header("retry-after"));
    if (asked > longest_wait) {
      throw HubRefusal(fmt::format("the hub asks for a wait of {} s ({}): try again then", *asked,
                                   trouble_in(reply)));
    }
    const uint64_t seconds = asked ? *asked + 1 : usual_seconds[made];
    ++made;
    client_.on_notice(fmt::format("the hub: {}; trying again in {} s", trouble_in(reply), seconds));
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
    return true;
  }

  size_t made = 0;

 private:
  const HubClient& client_;
};

[[noreturn]] void refuse_reply(const HubSettings& settings, const HubName& name,
                               const HttpReply& reply) {
  const std::string code = reply.header("x-error-code"), trouble = trouble_in(reply);
  const char* advice =
      settings.token.empty() ? "set HF_TOKEN" : "the token must be allowed to read it";
  if (code == "RevisionNotFound") {
    throw HubRefusal(fmt::format("the hub has no revision \"{}\" of it", excerpt(name.revision)));
  }
  if (reply.status == 401 && !settings.token.empty()) {
    throw HubRefusal(fmt::format(
        "the hub refuses the token ({}), so it has expired or is mistyped, and it gives "
        "no public model of that name; renew HF_TOKEN or the saved token",
        trouble));
  }
  if (code == "GatedRepo") {
    throw HubRefusal(fmt::format("on the hub it is gated: accept its terms there, and {}", advice));
  }
  if (reply.failure.empty() &&
      (reply.status == 401 || reply.status == 403 || reply.status == 404)) {
    throw HubRefusal(fmt::format("the hub gives no model of that name ({}); if it is private, {}",
                                 trouble, advice));
  }
  throw HubRefusal(fmt::format("{} did not serve it ({})", origin_of(settings.endpoint), trouble));
}

// The hub's etags are the SHA-256 of a large file, and git's hash of a small one.
std::optional<bool> matches_etag(const Path& path, const std::string& etag) {
  const bool is_hex = etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (!is_hex || (etag.size() != 64 && etag.size() != 40)) return {};
  const InputFile file(path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  DDPM_REQUIRE(
      hash && EVP_DigestInit(hash.get(), etag.size() == 64 ? EVP_sha256() : EVP_sha1()) == 1,
      "OpenSSL cannot hash {}", shown(path));
  const auto add = [&](const std::string& bytes) {
    EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size());
  };
  if (etag.size() == 40) add(fmt::format("blob {}", file.size()) + '\0');
  constexpr size_t piece = 1 << 20;
  for (uint64_t at = 0; at < file.size(); at += piece) add(file.text(at, piece));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  EVP_DigestFinal(hash.get(), digest.data(), nullptr);
  std::string text;
  for (size_t i = 0; i < etag.size() / 2; ++i) text += fmt::format("{:02x}", digest[i]);
  return text == etag;
}

// Returns whether it built on bytes that were there before.
bool fill_file(const HubClient& client, const HubName& name, const Path& file,
               std::optional<uint64_t> size, const Path& partial) {
  std::optional<AppendFile> out(std::in_place, partial, size.value_or(0));
  const bool had_bytes = out->size() > 0;
  const uint64_t most = size.value_or(max_unsized_download);
  for (Retries retries(client); out->size() != size;) {
    const uint64_t before = out->size();
    HttpRequest request = {
        url_of(client.settings, name, file), {}, client.settings.download_seconds};
    if (before > 0) request.headers.push_back(fmt::format("Range: bytes={}-", before));
    bool is_first = true;
    request.take_body = [&](const HttpReply& reply, Bytes bytes) {
      if (std::exchange(is_first, false) && reply.status != 206) out.emplace(partial, 0);
      DDPM_REQUIRE(bytes.size() <= most - out->size(), "the hub sent over {} bytes for {}", most,
                   shown(file));
      out->write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
      if (size) client.on_progress(static_cast<int64_t>(out->size()), static_cast<int64_t>(*size));
    };
    HttpReply reply = ask_hub(client.settings, request);
    if (out->size() == size) break;
    if (reply.failure.empty() && reply.status / 100 == 2) {
      if (!size) break;
      reply.failure = "the file ended early";
      reply.may_pass = true;
    }
    if (out->size() > before) retries.made = 0;
    if (!retries.wait_after(reply)) refuse_reply(client.settings, name, reply);
  }
  out->sync();
  return had_bytes;
}

}  // namespace

HubFile HubClient::look_up(const HubName& name, const Path& file, bool patient) const {
  const HttpRequest request = {url_of(settings, name, file), {}, settings.head_seconds};
  HttpReply reply = ask_hub(settings, request);
  for (Retries retries(*this); patient && retries.wait_after(reply);) {
    reply = ask_hub(settings, request);
  }
  const auto either = [&](const char* linked, const char* plain) {
    return reply.header(reply.headers.contains(linked) ? linked : plain);
  };
  HubFile found;
  found.commit = reply.header("x-repo-commit");
  const std::string code = reply.header("x-error-code");
  const bool is_missing = reply.status == 404 && (code.empty() || code == "EntryNotFound");
  found.exists = reply.failure.empty() && (reply.status == 200 || !reply.redirect.empty());
  if (!found.exists && !is_missing) refuse_reply(settings, name, reply);
  if (found.exists) {
    found.etag = either("x-linked-etag", "etag");
    if (found.etag.starts_with("W/")) found.etag.erase(0, 2);
    std::erase(found.etag, '"');
    found.size = opening_number(reply.redirect.empty() ? either("x-linked-size", "content-length")
                                                       : reply.header("x-linked-size"));
  }
  if (found.exists ? !is_hub_id(found.commit) || !is_hub_id(found.etag)
                   : !found.commit.empty() && !is_hub_id(found.commit)) {
    throw HubRefusal(fmt::format("{} gives {} no valid commit and etag, so it is no model hub",
                                 origin_of(settings.endpoint), shown(file)));
  }
  return found;
}

void HubClient::download(const HubName& name, const Path& file, const HubFile& found,
                         const Path& partial) const {
  require_free_space(folder_of(partial), static_cast<double>(found.size.value_or(0)),
                     "downloading " + shown(file), "set HF_HOME to a folder on a larger disk");
  for (bool may_start_again = true;; may_start_again = false) {
    const bool was_resumed = fill_file(*this, name, file, found.size, partial);
    const std::optional<bool> matches = matches_etag(partial, found.etag);
    if (!matches) on_notice(fmt::format("the hub gives no hash to check {} by", shown(file)));
    if (matches.value_or(true)) return;
    std::filesystem::remove(partial);
    DDPM_REQUIRE(
        was_resumed && may_start_again,
        "{} of {} arrived damaged: its hash is not the hub's {}. Nothing was kept; try again",
        shown(file), name.repository, found.etag);
  }
}

}  // namespace ddpm
