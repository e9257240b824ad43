// Model files and checkpoints, and so safetensors.
#include "tests/fuzz/reading.h"
#include "trainers/program/checkpoint_file.h"
#include "trainers/program/network.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep::fuzz;
  using namespace lockstep::program;
  const std::string_view bytes(data, size);
  may_refuse([&] { read_model(write("model", bytes)); });
  may_refuse([&] { check_intact("checkpoint", bytes); });
  may_refuse([&] { parse_checkpoint("checkpoint", bytes); });
  return 0;
}
