// A stand-in for a library that exports its own copy of Gloo, as libtorch does.
#include <cstdlib>

#include <gloo/transport/tcp/device.h>

std::shared_ptr<gloo::transport::Device> gloo::transport::tcp::CreateDevice(const attr& /*where*/) {
  std::abort();
}
