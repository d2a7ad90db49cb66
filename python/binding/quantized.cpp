#include "quantized.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

namespace halftile::python {
namespace {

std::size_t prepacked_size(std::int64_t rows, std::int64_t cols, const Scheme& scheme, std::string_view device) {
  return packed_bytes(rows, cols, parse_scheme(scheme), find_device(device));
}

void make_prepacked(Prepacked* self, nb::handle lent, const Scheme& scheme, std::int64_t rows, std::int64_t cols,
                    DeviceName device) {
  const Array packed(lent, "the quantised matrix");
  const MatrixView bytes = Call(packed, device).matrix(packed);
  const QuantizedMatrixView view{bytes.data, parse_scheme(scheme), rows, cols, bytes.device};
  check_packed_bytes(bytes, packed_bytes(rows, cols, view.format, view.device), rows, cols);
  new (self) Prepacked{nb::borrow(lent), view};
}

void quantize_floats(nb::handle x, nb::handle codes, nb::handle scaling, nb::handle row_scales, bool given_scales,
                     bool check_finite, DeviceName device, nb::handle allocate) {
  const Array input(x, "x");
  Call call(input, device);
  const ConstMatrixView values = call.matrix(input);
  const MutableQuantizedView out = quantized_view(call, Array(codes, "codes"), scaling);
  QuantizeOptions options{.given_scales = given_scales, .check_finite = check_finite};
  if (!row_scales.is_none()) options.row_scales = call.matrix(row_scales, "row_scales");
  call.run(
      allocate, [&](const Context& /*context*/) { return quantize_workspace_bytes(values, out, options); },
      [&](const Context& context) { quantize_into(values, out, options, context); });
}

void expand_codes(nb::handle codes, nb::handle scaling, nb::handle out, DeviceName device) {
  const Array input(codes, "codes");
  const Call call(input, device);
  const QuantizedView source = quantized_view(call, input, scaling);
  const MatrixView result = call.matrix(out, "out");
  call.run([&](const Context& context) { dequantize(source, result, context); });
}

bool packs_sparse(nb::handle codes, nb::handle scaling, std::optional<bool> sparse, DeviceName device) {
  const Array input(codes, "codes");
  const Call call(input, device);
  const QuantizedView source = quantized_view(call, input, scaling);
  QuantizedFormat format;
  call.run([&](const Context& context) { format = packed_format(source, sparse, context); });
  return format.sparse;
}

void prepack_array(nb::handle codes, nb::handle scaling, bool sparse, nb::handle packed, DeviceName device) {
  const Array input(codes, "codes");
  const Call call(input, device);
  const QuantizedView source = quantized_view(call, input, scaling);
  const MatrixView output = call.matrix(packed, "the packed matrix");
  const std::span bytes(static_cast<std::byte*>(output.data), output.cols);
  call.run([&](const Context& context) { prepack_into(source, sparse, bytes, context); });
}

void unpack_array(const Prepacked& weight, nb::handle codes, nb::handle scaling) {
  const Array output(codes, "codes");
  const Call call(output, name(weight.view.device));
  const MutableQuantizedView out = quantized_view(call, output, scaling);
  call.run([&](const Context& context) { unpack_into(weight.view, out, context); });
}

void expand_weight(const Prepacked& weight, nb::handle out) {
  const Array output(out, "out");
  const Call call(output, name(weight.view.device));
  const MatrixView result = call.matrix(output);
  call.run([&](const Context& context) { dequantize(weight.view, result, context); });
}

}  // namespace

DType parse_code(std::string_view spelling) {
  for (const DType dtype : {DType::int4, DType::int8, DType::fp8}) {
    if (name(dtype) == spelling) return dtype;
  }
  throw Error(Error::Kind::value, "codes must be int4, int8 or fp8, but are " + std::string(spelling));
}

QuantizedFormat parse_scheme(const Scheme& scheme) {
  const auto& [dtype, block_rows, block_cols, scale_dtype, zero_points, sparse] = scheme;
  return {parse_code(dtype), {block_rows, block_cols}, parse_dtype(scale_dtype, "scales"), zero_points, sparse};
}

MutableQuantizedView quantized_view(const Call& call, const Array& codes, nb::handle scaling) {
  const auto fields = nb::cast<nb::tuple>(scaling);
  MutableQuantizedView view{.codes = call.matrix(codes),
                            .scales = call.matrix(nb::object(fields[1]), "scales"),
                            .granularity = {nb::cast<std::int64_t>(fields[3]), nb::cast<std::int64_t>(fields[4])}};
  if (size_of(codes.dtype) != 1) throw Error(Error::Kind::type, "codes must take one byte each");
  view.codes.dtype = parse_code(nb::cast<std::string_view>(fields[0]));  // No framework has arrays of all three.
  if (const nb::object lent = fields[2]; !lent.is_none()) view.zero_points = call.matrix(lent, "zero_points");
  return view;
}

void bind_quantization(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Prepacked>(module, "Prepacked")
      .def("__init__", make_prepacked, "packed"_a, "scheme"_a, "rows"_a, "cols"_a, "device"_a.none());
  module.def("prepacked_bytes", prepacked_size);
  module.def("quantize", quantize_floats, "x"_a, "codes"_a, "scaling"_a, "row_scales"_a.none(), "given_scales"_a,
             "check_finite"_a, "device"_a.none(), "allocate"_a);
  module.def("dequantize", expand_codes, "codes"_a, "scaling"_a, "out"_a, "device"_a.none());
  module.def("packs_sparse", packs_sparse, "codes"_a, "scaling"_a, "sparse"_a.none(), "device"_a.none());
  module.def("prepack", prepack_array, "codes"_a, "scaling"_a, "sparse"_a, "packed"_a, "device"_a.none());
  module.def("unpack", unpack_array);
  module.def("expand", expand_weight);
}

}  // namespace halftile::python
