// The emulator runs GPU kernels on the host, as the devices "emulator:cdna3" and "emulator:sm80". A launch returns when
// its kernel is done, and throws an `Error` of kind `device` at the first bug that it finds in it.
#pragma once

#include <cstdint>
#include <functional>

#include <halftile/export.hpp>

namespace halftile::emulator {

struct Counts {
  std::int64_t matrix_instructions = 0;
  /// The cycles in which shared memory serves loads and stores, and how many of those are owed to bank conflicts.
  std::int64_t shared_cycles = 0;
  std::int64_t bank_conflicts = 0;
};

/// Counts what the emulated kernels do that `calls` launches on this thread. `seed` orders their blocks and waves.
HALFTILE_API Counts observe(const std::function<void()>& calls, std::uint64_t seed = 0);

}  // namespace halftile::emulator
