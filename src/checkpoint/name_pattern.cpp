#include "checkpoint/name_pattern.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>

#include "checkpoint/file.hpp"

namespace halftile::checkpoint {
namespace {

/// Each step takes the set of places in the name where a match may stand, and gives the places after it.
class Matcher {
 public:
  using Places = std::set<std::size_t>;

  Matcher(std::string_view pattern, std::string_view name, std::int64_t& steps_left)
      : pattern_(pattern), rest_(pattern), name_(name), steps_left_(steps_left) {}

  bool matches() {
    const bool found = !alternatives({0}).empty();
    if (!rest_.empty()) unsupported();
    return found;
  }

 private:
  static constexpr int kMaxDepth = 32;

  [[noreturn]] void unsupported() const {
    fail(Error::Kind::value, "the config's pattern ", quote(pattern_), " cannot be read; list the layers by name");
  }

  void spend(std::size_t steps) {
    steps_left_ -= static_cast<std::int64_t>(steps);
    if (steps_left_ >= 0) return;
    fail(Error::Kind::value, "the config's patterns take more than the limit of ", kMaxPatternSteps,
         " steps to match; list the layers by name");
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  unsigned char next() {
    if (rest_.empty()) unsupported();
    spend(1);
    const unsigned char character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  // NOLINTBEGIN(misc-no-recursion): kMaxDepth bounds it.
  Places alternatives(const Places& from) {
    Places all;
    do {
      spend(1 + from.size());
      Places places = from;
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') places = repetition(places);
      all.merge(places);
    } while (take("|"));
    return all;
  }

  Places repetition(const Places& from) {
    const std::string_view start = rest_;
    Places reached = atom(from);
    if (rest_.empty() || std::string_view("*+?").find(rest_.front()) == std::string_view::npos) return reached;
    const unsigned char mark = next();
    take("?");  // A lazy repetition matches the same names.
    const std::string_view end = rest_;
    for (Places fresh = mark == '?' ? Places{} : reached; !fresh.empty();) {
      rest_ = start;
      fresh = atom(fresh);
      std::erase_if(fresh, [&](std::size_t place) { return !reached.insert(place).second; });
    }
    rest_ = end;
    if (mark != '+') reached.insert(from.begin(), from.end());
    return reached;
  }

  Places group(const Places& from) {
    if (++depth_ > kMaxDepth) unsupported();
    Places places = alternatives(from);
    if (next() != ')') unsupported();
    --depth_;
    return places;
  }

  Places lookahead(const Places& from, bool wanted) {
    const std::string_view start = rest_;
    group({});  // Finds its end, even if there is no place to try.
    return those(from, [&](std::size_t place) {
      rest_ = start;
      return group({place}).empty() != wanted;
    });
  }

  Places atom(const Places& from) {
    spend(1 + 4 * from.size());
    if (take("(?=")) return lookahead(from, true);
    if (take("(?!")) return lookahead(from, false);
    if (take("(?:") || take("(")) return group(from);
    if (take("^")) return those(from, [](std::size_t place) { return place == 0; });
    if (take("$")) return those(from, [&](std::size_t place) { return place == name_.size(); });
    const std::string_view start = rest_;
    accepts(0);  // Finds its end, as above.
    Places after;
    for (const std::size_t place : from) {
      rest_ = start;
      if (accepts(place < name_.size() ? name_[place] : 0) && place < name_.size()) after.insert(place + 1);
    }
    return after;
  }

  template <class Test>
  static Places those(const Places& from, const Test& test) {
    Places kept;
    std::copy_if(from.begin(), from.end(), std::inserter(kept, kept.end()), test);
    return kept;
  }
  // NOLINTEND(misc-no-recursion)

  /// Reads a part of the pattern that stands for one character.
  bool accepts(unsigned char character) {
    const unsigned char first = next();
    if (first == '\\') return escape_accepts(character);
    if (first == '[') return set_accepts(character);
    if (std::string_view("*+?{").find(static_cast<char>(first)) != std::string_view::npos) unsupported();
    return first == '.' || first == character;
  }

  bool escape_accepts(unsigned char character) {
    const unsigned char escaped = next();
    if (escaped == 'd') return std::isdigit(character) != 0;
    if (escaped == 'w') return std::isalnum(character) != 0 || character == '_';
    if (std::isalnum(escaped) != 0) unsupported();
    return escaped == character;
  }

  bool set_accepts(unsigned char character) {
    const bool negated = take("^");
    bool found = false;
    do {
      const unsigned char low = next();
      const bool is_range = !rest_.starts_with("-]") && take("-");
      if (is_range && (low == '\\' || rest_.starts_with('\\'))) unsupported();
      const unsigned char high = is_range ? next() : low;
      found |= low == '\\' ? escape_accepts(character) : low <= character && character <= high;
    } while (!take("]"));
    return found != negated;
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string_view name_;
  std::int64_t& steps_left_;
  int depth_ = 0;
};

}  // namespace

bool matches_start(std::string_view pattern, std::string_view name, std::int64_t& steps_left) {
  return Matcher(pattern, name, steps_left).matches();
}

}  // namespace halftile::checkpoint
