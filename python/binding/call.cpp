#include "call.hpp"

namespace halftile::python {

void check_packed_bytes(const MatrixView& bytes, std::size_t size, std::int64_t rows, std::int64_t cols) {
  if (bytes.dtype != DType::u8 || bytes.rows != 1 || bytes.col_stride != 1 ||
      bytes.cols != static_cast<std::int64_t>(size)) {
    throw Error(Error::Kind::value, "the packed bytes do not belong to a " + std::to_string(rows) + "x" +
                                        std::to_string(cols) + " matrix on " + name(bytes.device));
  }
}

Call::Call(const Array& first, DeviceName device)
    : device_(device ? find_device(*device) : first.device), context_{.stream = first.stream} {
  if (device && device_of(first) != device_) {
    throw Error(Error::Kind::value, std::string(first.name) + " is on " + name(first.device) + ", but device is " +
                                        name(device_) + ": move all operands to one device");
  }
}

Device Call::device_of(const Array& array) const {
  return device_.kind == Device::Kind::emulator && array.device == Device{} ? device_ : array.device;
}

ConstArrayView Call::input(const Array& array) const {
  const auto used = [&](const auto& sizes) { return std::vector(sizes.begin(), sizes.begin() + array.rank); };
  return {array.data, array.dtype, used(array.shape), used(array.strides), device_of(array)};
}

ArrayView Call::result(nb::handle lent) const {
  const Array array(lent, "the result");
  return {array.data, array.dtype, input(array).shape, device_of(array)};
}

MatrixView Call::matrix(const Array& array) const {
  MatrixView view = array.matrix();
  view.device = device_of(array);
  return view;
}

std::optional<ConstMatrixView> Call::optional_matrix(nb::handle lent, const char* name) const {
  if (lent.is_none()) return {};
  return matrix(lent, name);
}

void Call::reserve(nb::handle allocate, std::size_t bytes) {
  if (bytes == 0) return;
  workspace_ = allocate(bytes);
  context_.workspace = {static_cast<std::byte*>(Array(workspace_, "the workspace").data), bytes};
}

}  // namespace halftile::python
