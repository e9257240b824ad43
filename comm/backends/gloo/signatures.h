#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/trace/recorder.h"
#include "comm/backends/gloo/transfers.h"
#include "comm/group/signature.h"

namespace lockstep::detail {

/// Compares the members' signatures, over Gloo. A small payload can ride with each.
class SignatureExchange {
 public:
  /// The most that a member of a group of `size` may add.
  static std::size_t room(int size) { return all_payloads_bytes / size / alignment * alignment; }

  /// Where to put the payload, before `compare`.
  std::byte* payload(int size) {
    records_.resize(std::max(records_.size(), all_payloads_bytes + (size * sizeof(Signature))));
    return &records_[sizeof(Signature)];
  }

  /// Returns once every member of `context` has called it. Throws Disagreement if they differ.
  /// Members with one signature must have one `payload_bytes`.
  ///
  /// Bruck's all-gather: in each of log2(n) rounds a member passes all that it has to the member
  /// that many places below, and so doubles what it has.
  ///
  /// Gloo takes a message that is shorter than its receive, but dies of a longer one. So there is
  /// always room for the longest. If a sender's records have another length, only its first
  /// signature is read correctly. That one then differs from ours, which is enough.
  void compare(const Signature& own, gloo::Context& context, std::size_t payload_bytes = 0) {
    const int size = context.size;
    const std::size_t length =
        sizeof(own) + ((payload_bytes + alignment - 1) / alignment * alignment);
    const std::size_t longest = sizeof(own) + room(size);
    std::byte* const records = payload(size) - sizeof(own);
    const trace::Span span("waiting", trace::Lane::waiting);
    std::memcpy(records, &own, sizeof(own));
    for (int have = 1; have < size; have *= 2) {
      const int count = std::min(have, size - have);
      Transfers transfers(context);
      transfers.recv(std::span(records + (have * length), count * longest),
                     (context.rank + have) % size, Stream::signatures);
      transfers.send(std::span(records, count * length), (context.rank + size - have) % size,
                     Stream::signatures);
      transfers.wait();
    }

    payloads_.resize(size);
    std::uint64_t balance = 0;
    for (int i = 0; i < size; ++i) {
      Signature theirs;
      std::memcpy(&theirs, records + (i * length), sizeof(theirs));
      if (theirs.hash != own.hash) throw Disagreement();
      balance += theirs.balance;
      payloads_[(context.rank + i) % size] = records + (i * length) + sizeof(Signature);
    }
    if (!own.accepts(balance)) throw Disagreement();
  }

  /// By member, until the next comparison.
  std::span<const std::byte*> payloads() { return payloads_; }

 private:
  /// Up to here, sending everything to everyone takes less time than a ring's many steps.
  static constexpr std::size_t all_payloads_bytes = std::size_t{256} << 10;
  static constexpr std::size_t alignment = sizeof(Signature);

  std::vector<std::byte> records_;
  std::vector<const std::byte*> payloads_;
};

}  // namespace lockstep::detail
