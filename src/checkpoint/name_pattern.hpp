// The regular expressions with which a config names layers. They come from strangers, and std::regex may take
// exponential time or overflow the stack, so these are matched within a budget.
#pragma once

#include <cstdint>
#include <string_view>

namespace halftile::checkpoint {

/// For all the names and patterns of one checkpoint.
constexpr std::int64_t kMaxPatternSteps = 100'000'000;

/// As Python's `re.match`: whether the pattern matches the start of the name. It may have `. ^ $ | * + ?`, sets,
/// groups, lookaheads, `\d`, `\w` and escaped punctuation. Throws on other syntax, and once `steps_left` runs out.
bool matches_start(std::string_view pattern, std::string_view name, std::int64_t& steps_left);

}  // namespace halftile::checkpoint
