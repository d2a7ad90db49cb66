// Arrays of any rank on a device, with poison around and between their elements. An element is given as its bits.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <halftile/array.hpp>
#include <halftile/buffer.hpp>

#include "support/matrix.hpp"

namespace halftile::test {

using Sizes = std::vector<std::int64_t>;
/// In row-major order.
using Elements = std::vector<std::uint64_t>;

enum class Arrangement : std::uint8_t {
  contiguous,  ///< With nothing around it, so that a sanitizer sees a read past either end.
  shifted,     ///< One element past an aligned address.
  padded,      ///< Every row starts on a multiple of 16 elements, after a gap.
  transposed,  ///< The first axis is the fastest.
  spread,      ///< Every third element of a row.
  reversed,    ///< All strides are negative.
};

inline constexpr std::array kArrangements{Arrangement::contiguous, Arrangement::shifted, Arrangement::padded,
                                          Arrangement::transposed, Arrangement::spread,  Arrangement::reversed};

std::int64_t count_of(const Sizes& shape);

Elements generate(std::int64_t count, const std::function<std::uint64_t(std::int64_t)>& element);

std::string text_of(const ConstArrayView& view);

class InputArray {
 public:
  InputArray(Device device, DType dtype, const Sizes& shape, const Elements& elements,
             Arrangement arrangement = Arrangement::contiguous);

  [[nodiscard]] const ConstArrayView& view() const { return view_; }
  [[nodiscard]] ConstMatrixView matrix() const;
  [[nodiscard]] std::string describe() const { return text_of(view_); }

 private:
  ConstArrayView view_;
  Buffer memory_;
};

class OutputArray {
 public:
  /// It starts `shift` elements past an aligned address.
  OutputArray(Device device, DType dtype, const Sizes& shape, int shift = 0);

  [[nodiscard]] const ArrayView& view() const { return view_; }
  [[nodiscard]] bool untouched() const { return memory_.untouched(); }
  [[nodiscard]] Elements download(const Context& context = {}) const;
  /// The first wrong element, or a write outside the array; empty if there is none.
  [[nodiscard]] std::string faults(const Elements& want, const Context& context = {}) const;

 private:
  RawMemory memory_;
  ArrayView view_;
};

}  // namespace halftile::test
