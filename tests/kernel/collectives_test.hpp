#pragma once

#include <cstdint>

#include <halftile/kernel/arch/target.hpp>
#include <halftile/kernel/targets.hpp>

namespace halftile::test {

/// x -> factor * x + term, with a count that makes its size no multiple of a word.
struct Affine {
  std::uint16_t factor;
  std::uint16_t term;
  std::uint16_t count;
};

HALFTILE_HOST_DEVICE Affine compose(Affine first, Affine then) {
  return {static_cast<std::uint16_t>(1U * then.factor * first.factor),
          static_cast<std::uint16_t>(1U * then.factor * first.term + then.term),
          static_cast<std::uint16_t>(first.count + then.count)};
}

struct ThreadValues {
  Affine map;
  float real;
};

/// Replaces each thread's values with those of its group. The block has 320 or 1024 threads.
template <kernel::Target>
void reduce_in_block(ThreadValues* values, int threads, int group);

}  // namespace halftile::test
