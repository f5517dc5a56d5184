// One HTTP request, through libcurl. It follows no redirect, so that the caller decides who gets
// which header.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/io/file.h"

namespace ddpm {

struct HttpReply {
  long status = 0;                             // 0 if there was no answer
  std::map<std::string, std::string> headers;  // by their names in lower case
  std::string redirect;                        // the whole address that it points to, if any
  std::string failure;                         // why it broke off, if it did
  bool may_pass = false;                       // whether that failure is worth another try

  // Empty if it is missing.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  long seconds_of_silence = 10;
  // Gets the body of a reply with a status of 2xx, whose headers are not filled in yet. Without it
  // the method is HEAD.
  std::function<void(const HttpReply&, Bytes)> take_body = nullptr;
};

HttpReply send_request(const HttpRequest& request);

// "scheme://host:port"
std::string origin_of(const std::string& url);
std::string percent_encoded(std::string_view text);

}  // namespace ddpm
