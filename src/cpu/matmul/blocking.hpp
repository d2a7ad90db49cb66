// Chooses a method for a product, and cuts the result into tiles that threads compute independently.
#pragma once

#include <cstdint>

#include "cpu/matmul/method.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {

/// No blocking takes more scratch memory for each worker.
inline constexpr std::size_t kMostWorkerBytes = 3 << 20;

/// About how long a product takes on one thread.
double nanoseconds(const Problem& problem, const Methods& methods);

struct Blocking {
  Blocking(const Problem& given, const Methods& methods, const Context& context);

  [[nodiscard]] std::int64_t row_tiles() const { return kernel::ceil_div(problem.m(), tile_rows); }
  [[nodiscard]] std::int64_t tiles() const { return row_tiles() * kernel::ceil_div(problem.n(), tile_cols); }

  [[nodiscard]] std::int64_t most_rows() const;  ///< Of a tile

  // A worker's scratch memory holds a block of B, the method's own scratch and the accumulators, in that order.
  [[nodiscard]] std::int64_t b_words() const;
  [[nodiscard]] int acc_stride() const;
  [[nodiscard]] std::int64_t block_acc_words() const;
  [[nodiscard]] std::int64_t worker_words() const;
  /// Whether the accumulators are f64, as sums of int8 codes need if they are multiplied as floats.
  [[nodiscard]] bool is_exact() const { return problem.b.dtype == DType::int8 && !method.sums_integers; }
  /// Whether K takes several steps. If not, the blocks of A take turns with one set of accumulators.
  [[nodiscard]] bool keeps_accumulators() const { return problem.k() > depth; }

  Problem problem;  ///< Perhaps transposed. A stride that means nothing is 0.
  Method method;
  Team team;
  int depth;  ///< Of a block of B
  int tile_rows = 0;
  int tile_cols = 0;
};

}  // namespace halftile::detail::cpu
