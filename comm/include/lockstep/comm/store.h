#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/seconds.h>

namespace lockstep {

namespace detail {
class Link;
}  // namespace detail

/// The job's key-value store, for small things such as addresses. Keys and values are any bytes,
/// and last until the job ends, whichever ranks have finished. Keys that start with "lockstep/"
/// are Lockstep's own.
///
/// It is a handle that is cheap to copy and safe to use from any thread. Once the job has failed,
/// every call throws the job's Error, including one that was already waiting.
class Store {
 public:
  /// A longer key or value is refused with an Error of kind `argument`.
  static constexpr std::size_t max_key_bytes = std::size_t{8} << 10;
  static constexpr std::size_t max_value_bytes = std::size_t{8} << 20;

  /// Replaces any earlier value. Every rank can see it once this returns.
  void set(std::string_view key, std::string_view value) const;

  /// Waits for `key` and returns its value. After `timeout`, or else the job's timeout, it throws
  /// an Error of kind `missing` that names the key.
  std::string get(std::string_view key, std::optional<Seconds> timeout = {}) const;

  /// Waits for all of `keys`. The Error after the timeout names each one that is missing.
  void wait(const std::vector<std::string>& keys, std::optional<Seconds> timeout = {}) const;

  /// Does not wait for the key.
  bool contains(std::string_view key) const;

  /// Atomically adds to a counter, which starts at 0 and is kept as decimal text. Returns the
  /// total. Throws Error if the key holds something else, or if the total would overflow.
  std::int64_t add(std::string_view key, std::int64_t amount) const;

  /// Atomically stores `desired` if the key holds `expected`; a missing key counts as holding "".
  /// Returns what the key holds afterwards.
  std::string compare_and_set(std::string_view key, std::string_view expected,
                              std::string_view desired) const;

  /// The same store, with `name` and a slash put before every key.
  Store prefix(std::string_view name) const;

 private:
  friend class detail::Link;
  Store(std::shared_ptr<detail::Link> link, std::string prefix, Seconds timeout);

  std::string full_key(std::string_view key) const;
  std::optional<std::string> lookup(std::string_view key, Seconds patience, bool warn) const;

  std::shared_ptr<detail::Link> link_;
  std::string prefix_;
  Seconds timeout_;
};

}  // namespace lockstep
