#include "comm/net/channel.h"

#include <sodium.h>

#include "base/errors.h"
#include "base/wire.h"

namespace lockstep::detail {
namespace {

const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

unsigned char* room_in(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

std::string Channel::seal(std::string_view message) {
  static_assert(sizeof(out_.key) == crypto_secretbox_KEYBYTES);
  static_assert(sizeof(out_.nonce) == crypto_secretbox_NONCEBYTES);
  std::string sealed(message.size() + crypto_secretbox_MACBYTES, '\0');
  crypto_secretbox_easy(room_in(sealed), octets(message), message.size(), out_.nonce.data(),
                        out_.key.data());
  sodium_increment(out_.nonce.data(), out_.nonce.size());
  return sealed;
}

std::string Channel::open(std::string_view sealed) {
  if (sealed.size() < crypto_secretbox_MACBYTES) throw wire::Malformed();
  std::string message(sealed.size() - crypto_secretbox_MACBYTES, '\0');
  if (crypto_secretbox_open_easy(room_in(message), octets(sealed), sealed.size(), in_.nonce.data(),
                                 in_.key.data()) != 0) {
    throw wire::Malformed();
  }
  sodium_increment(in_.nonce.data(), in_.nonce.size());
  return message;
}

KeyExchange::KeyExchange(Side side) : side_(side) {
  static_assert(sizeof(public_key_) == crypto_kx_PUBLICKEYBYTES);
  static_assert(sizeof(private_key_) == crypto_kx_SECRETKEYBYTES);
  if (sodium_init() < 0) throw_error(ErrorKind::startup, "libsodium cannot start");
  crypto_kx_keypair(public_key_.data(), private_key_.data());
}

Channel KeyExchange::finish(std::string_view their_offer, std::string_view secret) const {
  const auto agree =
      side_ == Side::caller ? crypto_kx_client_session_keys : crypto_kx_server_session_keys;
  std::array<unsigned char, crypto_kx_SESSIONKEYBYTES> in{};
  std::array<unsigned char, crypto_kx_SESSIONKEYBYTES> out{};
  if (their_offer.size() != offer_bytes || agree(in.data(), out.data(), public_key_.data(),
                                                 private_key_.data(), octets(their_offer)) != 0) {
    throw wire::Malformed();
  }
  const auto mix = [secret](const auto& agreed, Channel::Direction& direction) {
    crypto_generichash(direction.key.data(), direction.key.size(), octets(secret), secret.size(),
                       agreed.data(), agreed.size());
  };
  Channel channel;
  mix(in, channel.in_);
  mix(out, channel.out_);
  return channel;
}

}  // namespace lockstep::detail
