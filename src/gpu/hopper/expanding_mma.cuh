// The MMA policy for a quantised A with a 16-bit B. A warpgroup expands its codes into registers, and `wgmma` takes A
// from there. A stage is cut into batches of instructions, and each is expanded while the one before is in flight.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/hopper/groups.cuh"

namespace halftile::gpu::hopper {

template <Formats kFormats, int kMBlocks, int kKBlocks>
class ExpandingMma {
  using T = Element<kFormats.b.element>;
  static constexpr bool kIsInt4 = kFormats.a.element == DType::int4;
  static constexpr bool kSparse = kFormats.a.sparsity == Sparsity::two_of_four;
  static constexpr bool kMayBeWide = kIsInt4 && kFormats.b.element == DType::f16;
  static constexpr int kDepth = kKBlocks * CodeBlock::kSide;
  static constexpr int kBlockBytes = code_bytes(kFormats);
  static constexpr int kBandBytes = kKBlocks * a_block_bytes(kFormats);
  static constexpr int kValueBytes = code_block(kFormats.a).value_bytes();
  static constexpr int kInstructionCols = kSparse ? 32 : 16;
  static constexpr int kBlockInstructions = CodeBlock::kSide / kInstructionCols;
  static constexpr int kBandInstructions = kKBlocks * kBlockInstructions;
  /// There are registers for two batches, and a stage has at least two.
  static constexpr int kBatch = std::min(kMBlocks * kBandInstructions / 2, 4);
  static constexpr int kBatches = kMBlocks * kBandInstructions / kBatch;
  /// The usual group, as far as it lies in a stage.
  static constexpr int kLongGroup = std::min(kDepth, 128);
  using Any = AnyGroups<kFormats.a.element, T, kMBlocks>;
  using Usual = std::conditional_t<kIsInt4, SymmetricGroups<T, kMBlocks>, NoGroups<kFormats.a.element, T, kMBlocks>>;

 public:
  /// ptxas keeps the A registers of a step in flight for their loop alone, and runs out of them with several loops.
  static constexpr bool kMayOverlap = false;
  /// So the tiled kernel expands the next step's first batch before it waits. The streaming one would then hold its
  /// stages too long.
  static constexpr bool kLooksAhead = kKBlocks == 1;

  explicit ExpandingMma(const Problem& problem)
      : layout_(problem),
        is_usual_(has_usual_scales(problem)),
        is_asymmetric_(problem.quantization.a.zero_points && has_16_bit_groups(problem)),
        has_short_groups_(!has_groups_of_multiples(problem, kLongGroup)) {}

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

  struct Batch {
    std::uint32_t a[kBatch][4];
    std::uint32_t metadata[ceil_div(kBatch, 2)];
  };

  /// For groups that are multiples of kCols.
  template <class Reader, int kCols>
  struct Cursor {
    using Groups = Reader;
    static constexpr int kGroupCols = kCols;

    Groups groups;
    int thread;  ///< In the warpgroup.
    int k;
    int k_step;
    GroupPairs group{};
    Batch batches[2] = {};  ///< The last even and odd one.
  };

  /// Brings into L1 what `start` reads for the 8 rows from `row`, of the weight that lies `weight` bytes from A.
  HALFTILE_DEVICE void prefetch_rows(std::int64_t weight, int row, int spare) const {
    if (layout_.row_powers == nullptr) return;
    prefetch_to_l1(moved(layout_.row_powers, weight) + min(row, layout_.last_row), spare);
    if constexpr (kMayBeWide) prefetch_to_l1(moved(layout_.has_wide_rows, weight), spare);
  }

  template <int kBlockAccumulators, class Loop>
  HALFTILE_DEVICE float start(const ConsumerWork& work, Loop loop) const {
    const RowFactors<kMBlocks> factors(layout_, work.corner.row, work.bands);
    const auto run = [&]<class Groups, int kCols>() HALFTILE_INLINE_LAMBDA {
      const int thread = opaque(warpgroup_thread());
      loop(Cursor<Groups, kCols>{Groups(layout_, factors), thread, work.first_step * kDepth, work.every * kDepth});
      return 1 / Groups::Expansion::kGain;
    };
    const auto has_wide_rows = [&](int band) { return *moved(layout_.has_wide_rows, work.bands.offsets[band]); };
    // The vote tells the compiler that the lanes agree.
    const bool is_wide = kMayBeWide && __any_sync(~0U, has_wide_rows(0) | has_wide_rows(kMBlocks - 1));
    const bool is_usual = is_usual_ && !is_wide;
    if constexpr (kMBlocks == 1 && kFormats.a.element != DType::fp8) {
      if (has_short_groups_) {
        // The tiled kernel's wide instructions hide what the general reader costs.
        if constexpr (kIsInt4 && kKBlocks > 1) {
          if (is_usual) return run.template operator()<Usual, 32>();
        }
        return run.template operator()<Any, 32>();
      }
    }
    // Only the fewest tokens, which have the deepest stages, leave no time for the general reader.
    if constexpr (kIsInt4 && kKBlocks > 2) {
      if (is_asymmetric_ && !is_wide) return run.template operator()<AsymmetricGroups<T, kMBlocks>, kLongGroup>();
    }
    return is_usual ? run.template operator()<Usual, kLongGroup>() : run.template operator()<Any, kLongGroup>();
  }

  /// Expands a stage's first batch, while the last of the stage before may be in flight.
  template <class Cursor>
  HALFTILE_DEVICE void look_ahead(Cursor& cursor, Operands at) const {
    expand<0>(cursor, at.a, load<0>(cursor, at.a));
  }

  template <int kN, int kBlockAccumulators, class Cursor>
  HALFTILE_DEVICE void multiply(Cursor& cursor, Operands at, int b_block_bytes, bool accumulate) const {
    auto next = kLooksAhead ? Loaded<typename Cursor::Groups>{} : load<0>(cursor, at.a);
    unrolled<kBatches>([&](auto index) {
      constexpr int kIndex = decltype(index)::value;
      const auto loaded = next;
      const Batch& batch = cursor.batches[kIndex % 2];
      if constexpr (kIndex + 1 < kBatches) next = load<kIndex + 1>(cursor, at.a);
      if constexpr (kIndex > 1) {
        wgmma_wait<1>();
        hold(batch);
      }
      if constexpr (kIndex > 0 || !kLooksAhead) expand<kIndex>(cursor, at.a, loaded);
      wgmma_fence();
      unrolled<kBatch>([&](auto j) {
        constexpr Instruction kAt(kIndex * kBatch + decltype(j)::value);
        const int distance = kAt.block() * b_block_bytes + kAt.index() * (kLineBytes / kBlockInstructions);
        wgmma_from_registers<T, kN, kAt.band * kBlockAccumulators, kSparse, kAt.index()>(
            batch.a[j], advance_descriptor(at.b, distance), batch.metadata[j / 2], accumulate || kAt.col > 0);
      });
      wgmma_commit();
    });
    if constexpr (kLooksAhead) {
      wgmma_wait<1>();
      hold(cursor.batches[0]);
    }
    cursor.k += cursor.k_step;
  }

  template <int kPending, class Cursor>
  HALFTILE_DEVICE void wait(const Cursor& cursor) const {
    wgmma_wait<kPending>();
    if constexpr (!kLooksAhead) hold(cursor.batches[0]);
    hold(cursor.batches[1]);
  }

 private:
  /// One of a stage, which go along K and then on to the next band.
  struct Instruction {
    HALFTILE_DEVICE constexpr explicit Instruction(int number)
        : band(number / kBandInstructions), col(number % kBandInstructions * kInstructionCols) {}

    [[nodiscard]] HALFTILE_DEVICE constexpr int block() const { return col / CodeBlock::kSide; }
    [[nodiscard]] HALFTILE_DEVICE constexpr int index() const { return col % CodeBlock::kSide / kInstructionCols; }
    [[nodiscard]] HALFTILE_DEVICE constexpr int block_offset() const {
      return band * kBandBytes + block() * kBlockBytes;
    }

    int band;
    int col;
  };

  template <int kCount>
  struct alignas(4 * kCount) Words {
    std::uint32_t items[kCount];
  };

  /// What is loaded a batch ahead, for each instruction: int4's codes, and the record if a group starts there. 8-bit
  /// codes would take too many registers.
  template <class Groups>
  struct Loaded {
    Words<kBatch> words;
    typename Groups::Bits groups[kBatch];
  };

  template <int kIndex, class Cursor>
  HALFTILE_DEVICE auto load(const Cursor& cursor, int a) const {
    constexpr int kAtOnce = std::min(kBatch, kBlockInstructions);
    Loaded<typename Cursor::Groups> loaded{};
    unrolled<kBatch>([&](auto j) {
      constexpr Instruction kAt(kIndex * kBatch + decltype(j)::value);
      if (kAt.col % Cursor::kGroupCols == 0) {
        const int records = a + kAt.band * kBandBytes + kKBlocks * kBlockBytes;
        loaded.groups[j] = cursor.groups.load(records + layout_.record_at(cursor.k, kAt.col), cursor.thread);
      }
      if constexpr (kIsInt4 && j % kAtOnce == 0) {
        const int own = 4 * (kBlockInstructions * cursor.thread + kAt.index());
        const auto words = kernel::load_shared<Words<kAtOnce>>(a + kAt.block_offset() + own);
        HALFTILE_UNROLL
        for (int i = 0; i < kAtOnce; ++i) loaded.words.items[j + i] = words.items[i];
      }
    });
    return loaded;
  }

  template <int kIndex, class Cursor, class Groups>
  static HALFTILE_DEVICE void expand(Cursor& cursor, int a, const Loaded<Groups>& loaded) {
    Batch& batch = cursor.batches[kIndex % 2];
    unrolled<kBatch>([&](auto j) {
      constexpr Instruction kAt(kIndex * kBatch + decltype(j)::value);
      if (kSparse && j % 2 == 0) batch.metadata[j / 2] = load_metadata(a + kAt.block_offset(), cursor.thread);
      if (kAt.col % Cursor::kGroupCols == 0) cursor.group = cursor.groups.decode(loaded.groups[j], kAt.band);
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const std::uint32_t codes = kIsInt4 ? loaded.words.items[j] : load_pair(a, cursor.thread, kAt, i);
        batch.a[j][i] = Groups::Expansion::expand(codes, i, cursor.group);
        pin(batch.a[j][i]);
      }
    });
  }

  /// The two 8-bit codes for register i of an instruction's A fragment.
  static HALFTILE_DEVICE std::uint32_t load_pair(int a, unsigned thread, Instruction at, int i) {
    constexpr CodeBlock kForm = code_block(kFormats.a);
    const int own = kForm.value_offset(thread / 32 * 16 + thread / 4 % 8, thread % 4 * 2);
    return kernel::load_shared<std::uint16_t>(a + at.block_offset() + own +
                                              kForm.value_offset(8 * (i % 2), 16 * at.index() + 8 * (i / 2)));
  }

  static HALFTILE_DEVICE std::uint32_t load_metadata(int block, int thread) {
    if constexpr (kIsInt4) return kernel::load_shared<std::uint32_t>(block + kValueBytes + 4 * thread);
    // It is laid out for 8-bit instructions: a word is 32 columns of one row, not 16 of two.
    const auto rows = kernel::load_shared<uint2>(block + kValueBytes + 4 * (thread & ~1));
    return permute_bytes(rows.x, rows.y, thread % 2 == 0 ? 0x5410 : 0x7632);
  }

  HALFTILE_DEVICE void hold(const Batch& batch) const {
    HALFTILE_UNROLL
    for (const std::uint32_t word : batch.metadata) {
      if constexpr (kSparse) hold_metadata(word, zero_);
    }
  }

  GroupLayout layout_;
  bool is_usual_;
  bool is_asymmetric_;     ///< Whether it suits `AsymmetricGroups`.
  bool has_short_groups_;  ///< Whether they are no multiple of `kLongGroup`.
  std::uint32_t zero_ = 0;
};

}  // namespace halftile::gpu::hopper
