#include "trainers/sync/sum_tree.h"

#include <algorithm>
#include <optional>

#include <lockstep/tensor/ops.h>

namespace lockstep::detail {
namespace {

struct Sum {
  LOCKSTEP_FORMULA float operator()(float a, float b) const { return a + b; }
  LOCKSTEP_FORMULA float operator()(float a, float b, float c, float d) const {
    return (a + b) + (c + d);
  }
};

class Planner {
 public:
  explicit Planner(const std::vector<Term>& terms) : terms_(terms) {}

  /// Returns where the value of `node` will be.
  View plan(const Range& node) {
    if (const std::optional<View> known = find(node)) return *known;
    const auto [left, right] = halves(node);
    std::vector<View> values;
    if (find(left) || find(right)) {
      values = {plan(left), plan(right)};
    } else {
      const auto [a, b] = halves(left);
      const auto [c, d] = halves(right);
      values = {plan(a), plan(b), plan(c), plan(d)};
    }
    additions.push_back({values.front(), values});
    return values.front();
  }

  std::vector<Addition> additions;

 private:
  std::optional<View> find(const Range& node) const {
    const auto term = std::ranges::find(terms_, node, &Term::node);
    return term == terms_.end() ? std::nullopt : std::optional(term->value);
  }

  const std::vector<Term>& terms_;
};

}  // namespace

Range micro_batches_of(int micro_batches, int size, int member) {
  const int busy = std::min(size, micro_batches);
  return member < busy ? share_of(micro_batches, busy, member) : Range{};
}

std::vector<Range> whole_nodes(const Range& root, const Range& owned) {
  if (root.end <= owned.begin || owned.end <= root.begin) return {};
  if (owned.begin <= root.begin && root.end <= owned.end) return {root};
  const auto [left, right] = halves(root);
  std::vector<Range> nodes = whole_nodes(left, owned);
  for (const Range& node : whole_nodes(right, owned)) nodes.push_back(node);
  return nodes;
}

void Addition::run(const Range& elements) const {
  const auto part = [&](const View& whole) { return whole.slice(0, elements.begin, elements.end); };
  if (terms.size() == 1) copy(part(terms[0]), part(out));
  if (terms.size() == 2) map(Sum{}, part(out), part(terms[0]), part(terms[1]));
  if (terms.size() == 4)
    map(Sum{}, part(out), part(terms[0]), part(terms[1]), part(terms[2]), part(terms[3]));
}

std::vector<Addition> plan_additions(const Range& root, const std::vector<Term>& terms,
                                     const View& out) {
  Planner planner(terms);
  const View value = planner.plan(root);
  if (planner.additions.empty() && value.data() != out.data()) return {{out, {value}}};
  if (!planner.additions.empty()) planner.additions.back().out = out;
  return planner.additions;
}

}  // namespace lockstep::detail
