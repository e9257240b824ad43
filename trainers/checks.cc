#include "trainers/checks.h"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>
#include <xxhash.h>

#include <lockstep/tensor/ops.h>

#include "nn/weights/weights.h"

namespace lockstep::detail {

std::vector<int> ranks_where(const Group& group, bool holds) {
  std::vector<int> everyones(group.size());
  group.all_gather(holds ? 1 : 0, everyones);
  std::vector<int> ranks;
  for (int member = 0; member < group.size(); ++member) {
    if (everyones[member] != 0) ranks.push_back(group.world_rank(member));
  }
  std::ranges::sort(ranks);
  return ranks;
}

void check_agreement(const Group& group, const Facts& facts, std::string_view advice) {
  constexpr std::size_t width = 64;
  std::string own;
  for (const auto& [name, value] : facts) {
    // A long value ends in its hash, so that all of it counts.
    const std::string shown =
        value.size() <= width ? value : fmt::format("{:.40}... {}", value, fingerprint(value));
    own += fmt::format("{:<{}}", shown, width);
  }
  std::string everyones(own.size() * group.size(), ' ');
  group.all_gather(own, everyones);

  for (std::size_t fact = 0; fact < facts.size(); ++fact) {
    std::map<std::string, std::vector<int>> holders;
    for (int member = 0; member < group.size(); ++member) {
      const std::string value = everyones.substr((member * own.size()) + (fact * width), width);
      holders[value.substr(0, value.find_last_not_of(' ') + 1)].push_back(group.world_rank(member));
    }
    if (holders.size() == 1) continue;
    std::vector<std::string> claims;
    std::vector<int> at_fault;
    for (const auto& [value, ranks] : holders) {
      claims.push_back(
          fmt::format("{} {} {}", name_ranks(ranks), verb_for(ranks, "has", "have"), value));
      if (2 * std::ssize(ranks) <= group.size())
        at_fault.insert(at_fault.end(), ranks.begin(), ranks.end());
    }
    std::ranges::sort(at_fault);
    throw Error(ErrorKind::mismatch,
                fmt::format("ranks differ in the {}: {}. {}", facts[fact].first,
                            fmt::join(claims, "; "), advice),
                at_fault);
  }
}

bool is_finite(const ConstView& x) {
  return x.elements() == 0 || (std::isfinite(min(x)) && std::isfinite(max(x)));
}

Hash::Hash() : state_(XXH3_createState(), XXH3_freeState) { XXH3_64bits_reset(state_.get()); }
void Hash::add(const ConstBuffer& piece) {
  XXH3_64bits_update(state_.get(), piece.data(), piece.bytes());
}
std::string Hash::text() const { return fmt::format("{:016x}", XXH3_64bits_digest(state_.get())); }

std::pair<std::string, bool> hash_of_weights(const nn::Model& model) {
  Hash hash;
  bool are_finite = true;
  Weights::of(model).read(true, [&](std::int64_t /*first*/, const ConstView& piece) {
    hash.add(piece);
    are_finite = are_finite && is_finite(piece);
  });
  return {hash.text(), are_finite};
}

void report_divergence(const std::string& finding, std::vector<int> ranks) {
  throw Error(ErrorKind::diverged,
              fmt::format("training diverged: {}. Try a lower learning rate or clipping, and check "
                          "the data for values that are not finite.",
                          finding),
              std::move(ranks));
}

}  // namespace lockstep::detail
