#pragma once

#include <string_view>

namespace lockstep::detail {

/// GPT-2 cuts a text into words, and merges bytes only within each. This returns the word that
/// `text` starts with. `text` is UTF-8, and not empty.
std::string_view first_word(std::string_view text);

}  // namespace lockstep::detail
