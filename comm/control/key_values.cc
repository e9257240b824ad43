#include "comm/control/key_values.h"

#include "base/text.h"

namespace lockstep::detail {

void KeyValues::handle(int rank, const Request& request) {
  const auto found = values_.find(request.key);
  const bool exists = found != values_.end();
  switch (request.op) {
    case StoreOp::set:
      put(request.key, request.value);
      send_(rank, {request.id});
      break;
    case StoreOp::get:
      if (exists) {
        send_(rank, {request.id, true, found->second});
      } else {
        waiters_.emplace(request.key, Waiter{rank, request.id});
      }
      break;
    case StoreOp::cancel: {
      // If the waiter is gone, its answer is already on the way.
      const auto is_it = [&](const auto& entry) {
        return entry.second.rank == rank && entry.second.id == request.id;
      };
      if (std::erase_if(waiters_, is_it) > 0) send_(rank, {request.id, false});
      break;
    }
    case StoreOp::contains:
      send_(rank, {request.id, exists});
      break;
    case StoreOp::add:
      send_(rank, add(request, exists ? found->second : "0"));
      break;
    case StoreOp::compare_and_set: {
      const std::string current = exists ? found->second : "";
      const bool matches = current == request.expected;
      if (matches) put(request.key, request.value);
      send_(rank, {request.id, true, matches ? request.value : current});
      break;
    }
  }
}

void KeyValues::put(const std::string& key, const std::string& value) {
  values_[key] = value;
  const auto [first, last] = waiters_.equal_range(key);
  for (auto entry = first; entry != last; ++entry) {
    send_(entry->second.rank, {entry->second.id, true, value});
  }
  waiters_.erase(first, last);
}

Reply KeyValues::add(const Request& request, const std::string& current) {
  const auto before = parse_number<std::int64_t>(current);
  std::int64_t total = 0;
  if (!before || __builtin_add_overflow(*before, request.amount, &total)) {
    return {request.id, false, current};
  }
  put(request.key, std::to_string(total));
  return {request.id, true, std::to_string(total)};
}

}  // namespace lockstep::detail
