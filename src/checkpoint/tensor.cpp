#include "checkpoint/tensor.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "checkpoint/parts.hpp"
#include "core/codes.hpp"
#include "core/groups.hpp"
#include "core/types.hpp"
#include "host/team.hpp"

namespace halftile {
namespace checkpoint {
namespace {

using detail::SparseSource;
using detail::SparseTarget;

using Fault = std::optional<std::int64_t>;

/// Calls `work(begin, end)` on all threads for pieces of `count` items, and returns the lowest fault that any found.
template <class Work>
Fault in_pieces(std::int64_t count, std::int64_t elements_each, const Work& work) {
  constexpr std::int64_t kPieceElements = 65536;
  constexpr double kNanosecondsPerElement = 3;
  if (elements_each == 0) return {};
  const std::int64_t piece = kernel::ceil_div(kPieceElements, elements_each);
  Fault lowest;
  std::mutex mutex;
  const detail::Team team({}, kNanosecondsPerElement * static_cast<double>(count * elements_each));
  team.for_each(kernel::ceil_div(count, piece), [&](std::int64_t task, int /*worker*/) {
    const Fault fault = work(task * piece, std::min(count, (task + 1) * piece));
    if (!fault) return;
    const std::scoped_lock lock(mutex);
    lowest = std::min(*fault, lowest.value_or(*fault));
  });
  return lowest;
}

template <class Bits>
Fault copy_rows(const SparseSource source, const std::optional<SparseTarget> target, std::int64_t begin,
                std::int64_t end) {
  for (std::int64_t row = begin; row < end; ++row) {
    for (std::int64_t pair = 0; 2 * pair < source.groups(); ++pair) {
      const detail::Group<Bits> groups[2] = {detail::read_group<Bits>(source, row, 2 * pair),
                                             detail::read_group<Bits>(source, row, 2 * pair + 1)};
      if (!groups[0].valid || !groups[1].valid) return row * source.cols + 8 * pair + (groups[0].valid ? 4 : 0);
      if (target) detail::write_groups(*target, row, pair, groups);
    }
  }
  return {};
}

/// Reads every group, and writes it to `target` if there is one. The fault is where the first invalid group starts.
Fault copy_groups(const SparseSource& source, const std::optional<SparseTarget>& target) {
  const auto copy = detail::with_float_bits(source.values.dtype, "the bitmask form",
                                            []<class Bits>(Bits) { return &copy_rows<Bits>; });
  return in_pieces(source.rows(), source.cols,
                   [&](std::int64_t begin, std::int64_t end) { return copy(source, target, begin, end); });
}

/// The fault is the first finite value that becomes infinite.
Fault round_values(const ConstMatrixView from, const MatrixView to, std::int64_t begin, std::int64_t end) {
  constexpr float kLargestF16 = 65504;  // Nothing smaller overflows in any type.
  for (std::int64_t i = begin; i < end; ++i) {
    const float value = kernel::load_float(from, 0, i);
    kernel::store_float(to, 0, i, value);
    if (std::abs(value) > kLargestF16 && std::isfinite(value) && std::isinf(kernel::load_float(to, 0, i))) return i;
  }
  return {};
}

void copy_or_refuse(const TensorInfo& info, const SparseSource& source, const std::optional<SparseTarget>& target) {
  const Fault fault = copy_groups(source, target);
  if (!fault) return;
  const std::int64_t col = *fault % source.cols;
  fail(Error::Kind::value, "tensor ", quote(info.name), " is not 2:4: row ", *fault / source.cols, ", columns ", col,
       " to ", std::min(col + 4, source.cols) - 1,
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
  std::optional<DType> found;
  detail::for_each_dtype([&](DType dtype) {
    if (detail::is_standard_float(dtype) && spelling == detail::info_of(dtype).safetensors_name) found = dtype;
  });
  return found;
}

std::string_view spelling_of(DType dtype) {
  if (!detail::is_standard_float(dtype)) fail(Error::Kind::type, name(dtype), " is not f16, bf16 or f32");
  return detail::info_of(dtype).safetensors_name;
}

std::string_view code_spelling(DType dtype) {
  return detail::info_of(dtype == DType::int4 ? DType::int8 : dtype).safetensors_name;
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

bool is_two_of_four(const QuantizedView& weight) {
  const detail::QuantizedSource source(weight);
  for (std::int64_t row = 0; row < weight.codes.rows; ++row) {
    int non_zeros = 0;
    for (std::int64_t col = 0; col < weight.codes.cols; ++col) {
      if (col % 4 == 0) non_zeros = 0;
      const detail::Code zero_point = weight.zero_points ? source.scale_at(row, col).zero_point : detail::Code{0};
      if (!detail::is_zero(weight.codes.dtype, source.code(row, col), zero_point) && ++non_zeros > 2) return false;
    }
  }
  return true;
}

const char* range_fault(const QuantizedView& weight) {
  if (weight.codes.dtype != DType::int4) return nullptr;
  const auto is_outside = [](const ConstMatrixView& codes) {
    std::uint8_t seen = 0;  // Only -8 to 7 leave the upper half clear.
    for (std::int64_t row = 0; row < codes.rows; ++row) {
      const auto* first = kernel::address<std::uint8_t>(codes, row, 0);
      for (std::int64_t col = 0; col < codes.cols; ++col) seen |= first[col * codes.col_stride] + 8;
    }
    return seen > 15;
  };
  if (is_outside(weight.codes)) return "a code outside int4's range of -8 to 7";
  return weight.zero_points && is_outside(*weight.zero_points) ? "a zero point outside int4's range of -8 to 7"
                                                               : nullptr;
}

TensorInfo dequantized_info(TensorInfo info, DType dtype) {
  if (!info.quantized) return info;
  return dense_info({info.name, std::string(spelling_of(dtype)), info.shape, false, info.transposed});
}

Tensor dequantized(Tensor tensor, DType dtype) {
  if (!tensor.info.quantized) return tensor;
  // Through f32, so that `convert` sees a value that is too large for f16.
  Tensor dense = allocate(dequantized_info(tensor.info, dtype == DType::f16 ? DType::f32 : dtype));
  dequantize(tensor.quantized_view(), weight_view(dense, tensor.info.transposed));
  return convert(std::move(dense), dtype);
}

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
  const Fault fault =
      in_pieces(count, 1, [&](std::int64_t begin, std::int64_t end) { return round_values(from, to, begin, end); });
  if (fault) {
    fail(Error::Kind::value, "tensor ", quote(tensor.info.name), " holds ", kernel::load_float(from, 0, *fault),
         ", which is too large for ", name(dtype), "; use ", dtype == DType::f16 ? "bf16" : "f32");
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

QuantizedView Tensor::quantized_view() const {
  if (!info.quantized || info.shape.size() != 2) {
    detail::fail(Error::Kind::value, "tensor ", checkpoint::quote(info.name), " is not quantised");
  }
  const QuantizedFormat& format = *info.quantized;
  const std::int64_t rows = format.granularity.scale_rows(info.shape[0]);
  const std::int64_t cols = format.granularity.scale_cols(info.shape[1]);
  QuantizedView view{.codes = {data.data(), format.dtype, info.shape[0], info.shape[1]},
                     .scales = {scales.data(), format.scale_dtype, rows, cols},
                     .granularity = format.granularity};
  if (format.zero_points) view.zero_points = {zero_points.data(), DType::int8, rows, cols};
  return view;
}

}  // namespace halftile
