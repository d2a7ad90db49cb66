// How the operand of a product is stored. A format is a value, and also a template argument of the kernels.
#pragma once

#include <cstdint>

#include <halftile/dtype.hpp>
#include <halftile/kernel/packing.hpp>

namespace halftile::detail {

using kernel::Layout;

enum class Sparsity : std::uint8_t { dense, two_of_four };

struct Format {
  DType element;
  Sparsity sparsity = Sparsity::dense;
  Layout layout = Layout::strided;

  /// Whether it lies in a device's own packing, which has no strides and cannot be transposed.
  [[nodiscard]] constexpr bool is_packed() const { return layout == Layout::packed; }

  /// For each element of the matrix, zeros included. 2:4 has two bits of metadata for each kept value.
  [[nodiscard]] constexpr double bytes_per_element() const {
    return sparsity == Sparsity::two_of_four ? (size_of(element) + 2.0 / 8) / 2 : size_of(element);
  }

  friend constexpr bool operator==(Format, Format) = default;
};

constexpr Format dense(DType element, Layout layout = Layout::strided) { return {element, Sparsity::dense, layout}; }
constexpr Format two_of_four(DType element) { return {element, Sparsity::two_of_four, Layout::packed}; }

/// What a kernel multiplies.
struct Formats {
  Format a;
  Format b;

  friend constexpr bool operator==(Formats, Formats) = default;
};

}  // namespace halftile::detail
