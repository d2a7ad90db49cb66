// wave_reduce and block_reduce, on each target, with an operator that is not commutative.
#include "kernel/collectives_test.hpp"

#include <halftile/kernel/reduce.hpp>

namespace halftile::test {
namespace {

struct Compose {
  HALFTILE_DEVICE Affine operator()(Affine first, Affine then) const { return compose(first, then); }
};

struct Add {
  HALFTILE_DEVICE float operator()(float a, float b) const { return a + b; }
};

/// Twice in the same shared memory, which also tests that a reduction leaves it free.
template <int kBlockThreads>
struct Reduce {
  static constexpr int kThreads = kBlockThreads;

  ThreadValues* values;
  int group;

  HALFTILE_DEVICE void operator()() const {
    ThreadValues& own = values[kernel::thread_index()];
    own.map =
        group <= 32 ? kernel::wave_reduce(own.map, Compose{}, group) : kernel::block_reduce(own.map, Compose{}, group);
    own.real = kernel::block_reduce(own.real, Add{}, group);
  }
};

}  // namespace

template <>
void reduce_in_block<kernel::kTarget>(ThreadValues* values, int threads, int group) {
  const kernel::Grid grid{1, kernel::block_reduce_bytes<Affine>(threads)};
  if (threads == 320) return kernel::launch(Reduce<320>{values, group}, grid);
  kernel::launch(Reduce<1024>{values, group}, grid);
}

}  // namespace halftile::test
