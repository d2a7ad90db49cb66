#pragma once

#include "call.hpp"

namespace halftile::python {

/// A packed quantised weight in the bytes of a Python array.
struct Prepacked {
  nb::object owner;
  QuantizedMatrixView view;
};

/// `scaling` is the tuple that `Quantized._lend` in _quantized.py gives beside the codes.
MutableQuantizedView quantized_view(const Call& call, const Array& codes, nb::handle scaling);

}  // namespace halftile::python
