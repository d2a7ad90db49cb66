#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "call.hpp"

namespace halftile::python {
namespace {

void make_sparse(Sparse* self, nb::handle lent, std::string_view dtype, std::int64_t rows, std::int64_t cols,
                 DeviceName device) {
  const Array packed(lent, "the sparse matrix");
  const MatrixView bytes = Call(packed, device).matrix(packed);
  const SparseView view{bytes.data, parse_dtype(dtype, packed.name), rows, cols, bytes.device};
  check_packed_bytes(bytes, packed_bytes(rows, cols, view.dtype, view.device), rows, cols);
  new (self) Sparse{nb::borrow(lent), view};
}

void prune_array(nb::handle weight, nb::handle out, nb::handle importance, DeviceName device) {
  const Array input(weight, "weight");
  const Call call(input, device);
  const MatrixView source = call.matrix(input);
  const MatrixView result = call.matrix(out, "out");
  const auto scores = call.optional_matrix(importance, "importance");
  call.run([&](const Context& context) { prune(source, result, scores, context); });
}

std::size_t packed_size(std::int64_t rows, std::int64_t cols, std::string_view dtype, std::string_view device) {
  return packed_bytes(rows, cols, parse_dtype(dtype, "weight"), find_device(device));
}

/// Without a bitmask, `values` is the dense matrix.
void compress_array(nb::handle values, nb::handle bitmask, std::int64_t cols, nb::handle packed, DeviceName device) {
  const Array input(values, "weight");
  const Call call(input, device);
  const MatrixView source = call.matrix(input);
  const auto mask = call.optional_matrix(bitmask, "bitmask");
  const MatrixView output = call.matrix(packed, "the packed matrix");
  const std::span bytes(static_cast<std::byte*>(output.data), output.cols);
  call.run([&](const Context& context) {
    if (mask) {
      compress_into(BitmaskView{source, *mask, cols}, bytes, context);
    } else {
      compress_into(source, bytes, context);
    }
  });
}

void decompress_array(const Sparse& sparse, nb::handle values, nb::handle bitmask) {
  const Array output(values, "values");
  const Call call(output, name(sparse.view.device));
  const MatrixView result = call.matrix(output);
  if (bitmask.is_none()) return call.run([&](const Context& context) { decompress(sparse.view, result, context); });
  const MatrixView mask = call.matrix(bitmask, "bitmask");
  call.run([&](const Context& context) { decompress(sparse.view, result, mask, context); });
}

}  // namespace

void bind_sparsity(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Sparse>(module, "Sparse")
      .def("__init__", make_sparse, "packed"_a, "dtype"_a, "rows"_a, "cols"_a, "device"_a.none());
  module.def("packed_bytes", packed_size);
  module.def("prune", prune_array, "weight"_a, "out"_a, "importance"_a.none(), "device"_a.none());
  module.def("compress", compress_array, "values"_a, "bitmask"_a.none(), "cols"_a, "packed"_a, "device"_a.none());
  module.def("decompress", decompress_array, "sparse"_a, "values"_a, "bitmask"_a.none());
}

}  // namespace halftile::python
