// Checks on views that every operation shares. Each error names the argument as the caller knows it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <halftile/matrix.hpp>
#include <halftile/sparse.hpp>

namespace halftile::detail {

struct Argument {
  const char* name;
  ConstMatrixView view;
};

constexpr bool is_empty(const ConstMatrixView& view) { return view.rows == 0 || view.cols == 0; }

/// "3x4"
std::string shape_of(const ConstMatrixView& view);

/// Raw memory as a row of bytes.
ConstMatrixView as_view(std::span<const std::byte> bytes, Device device);

/// Sizes that are not negative, and that leave room for any padding to tiles.
void check_packable(const char* what, std::int64_t rows, std::int64_t cols);

/// Bytes in a packing, which lie on the device `home`.
Argument check_packed(const char* name, std::span<const std::byte> bytes, Device home, Device device);

/// The packed bytes of a sparse matrix, once it has passed its checks.
Argument check_sparse(const char* name, const SparseView& sparse, Device device);

/// Sizes that are not negative and do not overflow, a usable pointer, and the expected device.
void check_input(const Argument& input, Device device);

/// As `check_input`, and no two elements in one place.
void check_output(const Argument& output, Device device);

void check_shape(const Argument& argument, std::int64_t rows, std::int64_t cols);

void check_dtype(const Argument& argument, DType dtype);

/// f16, bf16 or f32, and no float type that is added later.
void check_float(const char* name, DType dtype);

/// A type that some kernel of the device takes.
void check_multipliable(const char* name, DType dtype, Device device);

/// No byte is shared. Exact, so that interleaved slices of one array pass.
void check_disjoint(const Argument& output, const Argument& other);

/// As `check_disjoint`, but `input` may also be exactly `output`.
void check_same_or_disjoint(const Argument& output, const Argument& input);

void check_context(const Context& context);

/// For the target of a move from `source`. A stream belongs to one GPU: the source's, unless that is the CPU.
inline Context target_context(Device source, const Context& context) {
  return source == Device{} ? context : Context{.threads = context.threads};
}

/// By way of the host. Synchronises.
void copy_between_devices(const Buffer& from, Buffer& to, const Context& context);

}  // namespace halftile::detail
