// How a consumer finds the scales and zero points of a thread's two rows in a stage's records. There is a reader for
// any format, and a faster one for each usual format. Each names its expansion.
//
// `load` is apart from `decode`, so that the wait for shared memory can be hidden.
#pragma once

#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"
#include "gpu/hopper/expansion.cuh"

namespace halftile::gpu::hopper {

/// What the readers need to know of a weight.
struct GroupLayout {
  explicit GroupLayout(const Problem& problem) : GroupLayout(problem, QuantizedPacking(problem.weight())) {}

  /// The reciprocal of a row's scale, which its groups' scales are multiplied by.
  [[nodiscard]] HALFTILE_DEVICE float row_factor(std::int64_t weight, int row) const {
    if (row_powers == nullptr) return 1;
    return __uint_as_float(0x7f000000 - moved(row_powers, weight)[min(row, last_row)]);
  }

  /// The offset of column k + col's record, in a stage that starts at k. Past K any bits will do: an expansion keeps
  /// its weights finite, and B is zero there.
  [[nodiscard]] HALFTILE_DEVICE int record_at(int k, int col) const {
    return col == 0 ? 0 : static_cast<int>(cols.quotient(k + col) - cols.quotient(k)) * record_bytes;
  }

  const std::uint32_t* row_powers;  ///< The bits of the row scales, or null if a row has one group.
  const int* has_wide_rows;
  int last_row;
  kernel::detail::Divisor cols;
  ScaleRecord record;
  int record_bytes;
  std::uint32_t scale_bytes[2];  ///< Selectors that bring each row's scale to the top of a word.

 private:
  GroupLayout(const Problem& problem, const QuantizedPacking& packing)
      : row_powers(packing.groups > 1 ? static_cast<const std::uint32_t*>(problem.a.data) : nullptr),
        has_wide_rows(static_cast<const int*>(problem.a.data) + packing.has_wide_rows / sizeof(int)),
        last_row(static_cast<int>(problem.m() - 1)),
        cols(static_cast<unsigned>(packing.group_cols)),
        record(packing.record),
        record_bytes(record.bytes()) {
    for (int half = 0; half < 2; ++half) {
      const int first_byte = record.is_shared ? 0 : half * record.scale_bytes();
      scale_bytes[half] =
          record.scale_dtype == DType::f32 ? 0x3210 + 0x1111 * first_byte : 0x1044 + 0x1100 * first_byte;
    }
  }
};

/// The factors of a thread's rows, in each of its consumer's bands.
template <int kBands>
struct RowFactors {
  HALFTILE_DEVICE RowFactors(const GroupLayout& layout, int first_row, const Bands& bands) {
    HALFTILE_UNROLL
    for (int i = 0; i < 2 * kBands; ++i)
      items[i / 2][i % 2] = layout.row_factor(bands.offsets[i / 2], first_row + bands.row(i));
  }

  float items[kBands][2];
};

/// Types and zero points are run-time values. Nothing here branches on them, which would hold up the expansion.
template <DType kCode, class T, int kBands>
class AnyGroups {
 public:
  using Expansion = TwoStepExpansion<kCode, T>;

  struct Bits {
    std::uint32_t low;
    std::uint32_t high;
    std::uint32_t zero_points;
  };

  HALFTILE_DEVICE AnyGroups(const GroupLayout& layout, RowFactors<kBands> factors)
      : layout_(layout),
        factors_(factors),
        scales_(layout.record.scale_offset(accumulator_row())),
        zero_points_(layout.record.zero_point_offset(accumulator_row())) {}

  [[nodiscard]] HALFTILE_DEVICE Bits load(int record, int /*thread*/) const {
    using kernel::load_shared;
    return {load_shared<std::uint32_t>(record + scales_),
            layout_.record.scale_dtype == DType::f32 ? load_shared<std::uint32_t>(record + scales_ + 4) : 0,
            layout_.record.zero_points ? std::uint32_t{load_shared<std::uint16_t>(record + zero_points_)} : 0};
  }

  [[nodiscard]] HALFTILE_DEVICE GroupPairs decode(Bits bits, int band) const {
    float scales[2];
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t own = permute_bytes(bits.low, bits.high, layout_.scale_bytes[half]);
      const float scale =
          layout_.record.scale_dtype == DType::f16 ? kernel::unpack_pair<kernel::Half>(own, 1) : __uint_as_float(own);
      scales[half] = scale * factors_.items[band][half];
    }
    return Expansion::group_of(scales, bits.zero_points);
  }

 private:
  const GroupLayout& layout_;
  RowFactors<kBands> factors_;
  int scales_;  ///< Where this thread's are in a record.
  int zero_points_;
};

/// The usual int4: scales of the activations' type, and no zero points. In f16, no row may be wide.
template <class T, int kBands>
class SymmetricGroups {
 public:
  using Expansion = FusedExpansion<T>;
  using Bits = std::uint32_t;

  HALFTILE_DEVICE SymmetricGroups(const GroupLayout& /*layout*/, RowFactors<kBands> factors) {
    HALFTILE_UNROLL
    for (int i = 0; i < kBands; ++i) factors_[i] = kernel::pack_pair<T>(factors.items[i][0], factors.items[i][1]);
  }

  /// Four threads have the same rows.
  static HALFTILE_DEVICE Bits load(int record, int thread) { return kernel::load_shared<Bits>(record + (thread & ~3)); }

  [[nodiscard]] HALFTILE_DEVICE GroupPairs decode(Bits scales, int band) const {
    return Expansion::group_of(kernel::multiply_pairs<T>(scales, factors_[band]));
  }

 protected:
  std::uint32_t factors_[kBands];
};

/// The same with zero points, as AWQ's checkpoints have.
template <class T, int kBands>
class AsymmetricGroups : SymmetricGroups<T, kBands> {
  using Scales = SymmetricGroups<T, kBands>;

 public:
  using Expansion = TwoStepExpansion<DType::int4, T>;

  struct Bits {
    std::uint32_t scales;
    std::uint32_t zero_points;
  };

  using Scales::Scales;

  static HALFTILE_DEVICE Bits load(int record, int thread) {
    constexpr int kZeroPoints = kBlockRows * sizeof(T);
    return {Scales::load(record, thread), kernel::load_shared<std::uint16_t>(record + kZeroPoints + (thread >> 2) * 2)};
  }

  [[nodiscard]] HALFTILE_DEVICE GroupPairs decode(Bits bits, int band) const {
    return Expansion::group_of(kernel::multiply_pairs<T>(bits.scales, this->factors_[band]), bits.zero_points);
  }
};

/// The usual 8-bit weight, whose one scale for each row is left to the epilogue.
template <DType kCode, class T, int kBands>
struct NoGroups {
  using Expansion = PlainExpansion<kCode, T>;
  struct Bits {};

  HALFTILE_DEVICE NoGroups(const GroupLayout& /*layout*/, RowFactors<kBands> /*factors*/) {}

  static HALFTILE_DEVICE Bits load(int /*record*/, int /*thread*/) { return {}; }
  static HALFTILE_DEVICE GroupPairs decode(Bits /*bits*/, int /*band*/) { return {}; }
};

}  // namespace halftile::gpu::hopper
