// halftile._core: the C++ API on borrowed arrays. The Python layer above it allocates results and checks ranks.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "call.hpp"

namespace halftile::python {
namespace {

PyObject* exception_for(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::value:
      return PyExc_ValueError;
    case Error::Kind::type:
      return PyExc_TypeError;
    case Error::Kind::memory:
      return PyExc_MemoryError;
    case Error::Kind::io:
      return PyExc_OSError;
    case Error::Kind::device:
      break;
  }
  return PyExc_RuntimeError;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A path in the message need not be UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
    PyErr_SetObject(exception_for(error.kind()), message.ptr());
  }
}

std::vector<std::string> device_names() {
  std::vector<std::string> names;
  for (const Device device : devices()) names.push_back(name(device));
  return names;
}

void bind(nb::module_& module) {
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);  // Frameworks keep layers alive past the end of the interpreter.
  module.attr("version") = HALFTILE_VERSION;
  module.def("devices", device_names);
  module.def("find_device", [](std::string_view spelling) { return name(find_device(spelling)); });
  module.def("find_activation", [](std::string_view spelling) { return name(find_activation(spelling)); });
  bind_batches(module);
  bind_checkpoints(module);
  bind_packed_math(module);
  bind_products(module);
  bind_quantization(module);
  bind_reductions(module);
  bind_sparsity(module);
}

}  // namespace
}  // namespace halftile::python

NB_MODULE(_core, module) { halftile::python::bind(module); }
