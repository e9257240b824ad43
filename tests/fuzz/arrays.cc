// A folder of two NumPy or IDX files, which a "|||" separates. In a zip file, the checksum would
// stop nearly every mutation.
#include <filesystem>

#include "tests/fuzz/reading.h"
#include "trainers/data/data_request.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep::detail;
  using namespace lockstep::fuzz;
  const std::string_view bytes(data, size);
  const std::size_t middle = bytes.find("|||");
  if (middle == std::string_view::npos) return -1;
  const bool is_idx = bytes.front() == '\0';
  const std::string folder = is_idx ? "idx" : "npy";
  std::filesystem::create_directory(folder);
  write(is_idx ? "idx/train-images-idx3-ubyte" : "npy/x_train.npy", bytes.substr(0, middle));
  write(is_idx ? "idx/train-labels-idx1-ubyte" : "npy/y_train.npy", bytes.substr(middle + 3));
  may_refuse([&] {
    const Schema schema = read_data({.path = folder}).schema;
    read_inputs({.path = folder, .schema = schema_from_json(to_json(schema))});
  });
  return 0;
}
