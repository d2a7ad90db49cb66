// Checks the calls that prune, pack and unpack.
#include <halftile/sparse.hpp>

#include <algorithm>

#include "api/arguments.hpp"
#include "api/find_backend.hpp"
#include "core/fail.hpp"

namespace halftile {
namespace {

using detail::Argument;
using detail::bitmask_cols;
using detail::fail;
using detail::kept_cols;
using detail::SparseSource;

const detail::Packer& packer(Device device) { return *detail::backend(device, detail::Feature::two_of_four).packer; }

void check_bitmask_form(const Argument& values, const Argument& bitmask, std::int64_t rows, std::int64_t cols) {
  detail::check_shape(values, rows, kept_cols(cols));
  detail::check_shape(bitmask, rows, bitmask_cols(cols));
  detail::check_dtype(bitmask, DType::u8);
}

/// Checks a source's views, and returns its packed size.
std::size_t check_source(const SparseSource& source, bool masked) {
  const Argument values{masked ? "values" : "the matrix", source.values};
  const Device device = source.values.device;
  detail::check_input(values, device);
  const std::size_t bytes = packed_bytes(source.rows(), source.cols, source.values.dtype, device);
  if (masked) {
    detail::check_input({"bitmask", source.bitmask}, device);
    check_bitmask_form(values, {"bitmask", source.bitmask}, source.rows(), source.cols);
  }
  return bytes;
}

void check_groups(const SparseSource& source, const Context& context) {
  const auto invalid = packer(source.values.device).first_invalid_group(source, context);
  if (!invalid) return;
  const std::int64_t col = *invalid % source.groups() * 4;
  const std::string place =
      detail::concat("row ", *invalid / source.groups(), ", columns ", col, " to ", std::min(col + 4, source.cols) - 1);
  if (source.bitmask.data == nullptr) {
    fail(Error::Kind::value, "the matrix is not 2:4: ", place, " hold more than two non-zeros; prune it first");
  }
  fail(Error::Kind::value, "the bitmask is not 2:4: ", place, " must have exactly two bits set",
       col + 4 > source.cols ? ", and only zeros past the last column" : "");
}

SparseView pack(const SparseSource& source, bool masked, std::span<std::byte> packed, const Context& context) {
  detail::check_context(context);
  const std::size_t bytes = check_source(source, masked);
  if (packed.size() < bytes) {
    fail(Error::Kind::value, "the packed matrix needs ", bytes, " bytes, but was given ", packed.size());
  }
  const SparseView view{packed.data(), source.values.dtype, source.rows(), source.cols, source.values.device};
  const Argument output = detail::check_sparse("the packed matrix", view, view.device);
  detail::check_disjoint(output, {"its source", source.values});
  detail::check_disjoint(output, {"its source", source.bitmask});
  if (bytes == 0) return view;
  check_groups(source, context);
  packer(view.device).pack(source, packed.data(), context);
  synchronize(view.device, context);  // The result is immutable, so any stream may use it at once.
  return view;
}

SparseSource source_of(const ConstMatrixView& dense) { return {dense, {}, dense.cols}; }
SparseSource source_of(const BitmaskView& masked) { return {masked.values, masked.bitmask, masked.cols}; }

/// Contiguous room for the bitmask form of a matrix.
struct BitmaskStorage {
  BitmaskStorage(const SparseView& sparse, Device device)
      : values{.dtype = sparse.dtype, .rows = sparse.rows, .cols = kept_cols(sparse.cols), .device = device},
        bitmask{.dtype = DType::u8, .rows = sparse.rows, .cols = bitmask_cols(sparse.cols), .device = device} {
    const std::int64_t value_bytes = values.rows * values.cols * size_of(values.dtype);
    memory = Buffer(value_bytes + bitmask.rows * bitmask.cols, device);
    values.data = memory.data();
    bitmask.data = memory.data() + value_bytes;
  }

  MatrixView values;
  MatrixView bitmask;
  Buffer memory;
};

}  // namespace

void prune(ConstMatrixView weight, MatrixView out, const std::optional<ConstMatrixView>& importance,
           const Context& context) {
  const auto check_float = [&](const Argument& input) {
    detail::check_input(input, weight.device);
    detail::check_float(input.name, input.view.dtype);
    detail::check_shape(input, weight.rows, weight.cols);
  };
  const Argument output{"out", out};
  detail::check_context(context);
  check_float({"weight", weight});
  if (importance) check_float({"importance", *importance});
  detail::check_output(output, weight.device);
  detail::check_shape(output, weight.rows, weight.cols);
  detail::check_dtype(output, weight.dtype);
  detail::check_same_or_disjoint(output, {"weight", weight});
  if (importance) detail::check_same_or_disjoint(output, {"importance", *importance});
  const detail::Packer& chosen = packer(weight.device);
  if (!detail::is_empty(weight)) chosen.prune({weight, importance.value_or(ConstMatrixView{}), out}, context);
}

std::size_t packed_bytes(std::int64_t rows, std::int64_t cols, DType dtype, Device device) {
  detail::check_packable("a sparse matrix", rows, cols);
  detail::check_multipliable("the sparse matrix", dtype, device);
  const detail::Packer& chosen = packer(device);
  return rows == 0 || cols == 0 ? 0 : chosen.packed_bytes(rows, cols, dtype);
}

SparseView compress_into(ConstMatrixView dense, std::span<std::byte> packed, const Context& context) {
  return pack(source_of(dense), false, packed, context);
}

SparseView compress_into(const BitmaskView& source, std::span<std::byte> packed, const Context& context) {
  return pack(source_of(source), true, packed, context);
}

SparseMatrix compress(ConstMatrixView dense, const Context& context) {
  Buffer storage(check_source(source_of(dense), false), dense.device);
  const SparseView view = compress_into(dense, storage.bytes(), context);
  return {std::move(storage), view};
}

SparseMatrix compress(const BitmaskView& source, const Context& context) {
  Buffer storage(check_source(source_of(source), true), source.values.device);
  const SparseView view = compress_into(source, storage.bytes(), context);
  return {std::move(storage), view};
}

void decompress(SparseView sparse, MatrixView dense, const Context& context) {
  const Argument output{"the dense matrix", dense};
  const Argument packed = detail::check_sparse("the sparse matrix", sparse, sparse.device);
  detail::check_context(context);
  detail::check_output(output, sparse.device);
  detail::check_shape(output, sparse.rows, sparse.cols);
  detail::check_dtype(output, sparse.dtype);
  detail::check_disjoint(output, packed);
  if (!detail::is_empty(dense)) packer(sparse.device).unpack(sparse, {dense, {}, sparse.cols}, context);
}

void decompress(SparseView sparse, MatrixView values, MatrixView bitmask, const Context& context) {
  const Argument kept{"values", values};
  const Argument mask{"bitmask", bitmask};
  const Argument packed = detail::check_sparse("the sparse matrix", sparse, sparse.device);
  detail::check_context(context);
  for (const Argument& output : {kept, mask}) {
    detail::check_output(output, sparse.device);
    detail::check_disjoint(output, packed);
  }
  check_bitmask_form(kept, mask, sparse.rows, sparse.cols);
  detail::check_dtype(kept, sparse.dtype);
  detail::check_disjoint(kept, mask);
  if (!detail::is_empty(values)) packer(sparse.device).unpack(sparse, {values, bitmask, sparse.cols}, context);
}

SparseMatrix SparseMatrix::to(Device device, const Context& context) const {
  detail::check_multipliable("the sparse matrix", dtype(), device);
  BitmaskStorage source(*this, this->device());
  BitmaskStorage target(*this, device);
  decompress(*this, source.values, source.bitmask, context);
  detail::copy_between_devices(source.memory, target.memory, context);
  return compress(BitmaskView{target.values, target.bitmask, cols()}, detail::target_context(this->device(), context));
}

}  // namespace halftile
