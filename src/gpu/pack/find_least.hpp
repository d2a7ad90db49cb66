// A search whose items are independent.
#pragma once

#include <cstdint>
#include <optional>

#include "core/backend.hpp"
#include "gpu/pack/for_each.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class Body>
struct KeepLeast {
  Body body;
  std::uint64_t* least;

  HALFTILE_DEVICE void operator()(std::int64_t row, std::int64_t col) const {
    // In an unpruned matrix every group is found; looking first spares nearly all of their atomics.
    const std::int64_t found = body(row, col);
    if (found >= 0 && static_cast<std::uint64_t>(found) < kernel::atomic_load(least)) kernel::atomic_min(least, found);
  }
};

/// The least `body(row, col)` that is not negative. Synchronises.
template <class Body>
std::optional<std::int64_t> find_least(const detail::Runtime& runtime, std::int64_t rows, std::int64_t cols,
                                       const Body& body, void* stream) {
  std::int64_t least = -1;  // The largest value, as the kernel's unsigned word.
  runtime.as_current(stream, [&] {
    const detail::Scratch word(runtime, sizeof(least), {.stream = stream});
    runtime.copy(word.data(), &least, sizeof(least), stream);
    for_each(rows, cols, KeepLeast<Body>{body, reinterpret_cast<std::uint64_t*>(word.data())}, stream);
    runtime.copy(&least, word.data(), sizeof(least), stream);
  });
  return least < 0 ? std::nullopt : std::optional(least);
}

}  // namespace halftile::gpu::inline HALFTILE_TARGET
