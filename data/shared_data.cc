// One rank of a host reads the samples into shared memory, in the safetensors format, and the
// host's other ranks map them.
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/comm/group.h>
#include <lockstep/tensor/ops.h>

#include "base/os/console.h"
#include "base/os/local_socket.h"
#include "base/os/process.h"
#include "data/read_data.h"

namespace lockstep {
namespace {

using namespace detail;

/// Equal on the ranks that would read the same.
std::string key_of(const DataRequest& r) {
  const auto number = [](auto choice) { return choice ? static_cast<int>(*choice) : -1; };
  std::error_code ignored;
  return fingerprint(fmt::format(
      "{} {} {}",
      std::tuple(host_name(), std::filesystem::current_path(ignored).string(), r.path,
                 r.test_path.value_or(""), r.target.value_or(""), r.ignored, r.categorical),
      std::tuple(r.seed, number(r.classifies), number(r.missing), number(r.has_header),
                 r.as_first_release, r.as_images, r.image_size.value_or(std::pair(0, 0))),
      r.preprocessing ? r.preprocessing->to_json() : ""));
}

Descriptor put_in_memory(const Data& data) {
  NamedArrays arrays = arrays_of(data);
  // The widest first, which keeps each aligned.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  const Metadata metadata = metadata_of(data);
  std::size_t size = 0;
  write_safetensors(arrays, metadata, [&](std::string_view bytes) { size += bytes.size(); });
  Descriptor memory = make_shared_memory(size);
  write_safetensors(arrays, metadata, [&](std::string_view bytes) {
    if (!write_fully(memory.get(), bytes)) throw_system_error(errno);
  });
  return memory;
}

std::optional<PreparedData> map_samples(const Descriptor& memory) {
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

}  // namespace

PreparedData read_data(const Group& group, const DataRequest& request, std::source_location where) {
  // The first member with each key reads, and its token names the socket.
  const std::string key = key_of(request);
  const std::string own = key + random_token();
  std::vector<std::string> everyones(group.size(), own);
  group.all_gather(own, everyones, where);
  const auto has_key = [&](const std::string& one) { return one.starts_with(key); };
  const std::string& readers = *std::ranges::find_if(everyones, has_key);

  const bool has_company = std::ranges::count_if(everyones, has_key) > 1;
  std::optional<Data> data;
  if (readers == own) data = read_samples(request);
  const auto share = [&] { return has_company ? put_in_memory(*data) : Descriptor(); };
  Descriptor memory;
  std::string obstacle;
  try {
    memory = hand_over("lockstep-" + readers, readers == own, share, [&] { group.barrier(where); });
  } catch (const std::system_error& error) {
    obstacle = fmt::format(" ({})", error.code().message());  // It can still read for itself.
  }
  if (memory) data.reset();
  std::optional<PreparedData> prepared = map_samples(memory);
  int copies = !prepared && has_company ? 1 : 0;
  if (!prepared) prepared = prepare(data ? std::move(*data) : read_samples(request));
  group.all_reduce(copies, ReduceOp::sum, where);
  if (copies > 0) {
    prepared->warnings.push_back(fmt::format(
        "the data could not be shared in memory{}, so {} {} a copy each. A limit on the size of "
        "files, as from ulimit -f, applies to shared memory too",
        obstacle, copies, copies == 1 ? "rank holds" : "ranks hold"));
  }
  return std::move(*prepared);
}

}  // namespace lockstep
