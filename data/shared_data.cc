// One rank of a host reads the samples into shared memory, in the safetensors format, and the
// host's other ranks map them.
#include "data/shared_data.h"

#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "data/read_data.h"

namespace lockstep {
namespace {

using namespace detail;

/// Equal on the ranks that would read the same.
std::string key_of(const DataRequest& r) {
  const auto number = [](auto choice) { return choice ? static_cast<int>(*choice) : -1; };
  const auto text = [](const auto& rules) { return rules ? rules->to_json() : ""; };
  return fmt::format(
      "{} {} {}",
      std::tuple(r.path, r.test_path.value_or(""), r.target.value_or(""), r.ignored, r.categorical),
      std::tuple(r.seed, number(r.classifies), number(r.missing), number(r.has_header),
                 r.as_first_release, r.as_images, r.image_size.value_or(std::pair(0, 0))),
      std::tuple(text(r.preprocessing), text(r.resumed)));
}

void write_samples(const Data& data, const HostGroup::Append& append) {
  NamedArrays arrays = arrays_of(data);
  // The widest come first, which keeps each aligned.
  std::ranges::stable_sort(arrays, std::greater(),
                           [](const auto& named) { return size_of(named.second.dtype()); });
  write_safetensors(arrays, metadata_of(data), append);
}

PreparedData samples_in(const SharedBuffer& shared) {
  const Safetensors file("the shared data",
                         {static_cast<const char*>(shared.memory.get()), shared.bytes});
  NamedArrays arrays;
  for (const auto& [name, entry] : file.entries()) arrays.emplace_back(name, file.buffer(name));
  return assemble(arrays, file.metadata(), shared.memory);
}

}  // namespace

HostGroup detail::fellow_readers(const Group& group, std::string_view request, Group::Where where) {
  std::error_code ignored;
  const std::string folder = std::filesystem::current_path(ignored).string();
  return HostGroup(group, fmt::format("{}", std::tuple(folder, request)), where);
}

SharedBuffer detail::share_among(const HostGroup& readers, std::string_view what,
                                 const std::function<void(const HostGroup::Append&)>& write,
                                 Warnings& warnings, Group::Where where) {
  std::size_t in_company = 0;
  for (const std::vector<int>& host : readers.hosts())
    in_company += host.size() > 1 ? host.size() : 0;
  if (in_company == 0) return {};

  const bool is_alone = readers.members().size() == 1;
  std::size_t bytes = 0;
  if (readers.leads() && !is_alone) write([&](std::string_view piece) { bytes += piece.size(); });
  const SharedBuffer shared = readers.share(bytes, is_alone ? nullptr : write, where);
  if (!shared.memory) {
    warnings.push_back(fmt::format(
        "the {} could not be shared in memory{}, so {} ranks hold a copy each. A limit on the size "
        "of files, as from ulimit -f, applies to shared memory too",
        what, shared.obstacle.empty() ? "" : " (" + shared.obstacle + ")", in_company));
  }
  return is_alone ? SharedBuffer() : shared;
}

PreparedData read_data(const Group& group, const DataRequest& request, std::source_location where) {
  const HostGroup readers = fellow_readers(group, key_of(request), where);
  std::optional<Data> data;
  if (readers.leads()) data = read_samples(request);
  Warnings warnings;
  const SharedBuffer shared = share_among(
      readers, "data", [&](const auto& append) { write_samples(*data, append); }, warnings, where);
  if (shared.memory) {
    data.reset();
    return samples_in(shared);
  }
  PreparedData prepared = prepare(data ? std::move(*data) : read_samples(request));
  prepared.warnings.insert(prepared.warnings.end(), warnings.begin(), warnings.end());
  return prepared;
}

}  // namespace lockstep
