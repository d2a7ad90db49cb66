// How the operand of a product is stored. A format is a value, and also a template argument of the kernels.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <halftile/dtype.hpp>
#include <halftile/kernel/packing.hpp>

namespace halftile::detail {

using kernel::Layout;

enum class Sparsity : std::uint8_t { dense, two_of_four };

/// How codes become values. A kernel for one of these also takes those before it.
enum class Scaling : std::uint8_t {
  none,
  /// The same all along K, so that it can follow the sum: by row or by tensor. A weight has no zero points.
  rows,
  /// In groups or blocks along K, or with a weight's zero points.
  groups,
};

struct Format {
  DType element;
  Sparsity sparsity = Sparsity::dense;
  Layout layout = Layout::strided;
  Scaling scaling = Scaling::none;

  [[nodiscard]] constexpr bool is_quantized() const { return scaling != Scaling::none; }

  /// Whether it lies in a device's own packing, which has no strides and cannot be transposed.
  [[nodiscard]] constexpr bool is_packed() const { return layout == Layout::packed; }

  /// For each element of the matrix, zeros included. 2:4 has two bits of metadata for each kept value. Scales are left
  /// out.
  [[nodiscard]] constexpr double bytes_per_element() const {
    return sparsity == Sparsity::two_of_four ? (packed_bits(element) + 2) / 16.0 : packed_bits(element) / 8.0;
  }

  /// Whether a kernel for this format takes the other, given a copy in the right layout.
  [[nodiscard]] constexpr bool covers(Format other) const {
    return element == other.element && sparsity == other.sparsity && scaling >= other.scaling;
  }

  friend constexpr bool operator==(Format, Format) = default;
};

constexpr Format dense(DType element, Layout layout = Layout::strided) { return {element, Sparsity::dense, layout}; }
constexpr Format two_of_four(DType element) { return {element, Sparsity::two_of_four, Layout::packed}; }

/// What a kernel multiplies.
struct Formats {
  Format a;
  Format b;

  [[nodiscard]] constexpr bool covers(Formats other) const { return a.covers(other.a) && b.covers(other.b); }

  friend constexpr bool operator==(Formats, Formats) = default;
};

/// The quantised products that a device with these float activations has. They are all K-major on a GPU.
template <std::size_t kFloats>
constexpr auto quantized_formats(const DType (&floats)[kFloats], Layout layout) {
  std::array<Formats, 2 * (3 * kFloats + 2)> rows{};
  std::size_t count = 0;
  for (const Sparsity sparsity : {Sparsity::dense, Sparsity::two_of_four}) {
    const auto weight = [&](DType code, Scaling scaling) { return Format{code, sparsity, Layout::packed, scaling}; };
    for (const DType code : {DType::int4, DType::int8, DType::fp8}) {
      for (const DType b : floats) rows.at(count++) = {weight(code, Scaling::groups), dense(b, layout)};
    }
    rows.at(count++) = {weight(DType::int8, Scaling::rows), {DType::int8, Sparsity::dense, layout, Scaling::rows}};
    rows.at(count++) = {weight(DType::fp8, Scaling::groups), {DType::fp8, Sparsity::dense, layout, Scaling::groups}};
  }
  return rows;
}

}  // namespace halftile::detail
