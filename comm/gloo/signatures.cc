#include "comm/gloo/signatures.h"

#include <algorithm>
#include <span>

#include "comm/gloo/transfers.h"

namespace lockstep::detail {

/// Bruck's all-gather: in each of log2(n) rounds a member passes all that it has to the member that
/// many places below, and so doubles what it has.
void SignatureExchange::compare(const Signature& own, gloo::Context& context) {
  const int size = context.size;
  signatures_.assign(size, own);
  const std::span all(signatures_);
  for (int have = 1; have < size; have *= 2) {
    const int count = std::min(have, size - have);
    Transfers transfers(context);
    transfers.recv(std::as_writable_bytes(all.subspan(have, count)), (context.rank + have) % size,
                   Stream::signatures);
    transfers.send(std::as_bytes(all.first(count)), (context.rank + size - have) % size,
                   Stream::signatures);
    transfers.wait();
  }
  if (!all_agree(all)) throw Disagreement();
}

}  // namespace lockstep::detail
