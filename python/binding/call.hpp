#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "array.hpp"

namespace halftile::python {

/// The `device` argument of an operation.
using DeviceName = std::optional<std::string_view>;

/// A packed matrix in the bytes of a Python array.
struct Sparse {
  nb::object owner;
  SparseView view;
};

/// Throws unless these are `size` contiguous bytes, as a packed matrix of this shape needs.
void check_packed_bytes(const MatrixView& bytes, std::size_t size, std::int64_t rows, std::int64_t cols);

/// Where one operation runs, and on which stream. Its first array decides both.
class Call {
 public:
  Call(const Array& first, DeviceName device);

  [[nodiscard]] ConstArrayView input(const Array& array) const;
  /// The array must be contiguous.
  [[nodiscard]] ArrayView result(nb::handle lent) const;
  [[nodiscard]] MatrixView matrix(const Array& array) const;
  [[nodiscard]] MatrixView matrix(nb::handle lent, const char* name) const { return matrix(Array(lent, name)); }
  [[nodiscard]] std::optional<ConstMatrixView> optional_matrix(nb::handle lent, const char* name) const;
  [[nodiscard]] Device device() const { return device_; }
  void set_fast_accumulation(bool fast) { context_.fast_accumulation = fast; }

  /// Runs `operation(context)` without the GIL.
  template <class Operation>
  void run(Operation operation) const {
    const nb::gil_scoped_release released;
    operation(context_);
  }

  /// The same. On a GPU the framework provides the workspace, as `allocate(bytes)`, so that it is safe in its graphs
  /// and counts in its budget.
  template <class Size, class Operation>
  void run(nb::handle allocate, Size workspace_bytes, Operation operation) {
    if (on_gpu()) reserve(allocate, workspace_bytes(context_));
    run(operation);
  }

 private:
  /// The array's device, as this call sees it: an emulator works on host memory.
  [[nodiscard]] Device device_of(const Array& array) const;
  [[nodiscard]] bool on_gpu() const { return device_.kind == Device::Kind::cuda || device_.kind == Device::Kind::hip; }
  void reserve(nb::handle allocate, std::size_t bytes);

  Device device_;
  Context context_;
  nb::object workspace_;
};

void bind_batches(nb::module_& module);
void bind_checkpoints(nb::module_& module);
void bind_packed_math(nb::module_& module);
void bind_products(nb::module_& module);
void bind_quantization(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_sparsity(nb::module_& module);

}  // namespace halftile::python
