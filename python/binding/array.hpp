#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <nanobind/nanobind.h>

#include <halftile/halftile.hpp>

namespace halftile::python {

namespace nb = nanobind;

/// Reads a type's name as NumPy spells it. The error calls its holder `what`.
DType parse_dtype(std::string_view spelling, const char* what);
std::string_view spelling_of(DType dtype);

/// An array that is borrowed for one call. Strides count elements.
struct Array {
  static constexpr int kMaxRank = 16;

  /// `lent` is a PyTorch tensor, or a `Description` from _frameworks.py. Errors call it `name`.
  Array(nb::handle lent, const char* name);

  /// The last axis gives the columns, and all others the rows. Throws if no one stride steps through those, and
  /// for a type that only reductions take.
  [[nodiscard]] MatrixView matrix() const;

  const char* name;
  void* data = nullptr;
  DType dtype{};
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};
  Device device;
  /// The framework's current stream on that device.
  void* stream = nullptr;

 private:
  void read_description(nb::handle description);
  void read_tensor(nb::handle tensor);
  void set_rank(std::size_t count);
};

}  // namespace halftile::python
