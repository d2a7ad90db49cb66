#pragma once

#include <ostream>
#include <string_view>

#include <halftile/kernel/arch/emulated/machine.hpp>

#include "core/fail.hpp"

namespace halftile::emulator::detail {

inline std::ostream& operator<<(std::ostream& stream, Site site) {
  const std::string_view path = site.file;
  return stream << path.substr(path.rfind('/') + 1) << ':' << site.line;
}

/// Ends the launch.
template <class... Parts>
[[noreturn]] void report_bug(const Parts&... parts) {
  halftile::detail::fail(Error::Kind::device, "the emulator found a bug in a kernel: ", parts...);
}

}  // namespace halftile::emulator::detail
