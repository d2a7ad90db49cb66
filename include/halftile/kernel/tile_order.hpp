// A tile order maps 0 .. size() - 1 to the tiles of the result. Worker w of W takes tiles w, w + W, ...
#pragma once

#include <cstdint>

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

struct Position {
  int row;
  int col;
};

namespace detail {

/// Divides numbers below 2^31 with one multiplication. A GPU takes some forty instructions for a division, and a block
/// can load nothing until it has found its tile.
class Divisor {
 public:
  HALFTILE_HOST_DEVICE explicit Divisor(unsigned value) : value_(value > 0 ? value : 1) {
    while (std::uint64_t{1} << (shift_ - 31) < value_) ++shift_;
    factor_ = static_cast<unsigned>(((std::uint64_t{1} << shift_) + value_ - 1) / value_);
  }

  [[nodiscard]] HALFTILE_HOST_DEVICE unsigned value() const { return value_; }
  [[nodiscard]] HALFTILE_HOST_DEVICE unsigned quotient(unsigned n) const {
    return static_cast<unsigned>(std::uint64_t{n} * factor_ >> shift_);
  }
  [[nodiscard]] HALFTILE_HOST_DEVICE unsigned remainder(unsigned n) const { return n - quotient(n) * value_; }

 private:
  unsigned value_;
  unsigned factor_;
  unsigned shift_ = 31;
};

}  // namespace detail

/// Keeps the tiles that run at the same time close together, so that they share their operands in L2.
///
/// Along rows, the tile rows are cut into bands. A band is walked down one column after another, and odd bands take the
/// columns from right to left. Along columns is the transpose. With a band of 3, along rows:
///
///      0  3  6  9 12
///      1  4  7 10 13
///      2  5  8 11 14
///     19 18 17 16 15
class SnakeOrder {
 public:
  HALFTILE_HOST_DEVICE SnakeOrder(int rows, int cols) : SnakeOrder(rows, cols, rows > cols) {}
  HALFTILE_HOST_DEVICE SnakeOrder(int rows, int cols, bool along_rows, int band = 3)
      : size_(rows * cols),
        along_rows_(along_rows),
        length_(along_rows ? cols : rows),
        band_(band),
        whole_bands_((along_rows ? rows : cols) / band),
        band_tiles_(whole_bands_ > 0 ? band_ * length_ : size_),
        width_(band_),
        last_width_((along_rows ? rows : cols) % band) {}

  [[nodiscard]] HALFTILE_HOST_DEVICE int size() const { return size_; }

  [[nodiscard]] HALFTILE_HOST_DEVICE Position at(int index) const {
    const unsigned number = band_tiles_.quotient(index);
    const unsigned within = band_tiles_.remainder(index);
    const detail::Divisor width = number < whole_bands_ ? width_ : last_width_;
    const auto across = static_cast<int>(number * band_ + width.remainder(within));
    const auto step = static_cast<int>(number % 2 == 0 ? width.quotient(within) : length_ - 1 - width.quotient(within));
    return along_rows_ ? Position{across, step} : Position{step, across};
  }

 private:
  int size_;
  bool along_rows_;
  unsigned length_;
  unsigned band_;
  unsigned whole_bands_;
  detail::Divisor band_tiles_;
  detail::Divisor width_;
  detail::Divisor last_width_;
};

}  // namespace halftile::kernel
