// What the kernel is given.
#pragma once

#include <cstdint>

// Huawei's compiler has the built-ins. Any other gets the emulator's.
#ifndef __CCE__
#include "ascend/emulator/cube_builtins.hpp"
#include "ascend/emulator/scalar_builtins.hpp"
#include "ascend/emulator/vector_builtins.hpp"
#endif

namespace halftile::ascend {

/// In global memory. Strides count elements, and may be negative or zero.
struct Matrix {
  __gm__ std::uint8_t* data;
  std::int64_t row_stride;
  std::int64_t col_stride;
  bool is_f32;  ///< If not, it has the type of the factors.

  __aicore__ Matrix transposed() const { return {data, col_stride, row_stride, is_f32}; }

  template <class Element>
  __aicore__ __gm__ Element* at(std::int64_t row, std::int64_t col) const {
    return reinterpret_cast<__gm__ Element*>(data) + (row * row_stride + col * col_stride);
  }
};

struct Arguments {
  Matrix a;       ///< m x k. One of its two strides is 1.
  Matrix b;       ///< k x n, likewise
  Matrix d;       ///< m x n, likewise. If both strides are 1, it counts as row-major.
  Matrix addend;  ///< m x n, in the order of `d`; or null data for none. It may be `d`.
  Matrix bias;    ///< With the strides (0, 1), (1, 0) or (0, 0); or null data for none
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  float alpha;
  float beta;
  bool relu;
  __gm__ float* workspace;     ///< `kWorkspaceBytes` for each cube core, with any content
  std::uint64_t ffts_address;  ///< Of the hardware that carries flags between cores

  /// The vector cores write rows, so a column-major result is computed as Dᵀ = Bᵀ·Aᵀ.
  __aicore__ Arguments with_row_major_result() const {
    if (d.col_stride == 1) return *this;
    return {b.transposed(), a.transposed(), d.transposed(), addend.transposed(), bias.transposed(), n, m, k,
            alpha,          beta,           relu,           workspace,           ffts_address};
  }
};

/// A core's own buffers have no allocator: a pointer into one is an offset in bytes.
template <class Pointee>
__aicore__ inline Pointee* local(std::uint64_t offset) {
  return reinterpret_cast<Pointee*>(offset);  // NOLINT(performance-no-int-to-ptr)
}

/// The length of the next piece of at most `limit`.
__aicore__ inline int piece(std::int64_t remaining, int limit) {
  return remaining < limit ? static_cast<int>(remaining) : limit;
}

}  // namespace halftile::ascend
