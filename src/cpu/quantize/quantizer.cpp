// Quantises and dequantises, a row at a time.
#include "cpu/quantize/quantizer.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

Team team_for(const ConstMatrixView& matrix, const Context& context) {
  constexpr double kNanosecondsPerElement = 3;
  return {context, static_cast<double>(matrix.rows) * static_cast<double>(matrix.cols) * kNanosecondsPerElement};
}

/// The columns of block j.
template <class View>
auto columns(const Parts<View>& parts, std::int64_t j) {
  return std::pair(j * parts.block_cols, std::min((j + 1) * parts.block_cols, parts.codes.cols));
}

Range range_in_row(const QuantizeProblem& problem, std::int64_t row, std::int64_t j) {
  Range range;
  for (auto [col, end] = columns(problem.out, j); col < end; ++col) {
    range = range.merged(Range::of(kernel::load_float(problem.values, row, col)));
  }
  return range;
}

/// The problem is a copy, as a store of a byte could otherwise change it, for all the compiler knows.
void encode_row(const QuantizeProblem problem, std::int64_t row) {
  const QuantizedTarget& out = problem.out;
  for (std::int64_t j = 0; j < out.scales.cols; ++j) {
    const Scale scale = out.scale(row / out.block_rows, j);
    bool all_finite = true;
    for (auto [col, end] = columns(out, j); col < end; ++col) {
      const float value = kernel::load_float(problem.values, row, col);
      all_finite &= is_finite(value);
      *kernel::address<Code>(out.codes, row, col) = scale.encode(out.codes.dtype, value);
    }
    if (problem.row_scales.data != nullptr)
      kernel::store_float(problem.row_scales, row, 0, all_finite ? scale.factor : kNaN);
  }
}

void choose_scales(const QuantizeProblem& problem, const Team& team) {
  const QuantizedTarget& out = problem.out;
  if (out.scales.rows == 1 && out.scales.cols == 1) {
    std::vector<Range> ranges(team.workers());
    team.for_each(out.codes.rows, [&](std::int64_t row, int worker) {
      ranges[worker] = ranges[worker].merged(range_in_row(problem, row, 0));
    });
    for (const Range range : ranges) ranges[0] = ranges[0].merged(range);
    return out.set_scale(0, 0, problem.choose_scale(ranges[0]));
  }
  team.for_each(out.scales.rows, [&](std::int64_t i, int /*worker*/) {
    const std::int64_t end = std::min((i + 1) * out.block_rows, out.codes.rows);
    for (std::int64_t j = 0; j < out.scales.cols; ++j) {
      Range range;
      for (std::int64_t row = i * out.block_rows; row < end; ++row) range = range.merged(range_in_row(problem, row, j));
      out.set_scale(i, j, problem.choose_scale(range));
    }
  });
}

class CpuQuantizer final : public Quantizer {
 public:
  [[nodiscard]] std::optional<std::int64_t> find(const Search& search, const Context& context) const override {
    std::atomic<std::int64_t> least = INT64_MAX;
    team_for(search.in.codes, context).for_each(search.in.codes.rows, [&](std::int64_t row, int /*worker*/) {
      std::int64_t seen = least;
      if (row * search.in.codes.cols > seen) return;
      std::int64_t found = -1;
      for (std::int64_t group = 0; group < search.groups() && found < 0; ++group) found = search(row, group);
      while (found >= 0 && found < seen && !least.compare_exchange_weak(seen, found)) continue;
    });
    return least == INT64_MAX ? std::nullopt : std::optional<std::int64_t>(least);
  }

  [[nodiscard]] std::size_t scratch_bytes(const QuantizeProblem& /*problem*/) const override { return 0; }

  void quantize(const QuantizeProblem& problem, const Context& context) const override {
    const Team team = team_for(problem.values, context);
    if (!problem.given_scales) choose_scales(problem, team);
    team.for_each(problem.values.rows, [&](std::int64_t row, int /*worker*/) { encode_row(problem, row); });
  }

  void dequantize(const QuantizedSource& source, const MatrixView& out, const Context& context) const override {
    team_for(out, context).for_each(out.rows, [source, out](std::int64_t row, int /*worker*/) {
      for (std::int64_t j = 0; j < source.scales.cols; ++j) {
        const Scale scale = source.scale(row / source.block_rows, j);
        for (auto [col, end] = columns(source, j); col < end; ++col) {
          kernel::store_float(out, row, col, scale.decode(source.codes.dtype, source.code(row, col)));
        }
      }
    });
  }
};

}  // namespace

std::unique_ptr<Quantizer> make_quantizer() { return std::make_unique<CpuQuantizer>(); }

}  // namespace halftile::detail::cpu
