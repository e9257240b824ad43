// A stand-in for name lookup, loaded with LD_PRELOAD, so that no test asks a real resolver.
//
// MOCK_HOST_ADDRESS is what every name resolves to; unset, none does. Each lookup of a name is
// announced on standard output.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>

#include <cstdio>
#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" int getaddrinfo(const char* name, const char* service, const addrinfo* hints,
                           addrinfo** result) {
  in6_addr ignored{};
  if (name != nullptr && inet_pton(AF_INET, name, &ignored) != 1 &&
      inet_pton(AF_INET6, name, &ignored) != 1) {
    std::printf("looked up %s\n", name);
    name = std::getenv("MOCK_HOST_ADDRESS");
    if (name == nullptr) return EAI_NONAME;
  }
  addrinfo numeric = hints == nullptr ? addrinfo{} : *hints;
  numeric.ai_flags = AI_NUMERICHOST;
  return reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"))(
      name, service, &numeric, result);
}
