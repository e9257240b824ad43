// One rank of a host reads the samples into shared memory, in the safetensors format, and the
// host's other ranks map them.
#include "data/shared_data.h"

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
  return fmt::format(
      "{} {} {}",
      std::tuple(r.path, r.test_path.value_or(""), r.target.value_or(""), r.ignored, r.categorical),
      std::tuple(r.seed, number(r.classifies), number(r.missing), number(r.has_header),
                 r.as_first_release, r.as_images, r.image_size.value_or(std::pair(0, 0))),
      r.preprocessing ? r.preprocessing->to_json() : "");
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

namespace detail {

HostSharing::HostSharing(const Group& group, std::string_view what, std::source_location where)
    : group_(group), where_(where) {
  std::error_code ignored;
  const std::string key = fingerprint(fmt::format(
      "{} {}", std::tuple(host_name(), std::filesystem::current_path(ignored).string()), what));
  // The first member with each key reads, and its token names the socket.
  const std::string own = key + random_token();
  std::vector<std::string> everyones(group.size(), own);
  group.all_gather(own, everyones, where);
  const auto has_key = [&](const std::string& one) { return one.starts_with(key); };
  const std::string& readers = *std::ranges::find_if(everyones, has_key);
  socket_ = "lockstep-" + readers;
  reads_ = readers == own;
  has_company_ = std::ranges::count_if(everyones, has_key) > 1;
}

Descriptor HostSharing::pass_on(const std::function<Descriptor()>& fill) {
  const auto make = [&] { return has_company_ ? fill() : Descriptor(); };
  try {
    return hand_over(socket_, reads_, make, [&] { group_.barrier(where_); });
  } catch (const std::system_error& error) {
    obstacle_ = fmt::format(" ({})", error.code().message());
    return {};
  }
}

void HostSharing::warn_of_copies(bool have_copy, std::string_view thing, Warnings& warnings) const {
  int copies = have_copy && has_company_ ? 1 : 0;
  group_.all_reduce(copies, ReduceOp::sum, where_);
  if (copies == 0) return;
  warnings.push_back(fmt::format(
      "the {} could not be shared in memory{}, so {} {} a copy each. A limit on the size of "
      "files, as from ulimit -f, applies to shared memory too",
      thing, obstacle_, copies, copies == 1 ? "rank holds" : "ranks hold"));
}

}  // namespace detail

PreparedData read_data(const Group& group, const DataRequest& request, std::source_location where) {
  HostSharing sharing(group, key_of(request), where);
  std::optional<Data> data;
  if (sharing.reads()) data = read_samples(request);
  const Descriptor memory = sharing.pass_on([&] { return put_in_memory(*data); });
  if (memory) data.reset();
  std::optional<PreparedData> prepared = map_samples(memory);
  const bool has_copy = !prepared;
  if (!prepared) prepared = prepare(data ? std::move(*data) : read_samples(request));
  sharing.warn_of_copies(has_copy, "data", prepared->warnings);
  return std::move(*prepared);
}

}  // namespace lockstep
