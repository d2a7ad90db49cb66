// The quantised kernel's instruction policies for NVIDIA GPUs. matmul.hpp says what they provide.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/arch/sm80_bytes.hpp>
#include <halftile/kernel/main_loop.hpp>
#include <halftile/kernel/mma_policies.hpp>

#include "gpu/portable/quantized/promoted.hpp"
#include "gpu/portable/quantized/weight_tile.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class T, bool kSparse>
using FloatMma = std::conditional_t<kSparse, kernel::sm80::SparseMma<T>, kernel::sm80::Mma<T>>;

/// The 16-bit instructions over the 64 columns of a block, on codes that are expanded in registers.
template <DType kCodeType, class T, bool kSparse>
struct ExpandingMma : FloatMma<T, kSparse> {
  using Base = FloatMma<T, kSparse>;
  using Token = T;
  static constexpr DType kCode = kCodeType;
  static constexpr float kGain = Expansion<kCode, T>::kGain;
  static constexpr bool kFuses = kCode == DType::int4;
  static constexpr bool kOrdersStep = true;
  static constexpr int kK = CodeBlock::kSide;
  static constexpr int kParts = kK / Base::kK;

  struct FragmentA {
    typename Base::FragmentA parts[kParts];
  };
  struct FragmentB {
    typename Base::FragmentB parts[kParts];
  };

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(const WeightStep<Tile>& step, int row, int k, int lane) {
    FragmentA a = load_codes(step, row, k, lane);
    const auto expansion = [&](int lower, int col) {
      return step.template expansion<T>(row + lane / 4 + 8 * lower, col, kCode == DType::int4 && lower == 1);
    };
    Expansion<kCode, T> rows[2] = {expansion(0, k), expansion(1, k)};
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      if (kCode != DType::fp8 && part == kParts / 2 && step.weight.has_half_groups) {
        rows[0] = expansion(0, k + kK / 2);
        rows[1] = expansion(1, k + kK / 2);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) a.parts[part].values[i] = rows[i % 2](a.parts[part].values[i]);
    }
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentA load_a(const FusedWeightStep<Tile>& step, int row, int k, int lane) {
    FragmentA a;
    const Words words = load_words(step, row, k, lane);
    const auto expand = step.template expansion<T>(row + lane / 4, k);
    HALFTILE_UNROLL
    for (int i = 0; i < 4 * kParts; ++i) a.parts[i / 4].values[i % 4] = expand(words.items[i / 4], i % 4);
    load_metadata(a, step, row, k, lane);
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    FragmentB b;
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part)
      b.parts[part] = Base::load_b(tile.words(col), 0, k + part * Base::kK, lane);
    return b;
  }

  static HALFTILE_DEVICE void multiply(typename Base::Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) Base::multiply(acc, a.parts[part], b.parts[part]);
  }

  /// Takes the parts in turn, so that each is expanded behind the instructions of the one before. The copies start
  /// once the first loads are on their way, which would else queue behind them.
  template <class Waves, class Weights, class Tile, class Start>
  static HALFTILE_DEVICE void multiply_step(typename Waves::Accumulators& acc, kernel::detail::ThreadCoord coord,
                                            const Weights& weights, Tile tokens, Start start_copies) {
    HALFTILE_UNROLL
    for (int within = 0; within < Waves::kDepth; within += kK) {
      const int k = coord.k_slice * Waves::kDepth + within;
      FragmentA a[Waves::kFragmentsM];
      HALFTILE_UNROLL
      for (int m = 0; m < Waves::kFragmentsM; ++m) a[m] = load_a(weights, coord.wave_row + m * Base::kM, k, coord.lane);
      if constexpr (Waves::kFragmentsN == 1) {
        const FragmentB b = load_b(tokens, coord.wave_col, k, coord.lane);
        if (within == 0) start_copies();
        HALFTILE_UNROLL
        for (int m = 0; m < Waves::kFragmentsM; ++m) multiply(acc[m][0], a[m], b);
        continue;
      }
      if (within == 0) start_copies();
      HALFTILE_UNROLL
      for (int index = 0; index < kParts * Waves::kFragmentsN; ++index) {
        const int part = index / Waves::kFragmentsN;
        const int n = index % Waves::kFragmentsN;
        const auto b = Base::load_b(tokens.words(coord.wave_col + n * Base::kN), 0, k + part * Base::kK, coord.lane);
        HALFTILE_UNROLL
        for (int m = 0; m < Waves::kFragmentsM; ++m) Base::multiply(acc[m][n], a[m].parts[part], b);
      }
    }
  }

 protected:
  /// The fragment, with a code in each element, as `Expansion` takes it. Register i is of row lane / 4 + 8 (i % 2), and
  /// has the part's stored values 2 (lane % 4) + 8 (i / 2) and the next.
  template <class Step>
  static HALFTILE_DEVICE FragmentA load_codes(const Step& step, int row, int k, int lane) {
    FragmentA a;
    if constexpr (kCode == DType::int4) {
      const Words words = load_words(step, row, k, lane);
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kParts; ++i) a.parts[i / 4].values[i % 4] = nibbles(words.items[i / 4], i % 4);
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kParts; ++i) {
        const int offset = first_value(step, row, k, lane) + Step::value_offset(i % 2 * 8, i / 2 * 8);
        a.parts[i / 4].values[i % 4] = kernel::spread_bytes(kernel::load_shared<std::uint16_t>(offset));
      }
    }
    load_metadata(a, step, row, k, lane);
    return a;
  }

 private:
  /// Of int4, one for each part.
  struct alignas(4 * kParts) Words {
    std::uint32_t items[kParts];
  };

  template <class Step>
  static HALFTILE_DEVICE int first_value(const Step& step, int row, int k, int lane) {
    return step.value(row + lane / 4, (kSparse ? k / 2 : k) + 2 * (lane % 4));
  }

  template <class Step>
  static HALFTILE_DEVICE Words load_words(const Step& step, int row, int k, int lane) {
    return kernel::load_shared<Words>(first_value(step, row, k, lane));
  }

  template <class Step>
  static HALFTILE_DEVICE void load_metadata(FragmentA& a, const Step& step, int row, int k, int lane) {
    if constexpr (kSparse) {
      const int offset = step.metadata(row + lane / 4, k + 16 * (lane % 4));
      // The 8-bit packing has the lower row's in the next word.
      const std::uint32_t metadata = kCode == DType::int4
                                         ? kernel::load_shared<std::uint32_t>(offset)
                                         : kernel::load_shared<std::uint16_t>(offset) |
                                               std::uint32_t{kernel::load_shared<std::uint16_t>(offset + 4)} << 16;
      a.parts[0].metadata = a.parts[1].metadata = metadata;
      a.parts[0].second_half = false;
      a.parts[1].second_half = true;
    }
  }
};

/// The 8-bit instructions. T is int8_t or Float8. A fragment has the same bytes as a 16-bit one of half the depth.
template <class T, bool kSparse>
struct ByteMma : FloatMma<kernel::Half, kSparse> {
  using Base = FloatMma<kernel::Half, kSparse>;
  using Token = T;
  static constexpr DType kCode = std::is_same_v<T, kernel::Float8> ? DType::fp8 : DType::int8;
  static constexpr float kGain = 1;
  static constexpr int kK = 2 * Base::kK;

  struct Accumulator {
    std::conditional_t<kCode == DType::fp8, float, int> halves[2][4];

    HALFTILE_DEVICE auto& operator[](int i) { return halves[i / 4][i % 4]; }
  };
  struct FragmentA {
    std::uint32_t values[4];
    std::uint32_t metadata;
  };
  using FragmentB = typename Base::FragmentB;

  template <class Step>
  static HALFTILE_DEVICE FragmentA load_a(const Step& step, int row, int k, int lane) {
    FragmentA a{};
    kernel::sm80::ldmatrix<false>(a.values, step.value(row + lane % 16, (kSparse ? k / 2 : k) + (lane & 16)));
    if constexpr (kSparse) {
      a.metadata =
          kernel::load_shared<std::uint32_t>(step.metadata(row + lane / 4 + lane % 2 * 8, k + (lane & 2) * 16));
    }
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    return Base::load_b(tile.words(col), 0, k / 2, lane);
  }

  static HALFTILE_DEVICE void multiply(Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (kSparse) {
        kernel::sm80::mma_sp_m16n8k64(acc.halves[half], a.values, b.halves[half], a.metadata);
      } else {
        kernel::sm80::mma_m16n8k32(acc.halves[half], a.values, b.halves[half]);
      }
    }
  }
};

/// fp8 on chips without it: both operands become f16 in registers, which is exact.
template <bool kSparse>
struct Fp8AsHalfMma : ExpandingMma<DType::fp8, kernel::Half, kSparse> {
  using Base = ExpandingMma<DType::fp8, kernel::Half, kSparse>;
  using Token = kernel::Float8;
  static constexpr float kGain = 1;
  static constexpr bool kOrdersStep = false;

  template <class Step>
  static HALFTILE_DEVICE typename Base::FragmentA load_a(const Step& step, int row, int k, int lane) {
    auto a = Base::load_codes(step, row, k, lane);
    HALFTILE_UNROLL
    for (auto& part : a.parts) {
      HALFTILE_UNROLL
      for (std::uint32_t& pair : part.values) pair = kernel::expand_fp8<kernel::Half>(pair);
    }
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE typename Base::FragmentB load_b(Tile tile, int col, int k, int lane) {
    constexpr int kRegisters = 8 / Base::kParts;  // Of one instruction. Each has two columns of eight.
    typename Base::FragmentB b;
    HALFTILE_UNROLL
    for (int index = 0; index < 16; ++index) {
      const int half = index / 8;
      const int i = index % 8;
      const int offset = tile.words(col + 8 * half).offset(lane / 4, k / 2 + 4 * i + lane % 4);
      b.parts[i / kRegisters].halves[half][i % kRegisters] =
          kernel::expand_fp8<kernel::Half, true>(kernel::spread_bytes(kernel::load_shared<std::uint16_t>(offset)));
    }
    return b;
  }
};

/// A struct rather than an alias, so that a kernel has the same name for every chip.
template <bool kSparse>
struct Fp8Mma
    : Promoted<std::conditional_t<kernel::sm80::kHasFp8, ByteMma<kernel::Float8, kSparse>, Fp8AsHalfMma<kSparse>>> {};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
