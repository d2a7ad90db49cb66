#pragma once

#include <sstream>
#include <string>

#include <halftile/error.hpp>

namespace halftile::detail {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Throws an error whose message is the parts, streamed one after another.
template <class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param): literals decay, so all their lengths share one function.
[[noreturn, gnu::cold, gnu::noinline]] void fail(Error::Kind kind, Parts... parts) {
  throw Error(kind, concat(parts...));
}

}  // namespace halftile::detail
