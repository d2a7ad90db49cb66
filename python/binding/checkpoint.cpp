#include <utility>

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "quantized.hpp"

namespace halftile::python {
namespace {

using OwnedBytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
using HostBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
/// A `StoredInputs` of _checkpoint.py.
using Inputs = std::tuple<std::string_view, std::int64_t, std::int64_t, bool, std::optional<float>, std::int8_t>;

void make_info(TensorInfo* self, const std::string& tensor_name, const std::string& dtype,
               const std::vector<std::int64_t>& shape, bool sparse, bool transposed,
               const std::optional<Scheme>& scheme, const std::optional<Inputs>& inputs) {
  TensorInfo info{tensor_name, dtype, shape, sparse, transposed};
  if (scheme) info.quantized = parse_scheme(*scheme);
  if (inputs) {
    const auto& [codes, rows, cols, zero_points, scale, zero_point] = *inputs;
    info.inputs = {parse_code(codes), {rows, cols}, zero_points, scale, zero_point};
  }
  new (self) TensorInfo(std::move(info));
}

std::optional<Scheme> scheme_of(const TensorInfo& info) {
  if (!info.quantized) return {};
  const auto& [codes, block, scales, zero_points, sparse] = *info.quantized;
  return Scheme{name(codes), block.rows, block.cols, detail::info_of(scales).numpy_name, zero_points, sparse};
}

std::optional<Inputs> inputs_of(const TensorInfo& info) {
  if (!info.inputs) return {};
  const auto& [codes, block, zero_points, scale, zero_point] = *info.inputs;
  return Inputs{name(codes), block.rows, block.cols, zero_points, scale, zero_point};
}

OwnedBytes to_numpy(Buffer buffer) {
  auto* kept = new Buffer(std::move(buffer));
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Buffer*>(pointer); });
  return {kept->data(), {kept->size()}, owner};
}

std::tuple<OwnedBytes, OwnedBytes, OwnedBytes, OwnedBytes> read(const CheckpointReader& reader, std::string_view name) {
  Tensor tensor = [&] {
    const nb::gil_scoped_release released;
    return reader.read(name);
  }();
  return {to_numpy(std::move(tensor.data)), to_numpy(std::move(tensor.bitmask)), to_numpy(std::move(tensor.scales)),
          to_numpy(std::move(tensor.zero_points))};
}

void open_reader(CheckpointReader* self, const std::filesystem::path& path, const std::string& variant,
                 bool apply_masks) {
  new (self) CheckpointReader(path, {variant, apply_masks});
}

void open_writer(CheckpointWriter* self, const std::filesystem::path& path, const std::vector<TensorInfo>& tensors,
                 bool overwrite) {
  new (self) CheckpointWriter(path, tensors, {overwrite});
}

void write_dense(CheckpointWriter& writer, std::string_view name, const HostBytes& bytes) {
  writer.write(name, std::as_bytes(std::span(bytes.data(), bytes.size())));
}

void write_sparse(CheckpointWriter& writer, std::string_view name, const Sparse& matrix) {
  writer.write(name, matrix.view);
}

void write_quantized(CheckpointWriter& writer, std::string_view name, const Prepacked& weight) {
  writer.write(name, weight.view);
}

std::vector<std::pair<TensorInfo, OwnedBytes>> encode(const TensorInfo& info, nb::handle codes, nb::handle scaling) {
  const Array input(codes, "codes");
  std::vector<std::pair<TensorInfo, OwnedBytes>> parts;
  for (Tensor& part : quantized_parts(info, quantized_view(Call(input, {}), input, scaling))) {
    parts.emplace_back(part.info, to_numpy(std::move(part.data)));
  }
  return parts;
}

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def("__init__", make_info, nb::arg("name"), nb::arg("dtype"), nb::arg("shape"), nb::arg("sparse"),
           nb::arg("transposed"), nb::arg("scheme") = nb::none(), nb::arg("inputs") = nb::none())
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("sparse", &TensorInfo::sparse)
      .def_ro("transposed", &TensorInfo::transposed)
      .def_prop_ro("scheme", scheme_of)
      .def_prop_ro("inputs", inputs_of);
  nb::class_<CheckpointReader>(module, "Reader")
      .def("__init__", open_reader, nb::arg("path"), nb::arg("variant") = "", nb::arg("apply_masks") = false)
      .def("tensors", &CheckpointReader::tensors, nb::rv_policy::copy)
      .def("read", read);
  nb::class_<CheckpointWriter>(module, "Writer")
      .def("__init__", open_writer)
      .def("write_dense", write_dense, WithoutGil())
      .def("write_sparse", write_sparse, WithoutGil())
      .def("write_quantized", write_quantized, WithoutGil())
      .def("commit", &CheckpointWriter::commit, WithoutGil());
  module.def("quantized_parts", encode);
  module.def("quantization_config",
             [](const std::vector<TensorInfo>& tensors) { return quantization_config(tensors); });
}

}  // namespace halftile::python
