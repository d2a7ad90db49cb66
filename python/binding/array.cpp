#include "array.hpp"

#include <algorithm>
#include <optional>

#include <dlpack/dlpack.h>
#include <nanobind/stl/string_view.h>

namespace halftile::python {
namespace {

static_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3, "install a newer apache-tvm-ffi for dlpack.h");

/// With the width, this tells DLPack's types apart. The kind in `info_of` would not, as each float has its own code.
DLDataTypeCode dlpack_code(DType dtype) {
  switch (dtype) {
    case DType::f16:
    case DType::f32:
    case DType::f64:
      return kDLFloat;
    case DType::bf16:
      return kDLBfloat;
    case DType::int8:
    case DType::i32:
    case DType::i64:
      return kDLInt;
    case DType::u8:
    case DType::u32:
    case DType::u64:
      return kDLUInt;
    case DType::fp8:
      return kDLFloat8_e4m3fn;
    case DType::boolean:
      return kDLBool;
    case DType::int4:  // Its arrays are int8.
      break;
  }
  return kDLOpaqueHandle;
}

template <class Predicate>
std::optional<DType> find_dtype(Predicate matches) {
  std::optional<DType> found;
  detail::for_each_dtype([&](DType dtype) {
    if (matches(dtype)) found = dtype;
  });
  return found;
}

[[noreturn]] void refuse_dtype(std::string_view spelling, const char* what,
                               const char* why = "halftile does not compute with") {
  throw Error(Error::Kind::type, std::string(what) + " is " + std::string(spelling) + ", which " + why +
                                     ": convert it, to float16, bfloat16 or float32 if it holds real numbers");
}

const DLPackExchangeAPI& exchange_api(nb::handle tensor) {
  // Only PyTorch's tensors come this way, and its table lives as long as the process.
  static const DLPackExchangeAPI* known = nullptr;
  if (known != nullptr) return *known;
  const nb::object capsule = nb::getattr(tensor.type(), "__dlpack_c_exchange_api__", nb::none());
  if (capsule.is_none()) throw Error(Error::Kind::type, "halftile needs PyTorch 2.10 or later: upgrade it");
  // The capsule starts a chain of tables, one for each major version. Only their headers have a fixed layout.
  const auto* api =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  while (api != nullptr && api->version.major != DLPACK_MAJOR_VERSION) api = api->prev_api;
  if (api == nullptr) throw Error(Error::Kind::type, "this PyTorch no longer speaks DLPack 1: upgrade halftile");
  known = reinterpret_cast<const DLPackExchangeAPI*>(api);
  return *known;
}

}  // namespace

DType parse_dtype(std::string_view spelling, const char* what) {
  const std::optional<DType> found = find_dtype([&](DType known) { return spelling_of(known) == spelling; });
  if (!found) refuse_dtype(spelling, what);
  return *found;
}

std::string_view spelling_of(DType dtype) { return detail::info_of(dtype).numpy_name; }

Array::Array(nb::handle lent, const char* name) : name(name) {
  if (nb::isinstance<nb::tuple>(lent)) {
    read_description(lent);
  } else {
    read_tensor(lent);
  }
}

void Array::set_rank(std::size_t count) {
  if (count > kMaxRank) {
    throw Error(Error::Kind::value, std::string(name) + " has more than " + std::to_string(kMaxRank) + " dimensions");
  }
  rank = static_cast<int>(count);
}

void Array::read_description(nb::handle description) {
  const auto fields = nb::borrow<nb::tuple>(description);
  const auto pointer = [](const nb::object& address) { return PyLong_AsVoidPtr(address.ptr()); };
  const nb::tuple sizes = fields[2];
  const nb::tuple byte_strides = fields[3];
  data = pointer(fields[0]);
  dtype = parse_dtype(nb::cast<std::string_view>(fields[1]), name);
  device = find_device(nb::cast<std::string_view>(fields[4]));
  stream = pointer(fields[5]);
  set_rank(sizes.size());
  for (int axis = 0; axis < rank; ++axis) {
    shape[axis] = nb::cast<std::int64_t>(sizes[axis]);
    const auto bytes = nb::cast<std::int64_t>(byte_strides[axis]);
    if (shape[axis] > 1 && bytes % size_of(dtype) != 0) {
      throw Error(Error::Kind::value, "the strides of " + std::string(name) + " are not whole elements: copy it");
    }
    strides[axis] = bytes / size_of(dtype);
  }
}

void Array::read_tensor(nb::handle tensor) {
  const DLPackExchangeAPI& api = exchange_api(tensor);
  DLTensor lent;
  if (api.dltensor_from_py_object_no_sync(tensor.ptr(), &lent) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "%s must be a strided tensor with data on the CPU or a GPU", name);
  }
  const std::optional<DType> type = find_dtype(
      [&](DType known) { return dlpack_code(known) == lent.dtype.code && 8 * size_of(known) == lent.dtype.bits; });
  if (!type) refuse_dtype(nb::str(tensor.attr("dtype")).c_str(), name);
  dtype = *type;
  data = static_cast<std::byte*>(lent.data) + lent.byte_offset;
  set_rank(lent.ndim);
  std::copy_n(lent.shape, rank, shape.begin());
  std::copy_n(lent.strides, rank, strides.begin());

  const auto [kind, index] = lent.device;
  if (kind == kDLCUDA || kind == kDLROCM) {
    device = {kind == kDLCUDA ? Device::Kind::cuda : Device::Kind::hip, index};
    if (api.current_work_stream(kind, index, &stream) != 0) throw nb::python_error();
  } else if (kind != kDLCPU) {
    throw Error(Error::Kind::value, std::string(name) + " is on " + nb::str(tensor.attr("device")).c_str() +
                                        ", where halftile does not run: move it to the CPU or a GPU");
  }
}

MatrixView Array::matrix() const {
  if (dtype == DType::f64 || dtype == DType::boolean) refuse_dtype(spelling_of(dtype), name, "only reductions take");
  MatrixView view{data, dtype, 1, rank > 0 ? shape[rank - 1] : 1};
  view.device = device;
  if (view.cols > 1) view.col_stride = strides[rank - 1];
  const bool empty = std::count(shape.begin(), shape.begin() + rank, 0) != 0;
  for (int axis = rank - 2; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (view.rows == 1) view.row_stride = strides[axis];
    if (!empty && strides[axis] != view.rows * view.row_stride) {
      throw Error(Error::Kind::value,
                  "the leading dimensions of " + std::string(name) + " cannot be viewed as one: make it contiguous");
    }
    view.rows *= shape[axis];
  }
  return view;
}

}  // namespace halftile::python
