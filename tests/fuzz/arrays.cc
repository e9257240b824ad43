// A folder of two NumPy or IDX files, which a "|||" separates. In a zip file, the checksum would
// stop nearly every mutation.
#include <filesystem>

#include "data/read_data.h"
#include "tests/fuzz/reading.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep;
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
    const Preprocessing preprocessing =
        read_samples({.path = folder, .as_images = size % 2 == 0}).preprocessing;
    read_sample_inputs(
        {.path = folder, .preprocessing = Preprocessing::from_json(preprocessing.to_json())});
  });
  return 0;
}
