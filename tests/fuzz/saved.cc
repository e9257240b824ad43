// Model files and checkpoints, and so safetensors.
#include "tests/fuzz/as_file.h"
#include "trainers/program/checkpoint_file.h"
#include "trainers/program/network.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lockstep::program;
  using lockstep::fuzz::read_as_file;
  const std::string_view bytes(data, size);
  read_as_file(bytes, [](const std::string& path) { read_model(path); });
  read_as_file(bytes, [&](const std::string& path) { check_intact(path, bytes); });
  read_as_file(bytes, [&](const std::string& path) { parse_checkpoint(path, bytes); });
  return 0;
}
