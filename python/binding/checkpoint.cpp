#include <utility>

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "call.hpp"

namespace halftile::python {
namespace {

using OwnedBytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
using HostBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

OwnedBytes to_numpy(Buffer buffer) {
  auto* kept = new Buffer(std::move(buffer));
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Buffer*>(pointer); });
  return {kept->data(), {kept->size()}, owner};
}

std::pair<OwnedBytes, OwnedBytes> read(const CheckpointReader& reader, std::string_view name) {
  Tensor tensor = [&] {
    const nb::gil_scoped_release released;
    return reader.read(name);
  }();
  return {to_numpy(std::move(tensor.data)), to_numpy(std::move(tensor.bitmask))};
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

}  // namespace

void bind_checkpoints(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def(nb::init<std::string, std::string, std::vector<std::int64_t>, bool, bool>())
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("sparse", &TensorInfo::sparse)
      .def_ro("transposed", &TensorInfo::transposed);
  nb::class_<CheckpointReader>(module, "Reader")
      .def("__init__", open_reader, nb::arg("path"), nb::arg("variant") = "", nb::arg("apply_masks") = false)
      .def("tensors", &CheckpointReader::tensors, nb::rv_policy::copy)
      .def("read", read);
  nb::class_<CheckpointWriter>(module, "Writer")
      .def("__init__", open_writer)
      .def("write_dense", write_dense, WithoutGil())
      .def("write_sparse", write_sparse, WithoutGil())
      .def("commit", &CheckpointWriter::commit, WithoutGil());
}

}  // namespace halftile::python
