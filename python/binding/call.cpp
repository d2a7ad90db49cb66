#include "call.hpp"

namespace halftile::python {

Call::Call(const Array& first, DeviceName device)
    : device_(device ? find_device(*device) : first.device), context_{.stream = first.stream} {
  if (device && place(first).device != device_) {
    throw Error(Error::Kind::value, std::string(first.name) + " is on " + name(first.device) + ", but device is " +
                                        name(device_) + ": move all operands to one device");
  }
}

Array Call::place(Array array) const {
  if (device_.kind == Device::Kind::emulator && array.device == Device{}) array.device = device_;
  return array;
}

MatrixView Call::matrix(const Array& array) const { return place(array).matrix(); }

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
