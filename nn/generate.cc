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

/// The scores for the token that follows. With a cache, the model gets only the tokens it lacks.
Tensor scores_after(std::span<const std::int64_t> tokens, const Model& model, Context& context,
                    AttentionCache* cache, std::source_location where) {
  constexpr std::size_t most_at_once = 64;  // Each gets scores, which may be many.
  while (true) {
    std::span unseen = tokens.subspan(cache != nullptr ? cache->length() : 0);
    const bool is_last = cache == nullptr || unseen.size() <= most_at_once;
    if (!is_last) unseen = unseen.first(most_at_once);
    const Tensor input = Tensor::of({1, std::ssize(unseen)}, unseen).to(model.device());
    const ConstView scores =
        model.forward(input, context, {.forward_only = true, .cache = cache}, where);
    if (is_last) return to(scores.select(1, scores.shape()[1] - 1), Device::cpu);
  }
}

/// A Module that a cache would mislead throws. A hand-written layer that knows nothing of the cache
/// shows it only in its results.
bool works_with_cache(const Model& model, std::int64_t token, std::int64_t length,
                      std::source_location where) {
  Context context;
  std::vector<std::int64_t> tokens(length);
  RandomStream{0, RandomUse::sampling, 1}.choose(
      tokens, scores_after(std::span(&token, 1), model, context, nullptr, where).elements());
  try {
    const Tensor whole = scores_after(tokens, model, context, nullptr, where);
    AttentionCache cache(length);
    scores_after(std::span(tokens).first(length - 1), model, context, &cache, where);
    return equal(scores_after(tokens, model, context, &cache, where), whole);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void generate(const Model& model, std::vector<std::int64_t> prompt, const GenerateOptions& options,
              const std::function<void(std::int64_t token)>& use, std::source_location where) {
  if (prompt.empty() || options.context < 1 || !(options.temperature >= 0)) {
    detail::bad_argument(
        "generate needs a prompt, a context and a temperature of at least 0, but has {} tokens, {} "
        "and {}",
        prompt.size(), options.context, options.temperature);
  }
  std::vector<std::int64_t> window = std::move(prompt);
  const auto keep_last = [&](std::int64_t count) {
    window.erase(window.begin(), window.end() - std::min(count, std::ssize(window)));
  };
  keep_last(options.context);
  const std::int64_t longest =
      std::min(options.context, std::ssize(window) + std::min(options.count, options.context));
  const bool uses_cache =
      options.count > 0 && longest > 1 &&
      works_with_cache(model, window.back(), std::min<std::int64_t>(longest, 16), where);
  AttentionCache cache(longest);
  Context context;
  for (std::int64_t i = 0; i < options.count; ++i) {
    if (std::ssize(window) > options.context) {
      keep_last((options.context + 1) / 2);
      cache.clear();
    }
    const Tensor scores =
        scores_after(window, model, context, uses_cache ? &cache : nullptr, where);
    float draw = 0;
    RandomStream{options.seed, RandomUse::sampling}.uniform(View::of(draw), i);
    const std::int64_t token =
        choose_token(std::span(scores.data(), scores.elements()), options.temperature, draw);
    if (std::ranges::count(options.end_tokens, token) > 0) return;
    use(window.emplace_back(token));
  }
}

}  // namespace lockstep::nn
