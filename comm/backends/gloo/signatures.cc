#include "comm/backends/gloo/signatures.h"

#include <algorithm>
#include <cstring>

#include "base/trace/recorder.h"
#include "comm/backends/gloo/transfers.h"

namespace lockstep::detail {
namespace {

// Up to here, sending everything to everyone takes less time than a ring's many steps.
constexpr std::size_t all_payloads_bytes = std::size_t{256} << 10;

constexpr std::size_t alignment = sizeof(Signature);

}  // namespace

std::size_t SignatureExchange::room(int size) {
  return all_payloads_bytes / size / alignment * alignment;
}

std::byte* SignatureExchange::payload(int size) {
  records_.resize(std::max(records_.size(), all_payloads_bytes + (size * sizeof(Signature))));
  return &records_[sizeof(Signature)];
}

/// Bruck's all-gather: in each of log2(n) rounds a member passes all that it has to the member that
/// many places below, and so doubles what it has.
///
/// Gloo takes a message that is shorter than its receive, but dies of a longer one. So there is
/// always room for the longest. If a sender's records have another length, only its first signature
/// is read correctly. That one then differs from ours, which is enough.
void SignatureExchange::compare(const Signature& own, gloo::Context& context,
                                std::size_t payload_bytes) {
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

  signatures_.resize(size);
  payloads_.resize(size);
  for (int i = 0; i < size; ++i) {
    std::memcpy(&signatures_[i], records + (i * length), sizeof(Signature));
    payloads_[(context.rank + i) % size] = records + (i * length) + sizeof(Signature);
  }
  if (!all_agree(signatures_)) throw Disagreement();
}

}  // namespace lockstep::detail
