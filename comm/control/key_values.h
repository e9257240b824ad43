#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "comm/control/messages.h"

namespace lockstep::detail {

/// The server's side of the Store: the values, and the requests that wait for one.
class KeyValues {
 public:
  using Send = std::function<void(int rank, const Reply&)>;
  explicit KeyValues(Send send) : send_(std::move(send)) {}

  void handle(int rank, const Request& request) {
    const auto found = values_.find(request.key);
    const bool exists = found != values_.end();
    const Waiter waiter{rank, request.id};
    switch (request.op) {
      case StoreOp::set:
        put(request.key, request.value);
        return send_(rank, {request.id});
      case StoreOp::get:
        if (exists) return send_(rank, {request.id, true, found->second});
        waiters_.emplace(request.key, waiter);
        return;
      case StoreOp::cancel:
        // If the waiter is gone, its answer is already on the way.
        if (std::erase_if(waiters_, [&](const auto& entry) { return entry.second == waiter; }) > 0)
          send_(rank, {request.id, false});
        return;
      case StoreOp::contains:
        return send_(rank, {request.id, exists});
      case StoreOp::add:
        return send_(rank, add(request, exists ? found->second : "0"));
      case StoreOp::compare_and_set: {
        const std::string current = exists ? found->second : "";
        const bool matches = current == request.expected;
        if (matches) put(request.key, request.value);
        return send_(rank, {request.id, true, matches ? request.value : current});
      }
    }
  }

 private:
  using Waiter = std::pair<int, std::uint64_t>;  ///< A rank, and the id of its request.

  void put(const std::string& key, const std::string& value) {
    values_[key] = value;
    const auto [first, last] = waiters_.equal_range(key);
    for (auto entry = first; entry != last; ++entry) {
      const auto [rank, id] = entry->second;
      send_(rank, {id, true, value});
    }
    waiters_.erase(first, last);
  }

  Reply add(const Request& request, const std::string& current) {
    const auto before = parse_number<std::int64_t>(current);
    std::int64_t total = 0;
    if (!before || __builtin_add_overflow(*before, request.amount, &total)) {
      return {request.id, false, current};
    }
    put(request.key, std::to_string(total));
    return {request.id, true, std::to_string(total)};
  }

  Send send_;
  std::unordered_map<std::string, std::string> values_;
  std::multimap<std::string, Waiter> waiters_;
};

}  // namespace lockstep::detail
