// The MMA policy for a quantised A with a 16-bit B. A warpgroup expands its codes into registers, and `wgmma` takes A
// from there. While one consumer expands, the other's instructions keep the tensor cores busy.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/consumer_work.cuh"
#include "gpu/hopper/expansion.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kKBlocks>
class ExpandingMma {
  using T = Element<kFormats.b.element>;
  using Expand = Expansion<kFormats.a.element, T>;
  static constexpr bool kIsInt4 = kFormats.a.element == DType::int4;
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr int kDepth = kKBlocks * CodeBlock::kSide;
  static constexpr int kBlockBytes = code_bytes(kFormats);
  static constexpr int kValueBytes = code_block(kFormats.a).value_bytes();
  static constexpr int kInstructions = kSparse ? 2 : 4;  ///< For a block.
  /// Blocks that are expanded together, and then multiplied as one `wgmma` group. A dense batch is expanded while the
  /// one before is in flight. A sparse one cannot be, as `wgmma.sp` reads its metadata register after it has issued.
  static constexpr int kBatch = kSparse ? kKBlocks : 1;
  /// The usual group, as far as it lies in a stage.
  static constexpr int kLongGroup = std::min(kDepth, 128);

 public:
  static constexpr bool kMayOverlap = false;

  explicit ExpandingMma(const Problem& problem) : ExpandingMma(problem, QuantizedPacking(problem.weight())) {}

  struct Operands {
    int a;
    std::uint64_t b;

    [[nodiscard]] HALFTILE_DEVICE Operands plus(unsigned bytes) const {
      return {a + static_cast<int>(bytes), advance_descriptor(b, bytes)};
    }
  };

  static HALFTILE_DEVICE Operands operands_at(int a_offset, int b_offset) {
    return {a_offset, describe(b_offset, swizzled_rows())};
  }

  struct Cursor {
    float row_factors[2];  ///< From a group's scale to what `Expansion` takes.
    int scales;            ///< Where this thread's are in a record.
    int zero_points;
    int k;
    int k_step;
  };

  template <int kBlockAccumulators>
  [[nodiscard]] HALFTILE_DEVICE Cursor start(const ConsumerWork& work) const {
    const int row = accumulator_row();
    Cursor cursor{{1, 1},
                  record_.scale_offset(row),
                  record_.zero_point_offset(row),
                  work.first_step * kDepth,
                  work.every * kDepth};
    if (row_powers_ == nullptr) return cursor;
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t power = row_powers_[min(work.corner.row + row + 8 * half, last_row_)];
      cursor.row_factors[half] = __uint_as_float(0x7f000000 - power);  // Its reciprocal.
    }
    return cursor;
  }

  template <int kMBlocks, int kN, int kBlockAccumulators>
  HALFTILE_DEVICE void multiply(Cursor& cursor, Operands at, int b_block_bytes, bool accumulate) const {
    static_assert(kMBlocks == 1, "a consumer expands one band of rows");
    if (has_short_groups_) {
      multiply_stage<kN, 32>(cursor, at, b_block_bytes, accumulate);
    } else {
      multiply_stage<kN, kLongGroup>(cursor, at, b_block_bytes, accumulate);
    }
    cursor.k += cursor.k_step;
  }

  template <int kBlockAccumulators>
  static HALFTILE_DEVICE void finish() {}

 private:
  ExpandingMma(const Problem& problem, const QuantizedPacking& packing)
      : row_powers_(packing.groups > 1 ? static_cast<const std::uint32_t*>(problem.a.data) : nullptr),
        last_row_(static_cast<int>(problem.m() - 1)),
        last_group_(static_cast<unsigned>(packing.groups - 1)),
        group_cols_(static_cast<unsigned>(packing.group_cols)),
        has_short_groups_(packing.groups > 1 && packing.group_cols % kLongGroup != 0),
        record_(packing.record),
        record_bytes_(record_.bytes()) {
    for (int half = 0; half < 2; ++half) {
      const bool is_wide = record_.scale_dtype == DType::f32;
      const int first_byte = record_.is_shared ? 0 : half * record_.scale_bytes();
      scale_bytes_[half] = is_wide ? 0x3210 + 0x1111 * first_byte : 0x1044 + 0x1100 * first_byte;
    }
  }

  /// Without a branch, which would hold up the expansion that waits for it.
  HALFTILE_DEVICE typename Expand::Group read_group(int record, const Cursor& cursor) const {
    using kernel::load_shared;
    const auto low = load_shared<std::uint32_t>(record + cursor.scales);
    const auto high = record_.scale_dtype == DType::f32 ? load_shared<std::uint32_t>(record + cursor.scales + 4) : 0;
    const bool has_zero_points = kFormats.a.element != DType::fp8 && record_.zero_points;
    const char2 zero_points = has_zero_points ? load_shared<char2>(record + cursor.zero_points) : char2{};
    float scales[2];
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const std::uint32_t bits = permute_bytes(low, high, scale_bytes_[half]);
      const float scale =
          record_.scale_dtype == DType::f16 ? kernel::unpack_pair<kernel::Half>(bits, 1) : __uint_as_float(bits);
      scales[half] = scale * cursor.row_factors[half];
    }
    return Expand::group_of(scales, zero_points);
  }

  /// Puts a block's codes where their weights will be: for int4, a word for each instruction.
  static HALFTILE_DEVICE void load_codes(std::uint32_t (&a)[kInstructions][4], std::uint32_t& metadata, int block) {
    using kernel::load_shared;
    const int thread = warpgroup_thread();
    if constexpr (kIsInt4) {
      struct alignas(4 * kInstructions) Words {
        std::uint32_t items[kInstructions];
      };
      const auto words = load_shared<Words>(block + static_cast<int>(sizeof(Words)) * thread);
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kInstructions; ++i) a[i / 4][i % 4] = words.items[i / 4];
      if constexpr (kSparse) metadata = load_shared<std::uint32_t>(block + kValueBytes + 4 * thread);
    } else {
      constexpr CodeBlock kForm = code_block(kFormats.a);
      const int first = block + kForm.value_offset(accumulator_row(), accumulator_col());
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kInstructions; ++i) {
        a[i / 4][i % 4] = load_shared<std::uint16_t>(first + kForm.value_offset(8 * (i % 2), 8 * (i / 2)));
      }
      if constexpr (kSparse) {
        // The metadata is laid out for 8-bit instructions: a word is 32 columns of one row, not 16 of two.
        const auto rows = load_shared<uint2>(block + kValueBytes + 4 * (thread & ~1));
        metadata = permute_bytes(rows.x, rows.y, thread % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
  }

  /// For groups that are multiples of kGroupCols. Past K, the last one goes on.
  template <int kN, int kGroupCols>
  HALFTILE_DEVICE void multiply_stage(const Cursor& cursor, Operands at, int b_block_bytes, bool accumulate) const {
    constexpr int kInstructionCols = CodeBlock::kSide / kInstructions;
    const unsigned first_group = group_cols_.quotient(cursor.k);
    const auto group_at = [&](int col) {
      const unsigned index = col == 0 ? 0 : min(group_cols_.quotient(cursor.k + col), last_group_) - first_group;
      return read_group(at.a + kKBlocks * kBlockBytes + static_cast<int>(index) * record_bytes_, cursor);
    };
    typename Expand::Group group;
    unrolled<kKBlocks / kBatch>([&](auto batch) {
      constexpr int kFirst = decltype(batch)::value * kBatch;
      std::uint32_t a[kBatch][kInstructions][4];
      std::uint32_t metadata[kBatch] = {};
      if constexpr (batch > 1) wgmma_wait<1>();  // There are registers for two batches.
      HALFTILE_UNROLL
      for (int block = 0; block < kBatch; ++block)
        load_codes(a[block], metadata[block], at.a + (kFirst + block) * kBlockBytes);
      HALFTILE_UNROLL
      for (int index = 0; index < kBatch * kInstructions; ++index) {
        const int col = kFirst * CodeBlock::kSide + index * kInstructionCols;
        if (col % kGroupCols == 0) group = group_at(col);
        HALFTILE_UNROLL
        for (int i = 0; i < 4; ++i) {
          std::uint32_t& weights = a[index / kInstructions][index % kInstructions][i];
          weights = Expand::expand(weights, i, group);
          pin(weights);
        }
      }
      wgmma_fence();
      unrolled<kBatch * kInstructions>([&](auto index) {
        constexpr int kBlock = decltype(index)::value / kInstructions;
        constexpr int kIndex = decltype(index)::value % kInstructions;
        const std::uint64_t b =
            advance_descriptor(at.b, (kFirst + kBlock) * b_block_bytes + kIndex * (kLineBytes / kInstructions));
        wgmma_from_registers<T, kN, kSparse, kIndex>(a[kBlock][kIndex], b, metadata[kBlock],
                                                     accumulate || kFirst + index > 0);
      });
      wgmma_commit();
    });
    wgmma_wait<0>();  // Before the two kinds of stage join, or ptxas serialises them.
  }

  const std::uint32_t* row_powers_;  ///< The bits of the row scales, or null if a row has one group.
  int last_row_;
  unsigned last_group_;
  kernel::detail::Divisor group_cols_;
  bool has_short_groups_;  ///< Whether they are no multiple of `kLongGroup`.
  ScaleRecord record_;
  int record_bytes_;
  std::uint32_t scale_bytes_[2];  ///< Selectors that bring each row's scale to the top of a word.
};

}  // namespace halftile::gpu::hopper
