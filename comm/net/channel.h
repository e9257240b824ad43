// Sealed messages between two processes that know one secret. The cryptography is libsodium's.
//
// Each end makes a key pair for this connection alone, and sends the public key, which we call its
// offer. The two offers give a key for each direction, and the secret is mixed into both. So:
//
// - The secret is never sent, and a message that opens proves that its sender knows it.
// - A message from another connection does not open, nor does one that is sent back to its sender.
// - A stranger who relays the connection can pass messages on, but cannot read them. If it changes,
//   adds, repeats or skips one, the next does not open.
//
// A stranger who poses as the listener gets one sealed message, and can try out guesses at the
// secret on it at leisure. So the secret must be long and random, not a password.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// One end of a connection. Both ends must seal and open messages in the order in which they
/// travel.
class Channel {
 public:
  std::string seal(std::string_view message);

  /// Throws wire::Malformed unless this is the next message that the other end sealed.
  std::string open(std::string_view sealed);

 private:
  friend class KeyExchange;
  Channel() = default;

  struct Direction {
    std::array<unsigned char, 32> key{};
    std::array<unsigned char, 24> nonce{};  ///< Counts the messages.
  };

  Direction out_;
  Direction in_;
};

/// Use one for each connection.
class KeyExchange {
 public:
  static constexpr std::size_t offer_bytes = 32;
  enum class Side : std::uint8_t { caller, listener };

  explicit KeyExchange(Side side);

  std::string offer() const { return {public_key_.begin(), public_key_.end()}; }

  /// Throws wire::Malformed if `their_offer` is no key.
  Channel finish(std::string_view their_offer, std::string_view secret) const;

 private:
  Side side_;
  std::array<unsigned char, offer_bytes> public_key_{};
  std::array<unsigned char, 32> private_key_{};
};

}  // namespace lockstep::detail
