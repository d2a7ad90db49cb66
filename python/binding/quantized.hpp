#pragma once

#include <tuple>

#include "call.hpp"

namespace halftile::python {

/// A packed quantised weight in the bytes of a Python array.
struct Prepacked {
  nb::object owner;
  QuantizedMatrixView view;
};

/// A `Scheme` of _prepacked.py.
using Scheme = std::tuple<std::string_view, std::int64_t, std::int64_t, std::string_view, bool, bool>;

DType parse_code(std::string_view spelling);
QuantizedFormat parse_scheme(const Scheme& scheme);

/// `scaling` is the tuple that `Quantized._lend` in _quantized.py gives beside the codes.
MutableQuantizedView quantized_view(const Call& call, const Array& codes, nb::handle scaling);

/// Floats, or with a `scaling` codes.
inline Activations activations_of(const Call& call, const Array& array, nb::handle scaling) {
  if (scaling.is_none()) return ConstMatrixView(call.matrix(array));
  return QuantizedView(quantized_view(call, array, scaling));
}

}  // namespace halftile::python
