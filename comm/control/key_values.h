#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "comm/control/messages.h"

namespace lockstep::detail {

/// The server's side of the Store: the values, and the requests that wait for one.
class KeyValues {
 public:
  using Send = std::function<void(int rank, const Reply&)>;
  explicit KeyValues(Send send) : send_(std::move(send)) {}

  void handle(int rank, const Request& request);

 private:
  struct Waiter {
    int rank;
    std::uint64_t id;
  };

  void put(const std::string& key, const std::string& value);
  Reply add(const Request& request, const std::string& current);

  Send send_;
  std::unordered_map<std::string, std::string> values_;
  std::multimap<std::string, Waiter> waiters_;
};

}  // namespace lockstep::detail
