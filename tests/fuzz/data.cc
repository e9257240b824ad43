// Tables, and NumPy and IDX files: to train on, and then to predict for.
#include "tests/fuzz/as_file.h"
#include "trainers/data/data_request.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace lockstep::detail;
  lockstep::fuzz::read_as_file({bytes, size},
                               [](const std::string& path) { read_inputs({.path = path}); });
  lockstep::fuzz::read_as_file({bytes, size}, [&](const std::string& path) {
    const Data data = read_data(
        {.path = path,
         .missing = size % 3 == 0 ? std::nullopt : std::optional(static_cast<Missing>(size % 3))});
    read_inputs({.path = path, .schema = schema_from_json(to_json(data.schema))});
  });
  return 0;
}
