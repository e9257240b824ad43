// Any one file as data: to train on, and then to predict for.
#include "data/read_data.h"
#include "tests/fuzz/reading.h"

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace lockstep;
  using namespace lockstep::detail;
  using namespace lockstep::fuzz;
  const std::string path = write("data", {bytes, size});
  may_refuse([&] { read_sample_inputs({.path = path}); });
  may_refuse([&] {
    const Data data = read_samples(
        {.path = path,
         .missing = size % 3 == 0 ? std::nullopt : std::optional(static_cast<Missing>(size % 3)),
         .as_images = size % 5 == 0});
    read_sample_inputs(
        {.path = path, .preprocessing = Preprocessing::from_json(data.preprocessing.to_json())});
  });
  return 0;
}
