#include "array.hpp"

#include <algorithm>

#include <nanobind/stl/string_view.h>

#include "dlpack.hpp"

namespace halftile::python {
namespace {

using dlpack::dtype_code;

struct ElementType {
  std::string_view spelling;
  dtype_code code;
  DType dtype;
};

constexpr ElementType kElementTypes[] = {
    {"float16", dtype_code::Float, DType::f16}, {"bfloat16", dtype_code::Bfloat, DType::bf16},
    {"float32", dtype_code::Float, DType::f32}, {"uint8", dtype_code::UInt, DType::u8},
    {"int32", dtype_code::Int, DType::i32},     {"int64", dtype_code::Int, DType::i64},
    {"uint32", dtype_code::UInt, DType::u32},   {"uint64", dtype_code::UInt, DType::u64},
};

[[noreturn]] void refuse_dtype(std::string_view spelling, const char* what) {
  throw Error(Error::Kind::type, std::string(what) + " is " + std::string(spelling) +
                                     ", which halftile does not compute with: convert it, to float16, bfloat16 or "
                                     "float32 if it holds real numbers");
}

const dlpack::ExchangeApi& exchange_api(nb::handle tensor) {
  // Only PyTorch's tensors come this way, and its table lives as long as the process.
  static const dlpack::ExchangeApi* known = nullptr;
  if (known != nullptr) return *known;
  const nb::object capsule = nb::getattr(tensor.type(), "__dlpack_c_exchange_api__", nb::none());
  if (capsule.is_none()) throw Error(Error::Kind::type, "halftile needs PyTorch 2.10 or later: upgrade it");
  const auto* api = static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  if (api == nullptr) throw nb::python_error();
  while (api != nullptr && api->major_version != dlpack::kMajorVersion) api = api->older;
  if (api == nullptr) throw Error(Error::Kind::type, "this PyTorch no longer speaks DLPack 1: upgrade halftile");
  known = api;
  return *known;
}

}  // namespace

DType parse_dtype(std::string_view spelling, const char* what) {
  const auto* found = std::ranges::find(kElementTypes, spelling, &ElementType::spelling);
  if (found == std::end(kElementTypes)) refuse_dtype(spelling, what);
  return found->dtype;
}

std::string_view spelling_of(DType dtype) {
  return std::ranges::find(kElementTypes, dtype, &ElementType::dtype)->spelling;
}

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
  const dlpack::ExchangeApi& api = exchange_api(tensor);
  dlpack::dltensor lent;
  if (api.borrow_tensor(tensor.ptr(), &lent) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "%s must be a strided tensor with data on the CPU or a GPU", name);
  }
  const auto* type = std::ranges::find_if(kElementTypes, [&](const ElementType& known) {
    return known.code == dtype_code{lent.dtype.code} && 8 * size_of(known.dtype) == lent.dtype.bits;
  });
  if (type == std::end(kElementTypes)) refuse_dtype(nb::str(tensor.attr("dtype")).c_str(), name);
  dtype = type->dtype;
  data = static_cast<std::byte*>(lent.data) + lent.byte_offset;
  set_rank(lent.ndim);
  std::copy_n(lent.shape, rank, shape.begin());
  std::copy_n(lent.strides, rank, strides.begin());

  const auto [kind, index] = lent.device;
  if (kind == nb::device::cuda::value || kind == nb::device::rocm::value) {
    device = {kind == nb::device::cuda::value ? Device::Kind::cuda : Device::Kind::hip, index};
    if (api.current_stream(kind, index, &stream) != 0) throw nb::python_error();
  } else if (kind != nb::device::cpu::value) {
    throw Error(Error::Kind::value, std::string(name) + " is on " + nb::str(tensor.attr("device")).c_str() +
                                        ", where halftile does not run: move it to the CPU or a GPU");
  }
}

MatrixView Array::matrix() const {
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
