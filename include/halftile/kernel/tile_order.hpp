// A tile order maps 0 .. size() - 1 to the tiles of the result. Worker w of W takes tiles w, w + W, ...
#pragma once

#include <halftile/kernel/arch/target.hpp>

namespace halftile::kernel {

struct Position {
  int row;
  int col;
};

/// Keeps the tiles that run at the same time close together, so that they share their operands in L2.
///
/// Along rows, the tile rows are cut into bands. A band is walked down one column after another, and odd bands take the
/// columns from right to left. Along columns is the transpose. With a band of 3, along rows:
///
///      0  3  6  9 12
///      1  4  7 10 13
///      2  5  8 11 14
///     19 18 17 16 15
struct SnakeOrder {
  int rows;
  int cols;
  bool along_rows = rows > cols;
  int band = 3;

  [[nodiscard]] HALFTILE_HOST_DEVICE int size() const { return rows * cols; }

  [[nodiscard]] HALFTILE_HOST_DEVICE Position at(int index) const {
    const unsigned across = along_rows ? rows : cols;
    const unsigned length = along_rows ? cols : rows;
    const unsigned number = index / length / band;
    const unsigned first = number * band;
    const unsigned width = across - first < static_cast<unsigned>(band) ? across - first : band;
    const unsigned within = index - first * length;
    const auto lane = static_cast<int>(first + within % width);
    const auto step = static_cast<int>(number % 2 == 0 ? within / width : length - 1 - within / width);
    return along_rows ? Position{lane, step} : Position{step, lane};
  }
};

}  // namespace halftile::kernel
