// Quantises and dequantises, a row at a time.
#include "cpu/quantize/quantizer.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/common/runs.hpp"
#include "cpu/isa/isa.hpp"
#include "host/team.hpp"

namespace halftile::detail::cpu {
namespace {

Team team_for(const ConstMatrixView& matrix, const Context& context) {
  constexpr double kNanosecondsPerElement = 1;
  return {context, static_cast<double>(matrix.rows) * static_cast<double>(matrix.cols) * kNanosecondsPerElement};
}

constexpr int kRunCols = 256;

#ifdef __x86_64__
/// A copy of `body` and all that it calls, for AVX2. This file fuses no multiply-add, so it computes the same bits.
template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Body& body) {
  body();
}

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void with_avx512(const Body& body) {
  body();
}
#endif

/// A layer quantises its activations in every call, so their loops take the wider vectors.
template <class Body>
void vectorised(const Body& body) {
#ifdef __x86_64__
  if (best_isa() >= Isa::avx512) return with_avx512(body);
  if (best_isa() >= Isa::avx2) return with_avx2(body);
#endif
  body();
}

/// Calls `body(col, count)` for each run of the columns that block j has, if blocks are this wide.
template <class Body>
void for_each_run(const ConstMatrixView& matrix, std::int64_t block_cols, std::int64_t j, const Body& body) {
  const std::int64_t end = std::min((j + 1) * block_cols, matrix.cols);
  for (std::int64_t col = j * block_cols; col < end; col += kRunCols)
    body(col, static_cast<int>(std::min<std::int64_t>(kRunCols, end - col)));
}

bool all_finite(const float* values, int count) {
  int finite = 0;
  for (int i = 0; i < count; ++i) finite += is_finite(values[i]) ? 1 : 0;
  return finite == count;
}

/// Merges `Range::of` each. It compares magnitudes by their bits, as a compiler may reorder only integers.
Range range_of(const float* values, int count) {
  std::int32_t low = 0;
  std::int32_t high = 0;
  for (int i = 0; i < count; ++i) {
    const auto bits = kernel::bit_cast<std::int32_t>(values[i]);
    const std::int32_t magnitude = (bits & INT32_MAX) < 0x7f800000 ? bits & INT32_MAX : 0;
    low = std::max(low, magnitude & bits >> 31);
    high = std::max(high, magnitude & ~(bits >> 31));
  }
  return {-kernel::bit_cast<float>(low), kernel::bit_cast<float>(high), all_finite(values, count)};
}

Range range_in_row(const QuantizeProblem& problem, std::int64_t row, std::int64_t j) {
  Range range;
  vectorised([&] {
    for_each_run(problem.values, problem.out.block_cols, j, [&](std::int64_t col, int count) {
      float values[kRunCols];
      read_floats(problem.values, row, col, count, values);
      range = range.merged(range_of(values, count));
    });
  });
  return range;
}

void encode_row(const QuantizeProblem& problem, std::int64_t row) {
  const QuantizedTarget& out = problem.out;
  const bool wants_row_scale = problem.row_scales.data != nullptr;
  for (std::int64_t j = 0; j < out.scales.cols; ++j) {
    const Scale scale = problem.stored_scale(row / out.block_rows, j);
    bool finite = true;
    for_each_run(problem.values, out.block_cols, j, [&](std::int64_t col, int count) {
      float values[kRunCols];
      Code codes[kRunCols];
      read_floats(problem.values, row, col, count, values);
      encode_floats(out.codes.dtype, scale, values, count, codes);
      write_codes(codes, out.codes, row, col, count);
      if (wants_row_scale) finite &= all_finite(values, count);
    });
    if (wants_row_scale) kernel::store_float(problem.row_scales, row, 0, finite ? scale.factor : kNaN);
  }
}

bool has_only_codes(DType dtype, const Code* codes, int count) {
  std::uint8_t faults = 0;
  for (int i = 0; i < count; ++i)
    faults |= dtype == DType::fp8 ? as_float8(codes[i]).is_nan() : codes[i] < -8 || codes[i] > 7;
  return faults == 0;
}

bool is_two_of_four(DType dtype, Code zero_point, const Code* codes, int count) {
  std::uint8_t non_zeros[kRunCols]{};
  for (int i = 0; i < count; ++i) non_zeros[i] = is_zero(dtype, codes[i], zero_point) ? 0 : 1;
  std::uint8_t faults = 0;
  for (int i = 0; i < kRunCols; i += 4)
    faults |= static_cast<std::uint8_t>(non_zeros[i] + non_zeros[i + 1] + non_zeros[i + 2] + non_zeros[i + 3]) > 2;
  return faults == 0;
}

/// Whether the search would find nothing in a row. That is the usual case, and far quicker to tell than a place.
bool is_surely_clean(const Search& search, std::int64_t row) {
  using Fault = Search::Fault;
  if (search.fault == Fault::not_a_divisor) return false;
  const QuantizedSource& in = search.in;
  const bool has_zero_points = search.fault == Fault::not_two_of_four && in.zero_points.data != nullptr;
  const std::int64_t block_cols = has_zero_points ? in.block_cols : in.codes.cols;
  bool clean = true;
  for (std::int64_t j = 0; clean && j * block_cols < in.codes.cols; ++j) {
    const Code zero_point = has_zero_points ? in.scale(row / in.block_rows, j).zero_point : Code{0};
    for_each_run(in.codes, block_cols, j, [&](std::int64_t col, int count) {
      if (search.fault == Fault::not_finite) {
        float values[kRunCols];
        read_floats(in.codes, row, col, count, values);
        clean &= all_finite(values, count);
      } else {
        Code codes[kRunCols];
        read_codes(in.codes, row, col, count, codes);
        clean &= search.fault == Fault::not_a_code ? has_only_codes(in.codes.dtype, codes, count)
                                                   : is_two_of_four(in.codes.dtype, zero_point, codes, count);
      }
    });
  }
  return clean;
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
      if (row * search.in.codes.cols > seen || is_surely_clean(search, row)) return;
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
    team.for_each(problem.values.rows,
                  [&](std::int64_t row, int /*worker*/) { vectorised([&] { encode_row(problem, row); }); });
  }

  void dequantize(const QuantizedSource& source, const MatrixView& out, const Context& context) const override {
    team_for(out, context).for_each(out.rows, [&](std::int64_t row, int /*worker*/) {
      for (std::int64_t j = 0; j < source.scales.cols; ++j) {
        const Scale scale = source.scale(row / source.block_rows, j);
        for_each_run(out, source.block_cols, j, [&](std::int64_t col, int count) {
          Code codes[kRunCols];
          float values[kRunCols];
          read_codes(source.codes, row, col, count, codes);
          decode_codes(source.codes.dtype, scale, codes, count, values);
          write_floats(values, out, row, col, count);
        });
      }
    });
  }
};

}  // namespace

std::unique_ptr<Quantizer> make_quantizer() { return std::make_unique<CpuQuantizer>(); }

}  // namespace halftile::detail::cpu
