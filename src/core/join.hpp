#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace halftile::detail {

/// The items as text, with the separator between them.
template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::ostringstream text;
  for (std::string_view before; const auto& item : items) {
    text << before << item;
    before = separator;
  }
  return text.str();
}

}  // namespace halftile::detail
