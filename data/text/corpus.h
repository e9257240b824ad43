// From a request to its tokens.
#pragma once

#include <lockstep/data/text.h>

#include "base/text.h"
#include "data/text/tokens.h"

namespace lockstep::detail {

enum class Purpose : std::uint8_t { training, scoring };

struct Corpus {
  /// What to learn from or to score, and then perhaps what to test on.
  std::vector<std::shared_ptr<const Tokens>> parts;
  std::optional<Tokenizer> tokenizer;
  Warnings warnings;
};

Corpus read_corpus(const TextRequest& request, Purpose purpose);

/// A collective, which keeps the tokens of a text once on each host.
Corpus read_corpus(const Group& group, const TextRequest& request, Purpose purpose,
                   std::source_location where);

}  // namespace lockstep::detail
