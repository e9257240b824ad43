// Model files and checkpoints, and so safetensors.
#include <lockstep/lockstep.h>

#include "tests/fuzz/reading.h"
#include "trainers/runs/checkpoint_file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep;
  using namespace lockstep::fuzz;
  using namespace lockstep::detail;
  const std::string_view bytes(data, size);
  const std::string path = write("model", bytes);
  may_refuse([&] { linear_layers_of(read_model(path)); });
  may_refuse([&] {
    static nn::Model like_the_seed(
        nn::Sequential(nn::Linear(4, 8), nn::ReLU(), nn::Dropout(0.1F), nn::Linear(8, 3)));
    load_weights(like_the_seed, path);
  });
  may_refuse([&] { check_intact(Safetensors(path)); });
  may_refuse([&] { parse_checkpoint({"checkpoint", bytes}); });
  return 0;
}
