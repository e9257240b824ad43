// Any one file as data: to train on, and then to predict for.
#include "tests/fuzz/reading.h"
#include "trainers/data/data_request.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace lockstep::detail;
  using namespace lockstep::fuzz;
  const std::string path = write("data", {bytes, size});
  may_refuse([&] { read_inputs({.path = path}); });
  may_refuse([&] {
    const Data data = read_data(
        {.path = path,
         .missing = size % 3 == 0 ? std::nullopt : std::optional(static_cast<Missing>(size % 3))});
    read_inputs({.path = path, .schema = schema_from_json(to_json(data.schema))});
  });
  return 0;
}
