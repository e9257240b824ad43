// The control protocol: frames one after another, as the store gets them.
#include <cstdlib>

#include "base/wire.h"
#include "comm/control/key_values.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep::detail;
  KeyValues store([](int, const Reply&) {});
  for (std::string_view rest(data, size); !rest.empty();) {
    Message message;
    try {
      message = decode_message(wire::take(rest, wire::read<std::uint8_t>(rest)));
    } catch (const wire::Malformed&) {
      return 0;
    }
    const std::string again = encode_message(message);
    if (encode_message(decode_message(again)) != again) std::abort();
    if (const auto* request = std::get_if<Request>(&message))
      store.handle(static_cast<int>(rest.size() % 2), *request);
  }
  return 0;
}
