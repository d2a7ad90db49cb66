#include "cpu/matmul/blocking.hpp"

#include <algorithm>
#include <limits>

namespace halftile::detail::cpu {
namespace {

using kernel::ceil_div;
using kernel::round_up;

// Reading an element of A or packing one of B takes about as long as this many multiply-adds.
constexpr double kElementCost = 8;
constexpr double kNanosecondsPerMultiplyAdd = 0.02;

/// Multiply-adds, or their equivalent, for each step along K.
double cost(std::int64_t rows, std::int64_t cols) {
  return (static_cast<double>(rows) + kElementCost) * (static_cast<double>(cols) + kElementCost);
}

/// The same on AMX, beside which packing B is dear. Much of the time to read A is hidden.
double amx_cost(std::int64_t rows, std::int64_t cols) {
  constexpr double kACost = 128;
  constexpr double kBCost = 256;
  return (static_cast<double>(rows) + kBCost) * (static_cast<double>(cols) + kACost) - kACost * kBCost;
}

template <class View>
void clear_unused_strides(View& view) {
  if (view.rows <= 1 || view.cols == 0) view.row_stride = 0;
  if (view.cols <= 1 || view.rows == 0) view.col_stride = 0;
}

/// Makes A the larger operand, which is streamed. If both are large or alike, the accumulators follow D's order.
Problem orient(Problem problem, bool acc_is_column_major) {
  constexpr std::int64_t kLarge = 512;
  for (Factor* factor : {&problem.a, &problem.b}) clear_unused_strides(*factor);
  for (ConstMatrixView* term : {&problem.epilogue.addend, &problem.epilogue.bias}) clear_unused_strides(*term);
  clear_unused_strides(problem.d);
  if (problem.a.is_packed()) return problem;
  const std::int64_t shorter = std::min(problem.m(), problem.n());
  const bool either = shorter >= kLarge || std::max(problem.m(), problem.n()) <= 2 * shorter;
  const bool against_d = (acc_is_column_major ? problem.d.col_stride : problem.d.row_stride) == 1;
  return (either ? against_d : problem.m() < problem.n()) ? problem.transposed() : problem;
}

const Method& choose(const Problem& problem, const AmxMethods& methods) {
  if (problem.b.dtype == DType::int8) return methods.int8;
  if (problem.b.dtype == DType::f16) return is_code(problem.a.dtype) ? methods.codes_by_f16 : methods.f16;
  if (!is_code(problem.a.dtype)) return methods.bf16;
  // To scale the sums of each group costs more with every token, and to scale the weights does not.
  constexpr std::int64_t kManyTokens = 192;
  const bool has_groups = problem.quantization.a.granularity.scale_cols(problem.k()) > 1;
  const bool rounds = has_groups && problem.b.dtype == DType::bf16 && problem.n() >= kManyTokens;
  return rounds ? methods.values_by_bf16 : methods.codes_by_bf16;
}

const Method& choose(const Problem& problem, const QuantizedMethods& methods) {
  const bool sparse = problem.a.sparsity == Sparsity::two_of_four;
  if (methods.int8.exists() && problem.b.dtype == DType::int8 && problem.k() <= kMaxInt8Depth) return methods.int8;
  const bool has_digits = problem.n() == 1 && problem.b.dtype != DType::f32;
  const Method& int4 = sparse ? methods.sparse_int4 : methods.int4;
  if (int4.exists() && problem.a.dtype == DType::int4 && has_digits) return int4;
  return problem.n() <= (sparse ? methods.sparse_narrow_cols : methods.narrow_cols) ? methods.narrow : methods.wide;
}

const Method& choose(const Problem& problem, const Methods& methods) {
  if (methods.amx.bf16.exists()) return choose(problem, methods.amx);
  constexpr std::int64_t kDeep = 512;  // Enough to repay adding up the lanes of a dot product
  const bool sparse = problem.a.sparsity == Sparsity::two_of_four;
  if (is_code(problem.a.dtype)) return choose(problem, methods.quantized);
  if (sparse) return problem.n() <= methods.permute_cols ? methods.sparse_permute : methods.sparse_wide;
  if (is_column_major(problem.a)) {
    return problem.n() <= methods.axpy_cols ? methods.dense_axpy : methods.dense_outer_columns;
  }
  const int dot_cols = problem.k() >= kDeep ? methods.deep_dot_cols : methods.dot_cols;
  return problem.n() <= dot_cols ? methods.dense_dot : methods.dense_outer_rows;
}

/// The size of each of `count` nearly equal pieces.
int piece(std::int64_t size, std::int64_t count, int unit) {
  return static_cast<int>(round_up(ceil_div(size, count), unit));
}

/// Depends on the problem alone, as it decides the order of additions.
int block_depth(const Problem& problem, const Method& method) {
  const std::int64_t cols = std::min<std::int64_t>(problem.n(), method.max_cols);
  const std::int64_t most = std::min<std::int64_t>(method.max_depth, method.max_b_values / cols);
  const std::int64_t k = std::max<std::int64_t>(problem.k(), 1);
  return piece(k, ceil_div(k, most / kDepthUnit * kDepthUnit), kDepthUnit);
}

}  // namespace

double nanoseconds(const Problem& problem, const Methods& methods) {
  constexpr double kSavedByAmx = 0.9;  // Of the multiply-adds. Elements take as long to move.
  const auto k = static_cast<double>(problem.k());
  const double multiply_adds = static_cast<double>(problem.m()) * static_cast<double>(problem.n()) * k;
  const double saved = methods.amx.bf16.exists() ? kSavedByAmx * multiply_adds : 0;
  return (cost(problem.m(), problem.n()) * (k + kElementCost) - saved) * kNanosecondsPerMultiplyAdd;
}

Blocking::Blocking(const Problem& given, const Methods& methods, const Context& context)
    : problem(orient(given, methods.amx.bf16.exists())),
      method(choose(problem, methods)),
      team(context, nanoseconds(problem, methods)),
      depth(block_depth(problem, method)) {
  // Of the grids that give each worker about the same number of tiles, take the one that ends soonest.
  const std::int64_t workers = team.workers();
  const std::int64_t min_down = ceil_div(problem.m(), most_rows());
  const std::int64_t min_across = ceil_div(problem.n(), method.max_cols);
  const std::int64_t max_across = std::min(min_across + workers - 1, ceil_div(problem.n(), method.col_unit));
  const auto tile_cost = methods.amx.bf16.exists() ? amx_cost : cost;
  double best = std::numeric_limits<double>::infinity();
  for (std::int64_t across = min_across; across <= max_across; ++across) {
    const int rows = piece(problem.m(), round_up(min_down * across, workers) / across, method.row_unit);
    const int cols = piece(problem.n(), across, method.col_unit);
    const std::int64_t rounds = ceil_div(ceil_div(problem.m(), rows) * ceil_div(problem.n(), cols), workers);
    if (const double time = static_cast<double>(rounds) * tile_cost(rows, cols); time < best) {
      best = time;
      tile_rows = rows;
      tile_cols = cols;
    }
  }
}

std::int64_t Blocking::most_rows() const {
  if (!method.has_tall_tiles) return is_exact() ? method.max_rows / 2 : method.max_rows;
  if (!keeps_accumulators() && !problem.batch.is_gated) return 1 << 30;
  const std::int64_t cols = round_up(std::min<std::int64_t>(problem.n(), method.max_cols), method.col_unit);
  return method.max_rows * (method.max_cols / cols);
}

std::int64_t Blocking::b_words() const {
  const std::int64_t cols = method.acc_is_column_major ? std::min<std::int64_t>(tile_cols, problem.n()) : tile_cols;
  return method.packed_b_words(depth, cols + method.spare_cols);
}

int Blocking::acc_stride() const {
  // An odd number of cache lines spreads the accumulators over the cache sets.
  const int length = method.acc_is_column_major ? method.a_block_rows : tile_cols;
  return round_up(is_exact() ? 2 * length : length, kCacheLineWords) | kCacheLineWords;
}

std::int64_t Blocking::block_acc_words() const {
  const int cols = tile_cols + int{method.sums_integers};
  return std::int64_t{acc_stride()} * (method.acc_is_column_major ? cols : method.a_block_rows);
}

std::int64_t Blocking::worker_words() const {
  const int strips = keeps_accumulators() ? ceil_div(tile_rows, method.a_block_rows) : 1;
  return b_words() + method.scratch_words + strips * block_acc_words();
}

}  // namespace halftile::detail::cpu
