#include <algorithm>
#include <cmath>

#include <lockstep/nn/generate.h>

#include "base/errors.h"

namespace lockstep::nn {
namespace {

/// `draw` is uniform in [0, 1).
std::int64_t choose_token(std::span<const float> scores, float temperature, float draw) {
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); }))
    detail::throw_error(ErrorKind::diverged,
                        "the model's scores for the next token are not finite");
  const auto best = std::ranges::max_element(scores);
  if (temperature == 0) return best - scores.begin();
  std::vector<double> running_sums;
  double total = 0;
  for (const float score : scores)
    running_sums.push_back(total += math::exp((score - *best) / temperature));
  return std::ranges::upper_bound(running_sums, draw * total) - running_sums.begin();
}

}  // namespace

void generate(const Model& model, std::vector<std::int64_t> prompt, const GenerateOptions& options,
              const std::function<void(std::int64_t token)>& use) {
  if (prompt.empty() || options.context < 1 || !(options.temperature >= 0)) {
    detail::bad_argument(
        "generate needs a prompt, a context and a temperature of at least 0, but has {} tokens, {} "
        "and {}",
        prompt.size(), options.context, options.temperature);
  }
  constexpr std::int64_t most_at_once = 64;  // Each gets scores, which may be many.
  std::vector<std::int64_t> window = std::move(prompt);
  const auto keep_last = [&](std::int64_t count) {
    window.erase(window.begin(), window.end() - std::min(count, std::ssize(window)));
  };
  keep_last(options.context);
  AttentionCache cache(options.context);
  Context context;
  for (std::int64_t i = 0; i < options.count; ++i) {
    if (std::ssize(window) > options.context) {
      keep_last((options.context + 1) / 2);
      cache.clear();
    }
    Tensor scores;
    while (cache.length() < std::ssize(window)) {
      const std::int64_t count = std::min(most_at_once, std::ssize(window) - cache.length());
      const Tensor unseen = Tensor::of({1, count}, std::span(window).subspan(cache.length(), count))
                                .to(model.device());
      scores =
          to(model.forward(unseen, context, {.cache = &cache}).select(1, count - 1), Device::cpu);
    }
    float draw = 0;
    RandomStream{options.seed, RandomUse::sampling}.uniform(View::of(draw), i);
    use(window.emplace_back(
        choose_token(std::span(scores.data(), scores.elements()), options.temperature, draw)));
  }
}

}  // namespace lockstep::nn
