#include <fmt/ranges.h>

#include <lockstep/comm/store.h>

#include "base/errors.h"
#include "base/text.h"
#include "comm/control/link.h"

namespace lockstep {
namespace {

using detail::bad_argument;
using detail::StoreOp;

std::string checked_value(std::string_view value) {
  if (value.size() > Store::max_value_bytes) {
    bad_argument("a value of {} bytes is over the store's limit of {}; send it with a Group",
                 value.size(), Store::max_value_bytes);
  }
  return std::string(value);
}

[[noreturn]] void throw_missing(const std::vector<std::string>& keys, Seconds timeout) {
  detail::throw_error(ErrorKind::missing, "no rank set the store's {} \"{}\" within {}",
                      keys.size() == 1 ? "key" : "keys", fmt::join(keys, "\", \""),
                      detail::name_duration(timeout));
}

}  // namespace

Store::Store(std::shared_ptr<detail::Link> link, std::string prefix, Seconds timeout)
    : link_(std::move(link)), prefix_(std::move(prefix)), timeout_(timeout) {}

void Store::set(std::string_view key, std::string_view value) const {
  link_->request({.op = StoreOp::set, .key = full_key(key), .value = checked_value(value)});
}

std::string Store::get(std::string_view key, std::optional<Seconds> timeout) const {
  std::optional<std::string> value = lookup(key, timeout.value_or(timeout_), !timeout);
  if (!value) throw_missing({full_key(key)}, timeout.value_or(timeout_));
  return std::move(*value);
}

void Store::wait(const std::vector<std::string>& keys, std::optional<Seconds> timeout) const {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::string> missing;
  for (const std::string& key : keys) {
    const Seconds left = timeout.value_or(timeout_) - (std::chrono::steady_clock::now() - start);
    if (!lookup(key, left, !timeout)) missing.push_back(full_key(key));
  }
  if (!missing.empty()) throw_missing(missing, timeout.value_or(timeout_));
}

bool Store::contains(std::string_view key) const {
  return link_->request({.op = StoreOp::contains, .key = full_key(key)}).ok;
}

std::int64_t Store::add(std::string_view key, std::int64_t amount) const {
  const auto reply = link_->request({.op = StoreOp::add, .key = full_key(key), .amount = amount});
  if (!reply.ok) {
    bad_argument("cannot add {} to the store's key \"{}\", which holds \"{:.40}\"", amount,
                 full_key(key), reply.value);
  }
  return std::stoll(reply.value);
}

std::string Store::compare_and_set(std::string_view key, std::string_view expected,
                                   std::string_view desired) const {
  return link_
      ->request({.op = StoreOp::compare_and_set,
                 .key = full_key(key),
                 .value = checked_value(desired),
                 .expected = checked_value(expected)})
      .value;
}

Store Store::prefix(std::string_view name) const { return {link_, full_key(name) + "/", timeout_}; }

std::string Store::full_key(std::string_view key) const {
  if (prefix_.size() + key.size() > max_key_bytes) {
    bad_argument("a key of {} bytes is over the store's limit of {}", prefix_.size() + key.size(),
                 max_key_bytes);
  }
  return prefix_ + std::string(key);
}

std::optional<std::string> Store::lookup(std::string_view key, Seconds patience, bool warn) const {
  // The coordinator cannot know who will set a key, so it cannot name a slow rank. Instead, a rank
  // that has waited long says which key it waits for.
  const Seconds quiet = link_->settings().slow_warning;
  if (warn && quiet > Seconds::zero() && quiet < patience) {
    if (auto value = lookup(key, quiet, false)) return value;
    print_warning(fmt::format("rank {} has waited {} for the store's key \"{}\"",
                              link_->settings().rank, detail::name_duration(quiet), full_key(key)));
    patience -= quiet;
  }
  auto reply = link_->request({.op = StoreOp::get, .key = full_key(key)}, patience);
  if (!reply.ok) return std::nullopt;
  return std::move(reply.value);
}

}  // namespace lockstep
