// The part of DLPack 1.3's C ABI through which PyTorch lends tensors. nanobind declares only the tensor itself.
#pragma once

#include <cstdint>

#include <nanobind/ndarray.h>

namespace halftile::python::dlpack {

using nanobind::dlpack::dltensor;
using nanobind::dlpack::dtype_code;

inline constexpr std::uint32_t kMajorVersion = 1;

/// What the capsule `__dlpack_c_exchange_api__` points to. A function that fails sets a Python error and returns -1.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const ExchangeApi* older;
  void (*owning_functions[3])();
  int (*borrow_tensor)(void* object, dltensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

}  // namespace halftile::python::dlpack
