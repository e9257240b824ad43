// Gloo's all-reduce with nothing around it, as a baseline. Start it once for each rank:
//
//   gloo_all_reduce EMPTY_FOLDER RANK RANKS BYTES...
#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include "bench/peers/all_reduce.h"

namespace {

using Reducer = void (*)(void*, const void*, const void*, std::size_t);

template <class T>
void all_reduce(const std::shared_ptr<gloo::Context>& context, std::span<T> x, Reducer reducer) {
  gloo::AllreduceOptions options(context);
  options.setOutput(x.data(), x.size());
  options.setReduceFunction(reducer);
  gloo::allreduce(options);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) throw std::runtime_error("usage: EMPTY_FOLDER RANK RANKS BYTES...");
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[2]), std::stoi(argv[3]));
  const auto store = std::make_shared<gloo::rendezvous::FileStore>(argv[1]);
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
#ifdef GLOO_SHARED_STORE
  context->connectFullMesh(store, device);
#else
  context->connectFullMesh(*store, device);
#endif
  const auto sum = [&](std::vector<float>& x) { all_reduce<float>(context, x, gloo::sum<float>); };
  const auto largest = [&](double value) {
    all_reduce<double>(context, {&value, 1}, gloo::max<double>);
    return value;
  };
  lockstep::bench::time_all_reduce(context->rank, context->size, {argv + 4, argv + argc}, sum,
                                   largest);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gloo_all_reduce: %s\n", error.what());
  return 1;
}
