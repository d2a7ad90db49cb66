#include "cpu/reduce/transposed_sum.hpp"

#include <algorithm>
#include <bit>

#include <halftile/kernel/element.hpp>

#include "cpu/common/gather.hpp"
#include "host/standard_floats.hpp"

namespace halftile::detail::cpu {
namespace {

using kernel::ceil_div;
using kernel::round_up;

constexpr double kNanosecondsPerElement = 0.15;
/// A smaller matrix is gathered, which the caches make cheap.
constexpr int kMinMatrixElements = 1024;
constexpr int kRoundBytes = 1 << 19;
constexpr int kPieceLeaves = Pieces::kMaxWideLength;

std::int64_t row_length_of(const ReduceProblem& problem) {
  std::int64_t length = 1;
  for (int i = 0; i < problem.closest_axis(); ++i) length *= problem.along.at[i].size;
  return length;
}

/// Each leaf costs a store, and each row reads up to a leaf of the next. About twice the root of the row's length
/// balances the two. Leaves that divide the row read nothing twice.
int leaf_bits_for(std::uint64_t row_length) {
  const int balanced = static_cast<int>(std::bit_width(row_length)) / 2 + 1;
  return std::clamp(std::max(balanced, std::countr_zero(row_length)), Band::kMinLeafBits, Band::kMaxLeafBits);
}

/// Where the kernel for short rows was the faster on Zen 5. The other reads nothing twice if a row is one leaf.
bool is_short_row(std::int64_t length, DType dtype) {
  return length <= (dtype == DType::f64 ? 24 : Band::kMaxShortRow) && length != 1 << Band::kShortRowLeafBits;
}

}  // namespace

bool TransposedSum::takes(const ReduceProblem& problem) {
  return problem.is_transposed_sum() &&
         row_length_of(problem) * problem.along.at[problem.closest_axis()].size >= kMinMatrixElements;
}

TransposedSum::TransposedSum(const ReduceProblem& problem, const Context& context)
    : problem_(problem),
      team_(context, kNanosecondsPerElement * static_cast<double>(problem.along.count)),
      kernels_(array_kernels(context)),
      sum_bytes_(problem.dtype == DType::f64 ? 8 : 4),
      matrix_rows_(problem.along.at[problem.closest_axis()].size) {
  band_.dtype = problem.dtype;
  band_.data = problem.input;
  band_.axes = &problem.along;
  for (int i = 0; i < problem.along.rank; ++i) {
    const auto& [size, strides] = problem.along.at[i];
    (strides[0] < 0 ? band_.lowest : band_.highest) += (size - 1) * strides[0];
  }
  band_.row_length = row_length_of(problem);
  band_.row_stride = problem.along.at[problem.closest_axis()].strides[0];
  band_.has_short_rows = is_short_row(band_.row_length, problem.dtype) && band_.row_stride == 1 && matrix_rows_ >= 256;
  band_.leaf_bits = band_.has_short_rows ? Band::kShortRowLeafBits : leaf_bits_for(band_.row_length);
  leaves_ = ceil_div(problem.along.count, 1 << band_.leaf_bits);
  // The sums of the longest leaves take less than 1% of the input.
  round_leaves_ =
      band_.leaf_bits == Band::kMaxLeafBits ? leaves_ : std::min<std::int64_t>(leaves_, kRoundBytes / sum_bytes_);
}

std::size_t TransposedSum::scratch_bytes() const { return round_leaves_ * sum_bytes_; }

void TransposedSum::run(std::byte* scratch) const {
  const StandardFloats floats;  // The team's threads take on this one's modes.
  with_operator(problem_, [&]<class Op>(Op /*op*/) {
    if constexpr (Op::kOrdered) run<Op>(reinterpret_cast<typename Op::Value*>(scratch));
  });
}

template <class Op>
void TransposedSum::run(typename Op::Value* sums) const {
  Cascade<Op, 42> pieces{};
  std::int64_t done = 0;
  for (std::int64_t first = 0; first < leaves_; first += round_leaves_) {
    const std::int64_t count = std::min(round_leaves_, leaves_ - first);
    sum_leaves(first, first + count, reinterpret_cast<std::byte*>(sums));
    // Each piece's sum replaces its first leaf's.
    team_.for_each(ceil_div(count, kPieceLeaves), [&](std::int64_t piece, int /*worker*/) {
      typename Op::Value* const leaves = sums + piece * kPieceLeaves;
      const auto length = static_cast<int>(std::min<std::int64_t>(kPieceLeaves, count - piece * kPieceLeaves));
      kernels_.along({Reduction::sum, Op::kWide ? DType::f64 : DType::f32, leaves, 1, 0, length}, leaves);
    });
    for (std::int64_t leaf = 0; leaf < count; leaf += kPieceLeaves) pieces.push(done++, sums[leaf]);
  }
  Op::store(problem_, 0, pieces.total(done));
}

void TransposedSum::sum_leaves(std::int64_t first, std::int64_t end, std::byte* sums) const {
  const int bits = band_.leaf_bits;
  const std::int64_t length = band_.row_length;
  // Rows count through the whole stack. Bands of short rows start and end on a multiple of a leaf's length.
  const int unit = band_.has_short_rows ? 1 << bits : 1;
  const std::int64_t first_row = (first << bits) / length / unit * unit;
  const std::int64_t last_row = ((end - 1) << bits) / length;
  const std::int64_t end_row = round_up(last_row + 1, unit);
  const std::int64_t first_matrix = first_row / matrix_rows_;
  const std::int64_t matrices = last_row / matrix_rows_ + 1 - first_matrix;

  // Tall bands read long runs of memory, and wide ones read little twice. Threads first share the columns.
  const std::int64_t wanted = problem_.shares > 0 ? problem_.shares : team_.workers() == 1 ? 1 : 4 * team_.workers();
  const std::int64_t rows = std::min(matrix_rows_, end_row - first_row);
  std::int64_t band_rows = Band::kMaxRows * sizeof(float) / sum_bytes_;
  const auto count_bands = [&] { return matrices * ceil_div(rows, band_rows); };
  const std::int64_t band_cols =
      round_up(std::max<std::int64_t>(ceil_div(length, ceil_div(wanted, count_bands())), 16 << bits), 1 << bits);
  const std::int64_t across = ceil_div(length, band_cols);
  while (band_rows > 128 && count_bands() * across < wanted) band_rows /= 2;
  const std::int64_t down = ceil_div(rows, band_rows);

  team_.for_each(matrices * down * across, [&](std::int64_t task, int /*worker*/) {
    const std::int64_t matrix = first_matrix + task / across / down;
    const std::int64_t matrix_end = (matrix + 1) * matrix_rows_;
    const std::int64_t row =
        std::max(round_up(matrix * matrix_rows_, unit), first_row) + task / across % down * band_rows;
    const std::int64_t col = task % across * band_cols;
    Band band = band_;
    band.start = row * length + col;
    band.rows =
        static_cast<int>(std::clamp<std::int64_t>(std::min(matrix_end / unit * unit, end_row) - row, 0, band_rows));
    band.cols = std::min(band_cols, length - col);
    band.first_leaf = first;
    band.end_leaf = std::min(end, matrix_end / unit * unit * length >> bits);
    if (band.rows > 0) kernels_.leaves(band, sums);
    if (task % (down * across) != 0) return;
    const std::int64_t seam_end = std::min(end, ceil_div(round_up(matrix_end, unit) * length, 1 << bits));
    for (std::int64_t leaf = std::max(first, band.end_leaf); leaf < seam_end; ++leaf) {
      sum_gathered_leaf(leaf, sums + (leaf - first) * sum_bytes_);
    }
  });
}

void TransposedSum::sum_gathered_leaf(std::int64_t leaf, std::byte* sum) const {
  alignas(64) std::byte copy[sizeof(double) << Band::kMaxLeafBits];
  const std::int64_t start = leaf << band_.leaf_bits;
  const auto length = static_cast<int>(std::min<std::int64_t>(1 << band_.leaf_bits, problem_.along.count - start));
  gather(problem_.input, size_of(problem_.dtype), problem_.along, 0, start, length, copy);
  kernels_.along({Reduction::sum, problem_.dtype, copy, 1, 0, length}, sum);
}

}  // namespace halftile::detail::cpu
