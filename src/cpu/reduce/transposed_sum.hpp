// The float sum or mean of a whole array whose neighbours in memory are far apart in row-major order.
//
// The axis with the closest elements gives the rows of a matrix, the axes after it the columns, and those before it a
// stack of such matrices. Threads take bands of rows, and write the sums of their leaves to scratch memory. Those are
// then added as a contiguous array, which gives the bits of the whole tree.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/isa/array_kernels.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {

class TransposedSum {
 public:
  static bool takes(const ReduceProblem& problem);

  TransposedSum(const ReduceProblem& problem, const Context& context);

  [[nodiscard]] std::size_t scratch_bytes() const;
  void run(std::byte* scratch) const;

 private:
  template <class Op>
  void run(typename Op::Value* sums) const;
  /// Writes the sums of the leaves from `first` to `end`.
  void sum_leaves(std::int64_t first, std::int64_t end, std::byte* sums) const;
  /// For the leaves at the end of a matrix, which no band takes.
  void sum_gathered_leaf(std::int64_t leaf, std::byte* sum) const;

  const ReduceProblem& problem_;
  Team team_;
  ArrayKernels kernels_;
  int sum_bytes_;
  /// What all bands have in common.
  Band band_{};
  std::int64_t matrix_rows_;
  std::int64_t leaves_;
  /// As many as scratch memory holds.
  std::int64_t round_leaves_;
};

}  // namespace halftile::detail::cpu
