// The quantised kernel's instruction policies for AMD CDNA. matmul.hpp says what they provide.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/cdna_bytes.hpp>
#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/mfma_policies.hpp>

#include "gpu/portable/quantized/promoted.hpp"
#include "gpu/portable/quantized/weight_tile.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

template <class T, int kSide, bool kSparse>
using FloatMfma = std::conditional_t<kSparse, kernel::cdna::SparseMfma<T, kSide>, kernel::cdna::Mfma<T, kSide>>;

/// The 16-bit instructions, on codes that are expanded in registers. A lane takes eight stored values of one row.
template <DType kCodeType, class T, int kSide, bool kSparse>
struct ExpandingMfma : FloatMfma<T, kSide, kSparse> {
  using Base = FloatMfma<T, kSide, kSparse>;
  using Token = T;
  static constexpr DType kCode = kCodeType;
  static constexpr float kGain = Expansion<kCode, T>::kGain;

  template <class Step>
  static HALFTILE_DEVICE typename Base::FragmentA load_a(const Step& step, int row, int k, int lane) {
    const int own_k = k + lane / kSide * (kSparse ? 16 : 8);
    const int c = kSparse ? own_k / 2 : own_k;
    row += lane % kSide;
    const auto expand = step.template expansion<T>(row, own_k);
    kernel::Chunk<std::uint32_t> pairs;
    if constexpr (kCode == DType::int4) {
      const int first = step.value(row, c & ~15);
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto word = kernel::load_shared<std::uint32_t>(first + Step::value_offset(0, 2 * i));
        pairs.items[i] = expand(word >> ((c & 8) + CodeBlock::nibble_shift(row)) & 0x000f000f);
      }
    } else {
      const auto bytes = kernel::load_shared<kernel::cdna::Four>(step.value(row, c));
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) pairs.items[i] = expand(kernel::spread_bytes(bytes.words[i / 2] >> (i % 2 * 16)));
    }
    const auto values = kernel::bit_cast<kernel::cdna::Eight>(pairs);
    if constexpr (kSparse) {
      return {values, kernel::load_shared<std::uint16_t>(step.metadata(row, own_k))};
    } else {
      return values;
    }
  }

  template <class Tile>
  static HALFTILE_DEVICE typename Base::FragmentB load_b(Tile tile, int col, int k, int lane) {
    return Base::load_b(tile.words(col), 0, k, lane);
  }
};

/// The 8-bit instructions. T is int8_t or Float8. A fragment has the same bytes as a 16-bit one of half the depth.
template <class T, int kSide, bool kSparse>
struct ByteMfma : FloatMfma<kernel::Half, kSide, kSparse> {
  using Base = FloatMfma<kernel::Half, kSide, kSparse>;
  using Token = T;
  static constexpr DType kCode = std::is_same_v<T, kernel::Float8> ? DType::fp8 : DType::int8;
  static constexpr float kGain = kCode == DType::fp8 && kernel::cdna::kFp8IsFnuz ? 0.25F : 1;
  static constexpr int kK = 2 * Base::kK;

  using Accumulator = std::conditional_t<kCode == DType::fp8, float, int>[Base::kSums];
  struct FragmentA {
    kernel::cdna::Eight values;
    std::uint32_t metadata;
  };
  using FragmentB = typename Base::FragmentB;

  template <class Step>
  static HALFTILE_DEVICE FragmentA load_a(const Step& step, int row, int k, int lane) {
    row += lane % kSide;
    k += lane / kSide * (kSparse ? 32 : 16);
    FragmentA a{native<false>(kernel::load_shared<kernel::cdna::Eight>(step.value(row, kSparse ? k / 2 : k))), 0};
    if constexpr (kSparse) a.metadata = kernel::load_shared<std::uint32_t>(step.metadata(row, k));
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    const FragmentB b = Base::load_b(tile.words(col), 0, k / 2, lane);
    if constexpr (kSparse) {
      return {{native<true>(b.halves[0]), native<true>(b.halves[1])}};
    } else {
      return native<true>(b);
    }
  }

  static HALFTILE_DEVICE void multiply(Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    HALFTILE_UNROLL
    for (int half = 0; half < 2; ++half) {
      if constexpr (kSparse) {
        kernel::cdna::byte_smfmac<kSide>(acc, a.values.halves[half], b.halves[half], a.metadata >> (16 * half));
      } else {
        kernel::cdna::byte_mfma<kSide>(acc, a.values.halves[half], b.halves[half]);
      }
    }
  }

 private:
  /// A weight has no NaN.
  template <bool kKeepNaN>
  static HALFTILE_DEVICE kernel::cdna::Eight native(kernel::cdna::Eight bytes) {
    if constexpr (kCode == DType::fp8) {
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) {
        std::uint32_t& word = bytes.halves[i / 2].words[i % 2];
        word = kernel::cdna::native_fp8<kKeepNaN>(word);
      }
    }
    return bytes;
  }
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
