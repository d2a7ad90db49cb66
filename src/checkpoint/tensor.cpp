#include "checkpoint/tensor.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "checkpoint/parts.hpp"
#include "groups.hpp"

namespace halftile {
namespace checkpoint {
namespace {

using detail::SparseSource;
using detail::SparseTarget;

constexpr std::pair<std::string_view, DType> kFloatTypes[] = {
    {"F16", DType::f16}, {"BF16", DType::bf16}, {"F32", DType::f32}};

struct Place {
  std::int64_t row;
  std::int64_t col;
};

/// Reads every group, and writes it to `target` if there is one. Stops at the first that is not 2:4.
template <class Bits>
std::optional<Place> copy_groups_of(const SparseSource source, const std::optional<SparseTarget> target) {
  if (source.cols == 0) return {};  // It may still have 2^48 rows.
  for (std::int64_t row = 0; row < source.rows(); ++row) {
    for (std::int64_t pair = 0; 2 * pair < source.groups(); ++pair) {
      const detail::Group<Bits> groups[2] = {detail::read_group<Bits>(source, row, 2 * pair),
                                             detail::read_group<Bits>(source, row, 2 * pair + 1)};
      if (!groups[0].valid || !groups[1].valid) return Place{row, 8 * pair + (groups[0].valid ? 4 : 0)};
      if (target) detail::write_groups(*target, row, pair, groups);
    }
  }
  return {};
}

std::optional<Place> copy_groups(const SparseSource& source, const std::optional<SparseTarget>& target) {
  return source.values.dtype == DType::f32 ? copy_groups_of<std::uint32_t>(source, target)
                                           : copy_groups_of<std::uint16_t>(source, target);
}

void copy_or_refuse(const TensorInfo& info, const SparseSource& source, const std::optional<SparseTarget>& target) {
  const std::optional<Place> invalid = copy_groups(source, target);
  if (!invalid) return;
  fail(Error::Kind::value, "tensor ", quote(info.name), " is not 2:4: row ", invalid->row, ", columns ", invalid->col,
       " to ", std::min(invalid->col + 4, source.cols) - 1,
       info.sparse ? " of its bitmask must keep exactly two values" : " hold more than two non-zeros");
}

SparseSource source_of(const Tensor& sparse) {
  const BitmaskView view = sparse.sparse_view();
  return {view.values, view.bitmask, view.cols};
}

MatrixView writable(const ConstMatrixView& view, Buffer& owner) {
  return {owner.data(), view.dtype, view.rows, view.cols};
}

DType checked_float_type(const TensorInfo& info) {
  const std::optional<DType> dtype = float_type(info.dtype);
  if (!dtype) fail(Error::Kind::type, "tensor ", quote(info.name), " is ", info.dtype, ", not F16, BF16 or F32");
  return *dtype;
}

}  // namespace

std::optional<DType> float_type(std::string_view spelling) {
  for (const auto& [known, dtype] : kFloatTypes) {
    if (spelling == known) return dtype;
  }
  return {};
}

std::string_view spelling_of(DType dtype) {
  for (const auto& [spelling, known] : kFloatTypes) {
    if (dtype == known) return spelling;
  }
  fail(Error::Kind::type, name(dtype), " is not a float type");
}

bool is_float_matrix(const TensorInfo& info) { return info.shape.size() == 2 && float_type(info.dtype); }

TensorInfo sparse_info(TensorInfo info, bool transposed) {
  if (info.sparse) return info;
  if (transposed) std::ranges::reverse(info.shape);
  info.sparse = true;
  info.transposed = transposed;
  return info;
}

TensorInfo dense_info(TensorInfo info) {
  if (info.transposed) std::ranges::reverse(info.shape);
  info.sparse = info.transposed = false;
  return info;
}

Tensor allocate(const TensorInfo& info) {
  const std::vector<Entry> parts = parts_of(info);
  return {info, Buffer(parts[kData].bytes()), Buffer(info.sparse ? parts[kBitmask].bytes() : 0)};
}

MatrixView weight_view(Tensor& dense, bool transposed) {
  const MatrixView view = writable(dense.dense_view(), dense.data);
  return transposed ? view.transposed() : view;
}

bool is_two_of_four(ConstMatrixView weight) { return !copy_groups({weight, {}, weight.cols}, {}); }

void prune_in_place(Tensor& dense, bool transposed) {
  const MatrixView weight = weight_view(dense, transposed);
  prune(weight, weight);
}

void check_bitmask(const Tensor& sparse) { copy_or_refuse(sparse.info, source_of(sparse), {}); }

Tensor to_sparse(Tensor tensor, bool transposed) {
  if (tensor.info.sparse) return tensor;
  const ConstMatrixView weight = weight_view(tensor, transposed);
  Tensor sparse = allocate(sparse_info(tensor.info, transposed));
  const BitmaskView view = sparse.sparse_view();
  copy_or_refuse(tensor.info, {weight, {}, weight.cols},
                 SparseTarget{writable(view.values, sparse.data), writable(view.bitmask, sparse.bitmask), view.cols});
  return sparse;
}

Tensor to_dense(Tensor tensor) {
  if (!tensor.info.sparse) return tensor;
  Tensor dense = allocate(dense_info(tensor.info));
  const MatrixView weight = weight_view(dense, tensor.info.transposed);
  copy_or_refuse(tensor.info, source_of(tensor), SparseTarget{weight, {}, weight.cols});
  return dense;
}

Tensor convert(Tensor tensor, DType dtype) {
  const DType old = checked_float_type(tensor.info);
  if (old == dtype) return tensor;
  const auto count = static_cast<std::int64_t>(tensor.data.size()) / size_of(old);
  Buffer data(count * size_of(dtype));
  const ConstMatrixView from{tensor.data.data(), old, 1, count};
  const MatrixView to{data.data(), dtype, 1, count};
  for (std::int64_t i = 0; i < count; ++i) {
    const float value = kernel::load_float(from, 0, i);
    kernel::store_float(to, 0, i, value);
    constexpr float kLargestF16 = 65504;  // Nothing smaller overflows in any type.
    if (std::abs(value) > kLargestF16 && std::isfinite(value) && std::isinf(kernel::load_float(to, 0, i))) {
      fail(Error::Kind::value, "tensor ", quote(tensor.info.name), " holds ", value, ", which is too large for ",
           name(dtype), "; use ", dtype == DType::f16 ? "bf16" : "f32");
    }
  }
  tensor.info.dtype = spelling_of(dtype);
  tensor.data = std::move(data);
  return tensor;
}

}  // namespace checkpoint

ConstMatrixView Tensor::dense_view() const {
  if (info.sparse || info.shape.size() != 2) {
    detail::fail(Error::Kind::value, "tensor ", checkpoint::quote(info.name), " is not a dense matrix");
  }
  return {data.data(), checkpoint::checked_float_type(info), info.shape[0], info.shape[1]};
}

BitmaskView Tensor::sparse_view() const {
  if (!info.sparse) detail::fail(Error::Kind::value, "tensor ", checkpoint::quote(info.name), " is not sparse");
  const std::vector<checkpoint::Entry> parts = checkpoint::parts_of(info);
  return {{data.data(), checkpoint::checked_float_type(info), info.shape[0], parts[checkpoint::kData].shape[1]},
          {bitmask.data(), DType::u8, info.shape[0], parts[checkpoint::kBitmask].shape[1]},
          info.shape[1]};
}

}  // namespace halftile
