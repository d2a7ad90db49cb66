// Quantises a matrix: a team of threads finds the range of a block, chooses its scale, and encodes it out of the cache.
//
// A block of many rows that is too large for one team is cut into slices of rows, and takes two passes. The first half
// of the thread blocks to start leave each slice's range in scratch memory, and the others wait for that and encode.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>
#include <halftile/kernel/arrival.hpp>
#include <halftile/kernel/epilogue.hpp>
#include <halftile/kernel/reduce.hpp>

#include "core/quantizer.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

class QuantizeKernel {
  using Range = detail::Range;
  using Run = kernel::detail::Run;

 public:
  static constexpr int kThreads = 256;

  explicit QuantizeKernel(const detail::QuantizeProblem& problem)
      : problem_(problem), runs_across_(kernel::ceil_div(problem.out.block_cols, Run::kLength)) {
    constexpr std::int64_t kMostRunsInOnePass = 8192;
    const std::int64_t rows = problem.out.block_rows;
    const bool is_cut = rows * runs_across_ > (problem.given_scales ? kThreads : kMostRunsInOnePass);
    const std::int64_t least_rows = kernel::ceil_div(std::int64_t{kThreads}, runs_across_);
    slice_rows_ = is_cut ? std::min(rows, std::max(least_rows, kernel::ceil_div(rows, kMaxSlices))) : rows;
    slices_ = static_cast<int>(kernel::ceil_div(rows, slice_rows_));
    const auto runs = static_cast<unsigned>(std::min<std::int64_t>(slice_rows_ * runs_across_, kThreads));
    team_bits_ = std::countr_zero(std::bit_ceil(runs));
    teams_ = problem.out.scales.rows * problem.out.scales.cols * slices_;
  }

  /// There are two passes if this is not 0.
  [[nodiscard]] std::size_t scratch_bytes() const {
    return slices_ == 1 || problem_.given_scales ? 0 : kCounterBytes + teams_ * sizeof(Range);
  }

  /// `scratch` is null if it needs none.
  void launch(std::byte* scratch, void* stream) {
    constexpr std::int64_t kMaxBlocks = 1 << 20;  // They fill any GPU, and stay within HIP's 2^32 threads.
    scratch_ = scratch;
    const std::int64_t wanted = kernel::ceil_div(teams_, kThreads >> team_bits_);
    const std::int64_t blocks = scratch == nullptr ? std::min(wanted, kMaxBlocks) : 2 * std::min(wanted, kMaxSlices);
    kernel::launch_early(*this, {static_cast<int>(blocks), kReduceBytes + 4}, stream);
  }

  HALFTILE_DEVICE void operator()() const {
    kernel::wait_for_earlier_kernels();
    kernel::allow_next_kernel();
    const Share share = take_share();
    const std::int64_t teams_in_block = kThreads >> team_bits_;
    for (std::int64_t first = share.index * teams_in_block; first < teams_; first += share.count * teams_in_block) {
      quantize(slice_of(first + (kernel::thread_index() >> team_bits_)), share.pass);
    }
    if (share.pass == Pass::ranges) static_cast<void>(counter(kFinished).arrive(kernel::block_count(), kReduceBytes));
  }

 private:
  static constexpr std::int64_t kMaxSlices = 1024;
  static constexpr int kReduceBytes = kernel::block_reduce_bytes<Range>(kThreads);
  static constexpr std::size_t kCounterBytes = 16;

  enum class Pass : std::uint8_t { whole, ranges, codes };
  enum Counter : std::uint8_t { kStarted, kFinished };

  /// A thread block's place among those of its pass.
  struct Share {
    Pass pass;
    int index;
    int count;
  };

  /// Scratch memory holds the two counters, then the ranges.
  [[nodiscard]] HALFTILE_DEVICE kernel::detail::ArrivalCounter counter(Counter which) const {
    return kernel::detail::ArrivalCounter(reinterpret_cast<std::uint64_t*>(scratch_) + which);
  }
  [[nodiscard]] HALFTILE_DEVICE Range* ranges() const { return reinterpret_cast<Range*>(scratch_ + kCounterBytes); }

  /// In the second pass, it returns when the first has ended.
  [[nodiscard]] HALFTILE_DEVICE Share take_share() const {
    const int blocks = kernel::block_count();
    if (scratch_ == nullptr) return {Pass::whole, kernel::block_index(), blocks};
    counter(kStarted).prepare();
    counter(kFinished).prepare();
    const int half = blocks / 2;
    const int turn = counter(kStarted).arrive(blocks, kReduceBytes);
    if (turn < half) return {Pass::ranges, turn, half};
    counter(kFinished).wait_for(half);
    static_cast<void>(counter(kFinished).arrive(blocks, kReduceBytes));
    return {Pass::codes, turn - half, half};
  }

  /// A team past the last has no rows, but still takes part in the barriers.
  struct Slice {
    bool exists;
    std::int64_t team;
    std::int64_t i;  ///< Of its block.
    std::int64_t j;
    int index;  ///< In its block.
    std::int64_t first_row;
    std::int64_t end_row;
  };

  [[nodiscard]] HALFTILE_DEVICE int member() const { return kernel::thread_index() & ((1 << team_bits_) - 1); }

  [[nodiscard]] HALFTILE_DEVICE Slice slice_of(std::int64_t team) const {
    if (team >= teams_) return {};
    const detail::QuantizedTarget& out = problem_.out;
    const std::int64_t block = team / slices_;
    const std::int64_t i = block / out.scales.cols;
    const auto index = static_cast<int>(team - block * slices_);
    const std::int64_t first = i * out.block_rows + index * slice_rows_;
    const std::int64_t block_end = std::min((i + 1) * out.block_rows, out.codes.rows);
    const std::int64_t end = std::min(first + slice_rows_, block_end);
    return {true, team, i, block - i * out.scales.cols, index, first, end};
  }

  /// Calls `body(run, values)` for this thread's runs of a slice. Values past a run's end are zeros.
  template <class Body>
  HALFTILE_DEVICE void for_each_run(const Slice& slice, Body body) const {
    const std::int64_t first_col = slice.j * problem_.out.block_cols;
    const std::int64_t end_col = std::min(first_col + problem_.out.block_cols, problem_.values.cols);
    for (std::int64_t index = member(); index < (slice.end_row - slice.first_row) * runs_across_;
         index += 1 << team_bits_) {
      const std::int64_t row = slice_rows_ == 1 ? 0 : index / runs_across_;
      const std::int64_t col = first_col + (index - row * runs_across_) * Run::kLength;
      if (col >= end_col) continue;
      const Run run{slice.first_row + row, col, static_cast<int>(std::min(std::int64_t{Run::kLength}, end_col - col)),
                    false};
      Run::Values values = {};
      run.load(problem_.values, [&](int i, float value) { values[i] = value; });
      body(run, values);
    }
  }

  /// Of the slice, or in the second pass of its block.
  [[nodiscard]] HALFTILE_DEVICE Range find_range(const Slice& slice, Pass pass) const {
    Range range;
    if (pass == Pass::codes) {
      for (int i = member(); slice.exists && i < slices_; i += 1 << team_bits_) {
        range = range.merged(ranges()[slice.team - slice.index + i]);
      }
    } else {
      for_each_run(slice, [&](const Run& /*run*/, const Run::Values& values) {
        HALFTILE_UNROLL
        for (const float value : values) range = range.merged(Range::of(value));
      });
    }
    return kernel::block_reduce(
        range, [](Range x, Range y) { return x.merged(y); }, 1 << team_bits_);
  }

  HALFTILE_DEVICE void quantize(const Slice& slice, Pass pass) const {
    detail::Scale scale;
    if (problem_.given_scales) {
      if (slice.exists) scale = problem_.stored_scale(slice.i, slice.j);
    } else {
      const Range range = find_range(slice, pass);
      const bool leads = slice.exists && member() == 0;
      if (pass == Pass::ranges) {
        if (leads) ranges()[slice.team] = range;
        return;
      }
      scale = problem_.choose_scale(range);
      if (leads && slice.index == 0) problem_.out.set_scale(slice.i, slice.j, scale);
    }
    if (problem_.row_scales.data != nullptr) {
      for (std::int64_t row = slice.first_row + member(); row < slice.end_row; row += 1 << team_bits_) {
        *kernel::address<float>(problem_.row_scales, row, 0) = scale.factor;
      }
      kernel::barrier();  // A NaN comes after, and so stays.
    }
    for_each_run(slice, [&](const Run& run, const Run::Values& values) { encode(run, values, scale); });
  }

  HALFTILE_DEVICE void encode(const Run& run, const Run::Values& values, detail::Scale scale) const {
    const MatrixView& codes = problem_.out.codes;
    std::uint64_t bytes = 0;
    bool all_finite = true;
    HALFTILE_UNROLL
    for (int i = 0; i < Run::kLength; ++i) {
      bytes |= std::uint64_t{static_cast<std::uint8_t>(scale.encode(codes.dtype, values[i]))} << (8 * i);
      all_finite = all_finite && detail::is_finite(values[i]);
    }
    if (!all_finite && problem_.row_scales.data != nullptr) {
      *kernel::address<float>(problem_.row_scales, run.row, 0) = detail::kNaN;
    }
    auto* first = kernel::address<std::uint8_t>(codes, run.row, run.col);
    if (run.count == Run::kLength && codes.col_stride == 1 && reinterpret_cast<std::uintptr_t>(first) % 8 == 0) {
      *reinterpret_cast<std::uint64_t*>(first) = bytes;
      return;
    }
    for (int i = 0; i < run.count; ++i) first[i * codes.col_stride] = static_cast<std::uint8_t>(bytes >> (8 * i));
  }

  detail::QuantizeProblem problem_;
  std::int64_t runs_across_;  ///< A row of a block.
  std::int64_t slice_rows_;
  int slices_;     ///< Of a block.
  int team_bits_;  ///< A team has 2 to this power threads.
  std::int64_t teams_;
  std::byte* scratch_ = nullptr;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
