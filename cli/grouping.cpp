#include "grouping.hpp"

#include <charconv>

namespace halftile::cli {
namespace {

std::string ranges_text(const std::set<std::uint32_t>& numbers) {
  std::string text;
  for (const std::uint32_t number : numbers) {
    const bool follows = number != 0 && numbers.contains(number - 1);
    const bool is_followed = number != *numbers.rbegin() && numbers.contains(number + 1);
    if (follows && is_followed) continue;
    text.append(follows ? "-" : text.empty() ? "" : ",").append(std::to_string(number));
  }
  return numbers.size() == 1 ? text : '{' + text + '}';
}

}  // namespace

NumberedName::NumberedName(std::string_view name) {
  while (true) {
    const std::string_view part = name.substr(0, name.find('.'));
    std::uint32_t number = 0;
    std::from_chars(part.data(), part.data() + part.size(), number);
    if (std::to_string(number) == part) {
      numbers.push_back(number);
      texts.emplace_back();
    } else {
      texts.back() += part;
    }
    if (part.size() == name.size()) return;
    texts.back() += '.';
    name.remove_prefix(part.size() + 1);
  }
}

void NameGroup::add(const NumberedName& name) {
  texts_ = name.texts;
  numbers_.resize(name.numbers.size());
  for (std::size_t i = 0; i < numbers_.size(); ++i) numbers_[i].insert(name.numbers[i]);
}

std::string NameGroup::text() const {
  std::string text = texts_.front();
  for (std::size_t i = 0; i < numbers_.size(); ++i) text += ranges_text(numbers_[i]) + texts_[i + 1];
  return text;
}

}  // namespace halftile::cli
