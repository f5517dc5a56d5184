#include "engine/io/hub/http.h"

#include <curl/curl.h>

#include <cstdlib>
#include <exception>
#include <memory>

#include "engine/io/text.h"
#include "kernels/core/check.h"

namespace ddpm {
namespace {

struct HttpTransfer {
  const HttpRequest& request;
  CURL* handle;
  HttpReply reply = HttpReply();
  bool refused_body = false;
  std::exception_ptr failure = nullptr;

  static size_t on_body(char* bytes, size_t /*one*/, size_t length, void* state) {
    auto& self = *static_cast<HttpTransfer*>(state);
    curl_easy_getinfo(self.handle, CURLINFO_RESPONSE_CODE, &self.reply.status);
    self.refused_body = self.reply.status / 100 != 2;
    if (self.refused_body) return 0;
    try {
      self.request.take_body(self.reply, bytes_of({bytes, length}));
      return length;
    } catch (...) {  // it must not cross libcurl's C frames
      self.failure = std::current_exception();
      return 0;
    }
  }
};

using ParsedUrl = std::unique_ptr<CURLU, void (*)(CURLU*)>;

std::string part_of_url(const ParsedUrl& url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url.get(), part, &text, part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text != nullptr ? text : "";
}

ParsedUrl parse_url(const std::string& text) {
  ParsedUrl url(curl_url(), curl_url_cleanup);
  DDPM_REQUIRE(curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK,
               "\"{}\" is not an address such as https://host", excerpt(text));
  return url;
}

}  // namespace

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpReply send_request(const HttpRequest& request) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* handle = owner.get();
  DDPM_REQUIRE(handle != nullptr, "libcurl did not start");
  curl_slist* list = nullptr;
  for (const std::string& header : request.headers) list = curl_slist_append(list, header.c_str());
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(list, curl_slist_free_all);
  HttpTransfer transfer = {request, handle};
  const auto set = [&](CURLoption option, auto value) {
    const CURLcode code = curl_easy_setopt(handle, option, value);
    DDPM_REQUIRE(code == CURLE_OK, "libcurl refuses an option: {}", curl_easy_strerror(code));
  };
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTPHEADER, list);
  set(CURLOPT_USERAGENT, "ddpm.cu");
  set(CURLOPT_NOBODY, request.take_body ? 0L : 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, request.seconds_of_silence);
  set(CURLOPT_LOW_SPEED_TIME, request.seconds_of_silence);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_WRITEFUNCTION, &HttpTransfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const char* file = std::getenv(name); file != nullptr && *file != '\0') {
      set(CURLOPT_CAINFO, file);
    }
  }

  const CURLcode code = curl_easy_perform(handle);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  HttpReply& reply = transfer.reply;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply.status);
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;) {
    reply.headers[lower_case(header->name)] = trimmed(header->value);
  }
  if (code != CURLE_OK && !transfer.refused_body) {
    reply.failure = curl_easy_strerror(code);
    reply.may_pass = code != CURLE_COULDNT_RESOLVE_HOST && code != CURLE_UNSUPPORTED_PROTOCOL &&
                     code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE;
  } else if (const std::string to = reply.header("location");
             reply.status / 100 == 3 && !to.empty()) {
    const ParsedUrl url = parse_url(request.url);
    DDPM_REQUIRE(curl_url_set(url.get(), CURLUPART_URL, to.c_str(), 0) == CURLUE_OK,
                 "{} redirects to something that is no address", origin_of(request.url));
    reply.redirect = part_of_url(url, CURLUPART_URL);
  }
  return std::move(reply);
}

std::string origin_of(const std::string& url) {
  const ParsedUrl parsed = parse_url(url);
  return lower_case(fmt::format("{}://{}:{}", part_of_url(parsed, CURLUPART_SCHEME),
                                part_of_url(parsed, CURLUPART_HOST),
                                part_of_url(parsed, CURLUPART_PORT)));
}

std::string percent_encoded(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

}  // namespace ddpm
