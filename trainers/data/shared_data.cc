// The samples lie in a nameless file, in the safetensors format, which a Unix socket passes on.
#include "trainers/data/shared_data.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <system_error>

#include "comm/console.h"
#include "comm/launch/placement.h"
#include "comm/net/sockets.h"
#include "trainers/agreement.h"
#include "trainers/files/safetensors.h"

namespace lockstep::detail {
namespace {

NamedArrays arrays_of(const Data& data) {
  return {{"y_train", data.train.targets},
          {"y_test", data.test.targets},
          {"x_train", data.train.inputs},
          {"x_test", data.test.inputs}};
}

/// Which keeps each aligned.
NamedArrays widest_first(NamedArrays arrays) {
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  return arrays;
}

Metadata metadata_of(const Data& data) {
  std::string hashes = std::to_string(divisor_of(data.schema, data.train.inputs.dtype()));
  for (const auto& [name, array] : arrays_of(data)) hashes += fingerprint(array);
  Metadata metadata{{"schema", to_json(data.schema)}, {"fingerprint", fingerprint(hashes)}};
  for (std::size_t i = 0; i < data.notes.size(); ++i)
    metadata["note " + std::to_string(i)] = data.notes[i];
  return metadata;
}

SharedData assemble(const NamedArrays& arrays, const Metadata& metadata,
                    const std::shared_ptr<const void>& owner) {
  const Schema schema = schema_from_json(metadata.at("schema"));
  const auto dataset = [&](const std::string& split) {
    const auto view = [&](const std::string& name) {
      return ConstView::of(
          std::ranges::find(arrays, name + split, &NamedArrays::value_type::first)->second);
    };
    return TensorDataset(view("x_"), view("y_"), divisor_of(schema, view("x_").dtype()), owner);
  };
  Notes notes;
  while (metadata.contains("note " + std::to_string(notes.size())))
    notes.push_back(metadata.at("note " + std::to_string(notes.size())));
  return {schema, dataset("train"), dataset("test"), notes, metadata.at("fingerprint")};
}

SharedData kept_private(Data data) {
  const auto owner = std::make_shared<const Data>(std::move(data));
  return assemble(arrays_of(*owner), metadata_of(*owner), owner);
}

/// None if it cannot be had.
Descriptor put_in_memory(const Data& data) {
  // A limit on files applies, and the kernel would enforce it with a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) return {};
  Descriptor memory(memfd_create("lockstep-data", MFD_CLOEXEC));
  bool is_whole = true;
  write_safetensors(widest_first(arrays_of(data)), metadata_of(data), [&](std::string_view bytes) {
    is_whole = is_whole && write_fully(memory.get(), bytes);
  });
  return is_whole ? std::move(memory) : Descriptor();
}

std::optional<SharedData> map(const Descriptor& memory) {
  struct stat status{};
  if (fstat(memory.get(), &status) != 0) return std::nullopt;
  const std::size_t size = status.st_size;
  void* const start = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, memory.get(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<void> mapping(start, [size](void* address) { munmap(address, size); });
  const Safetensors file("the shared data", {static_cast<const char*>(start), size});
  NamedArrays arrays;
  for (const auto& [name, entry] : file.entries()) arrays.emplace_back(name, file.buffer(name));
  return assemble(arrays, file.metadata(), mapping);
}

/// If it fails, that rank reads the data for itself.
template <class Step>
void attempt(Step step) try {
  step();
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
}

}  // namespace

SharedData read_once_per_host(const Group& world, const Store& store, const std::string& key,
                              const std::function<Data()>& read) {
  const std::string own_name = "lockstep-" + random_token();
  const std::string name =
      store.prefix("lockstep/data").compare_and_set(fingerprint(host_name() + key), "", own_name);
  const bool gives = name == own_name;
  std::optional<Data> data;
  Descriptor memory;
  Descriptor socket;
  if (gives) {
    data = read();
    if (world.size() > 1) memory = put_in_memory(*data);
    if (memory) data.reset();
    if (memory) attempt([&] { socket = listen_local(name); });
  }
  world.barrier();
  if (!gives) attempt([&] { socket = connect_local(name); });
  world.barrier();
  while (const Descriptor caller = gives ? accept_connection(socket) : Descriptor()) {
    if (peer_may_be_trusted(caller)) attempt([&] { send_descriptor(caller, memory); });
  }
  world.barrier();
  if (!gives && socket) attempt([&] { memory = receive_descriptor(socket); });

  if (std::optional<SharedData> shared = map(memory)) return std::move(*shared);
  return kept_private(data ? std::move(*data) : read());
}

}  // namespace lockstep::detail
