// The quantised kernel's instruction policies for NVIDIA GPUs. matmul.hpp says what they provide.
#pragma once

#include <cstdint>
#include <type_traits>

#include <halftile/kernel/arch/float8.hpp>
#include <halftile/kernel/arch/sm80_bytes.hpp>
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
  static constexpr int kK = CodeBlock::kSide;
  static constexpr int kParts = kK / Base::kK;

  struct FragmentA {
    typename Base::FragmentA parts[kParts];
  };
  struct FragmentB {
    typename Base::FragmentB parts[kParts];
  };

  template <class Step>
  static HALFTILE_DEVICE FragmentA load_a(const Step& step, int row, int k, int lane) {
    FragmentA a = load_codes(step, row, k, lane);
    const auto expansion = [&](int lower, int group) {
      return step.template expansion<T>(row + lane / 4 + 8 * lower, group);
    };
    int group = step.group(k);
    Expansion<kCode, T> rows[2] = {expansion(0, group), expansion(1, group)};
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) {
      if (part == kParts / 2 && step.group(k + kK / 2) != group) {
        ++group;
        rows[0] = expansion(0, group);
        rows[1] = expansion(1, group);
      }
      HALFTILE_UNROLL
      for (int i = 0; i < 4; ++i) a.parts[part].values[i] = rows[i % 2](a.parts[part].values[i]);
    }
    return a;
  }

  template <class Tile>
  static HALFTILE_DEVICE FragmentB load_b(Tile tile, int col, int k, int lane) {
    FragmentB b;
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part)
      b.parts[part] = Base::load_b(tile.words(), col, k + part * Base::kK, lane);
    return b;
  }

  static HALFTILE_DEVICE void multiply(typename Base::Accumulator& acc, const FragmentA& a, const FragmentB& b) {
    HALFTILE_UNROLL
    for (int part = 0; part < kParts; ++part) Base::multiply(acc, a.parts[part], b.parts[part]);
  }

 protected:
  /// The fragment, with a code at the bottom of each element. Register i is of row lane / 4 + 8 (i % 2), and has the
  /// part's stored values 2 (lane % 4) + 8 (i / 2) and the next.
  template <class Step>
  static HALFTILE_DEVICE FragmentA load_codes(const Step& step, int row, int k, int lane) {
    FragmentA a;
    row += lane / 4;
    const int first = step.value(row, (kSparse ? k / 2 : k) + 2 * (lane % 4));
    if constexpr (kCode == DType::int4) {
      struct alignas(4 * kParts) Words {
        std::uint32_t items[kParts];
      };
      const auto words = kernel::load_shared<Words>(first);
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kParts; ++i)
        a.parts[i / 4].values[i % 4] = words.items[i / 4] >> (i % 4 * 4) & 0x000f000f;
    } else {
      HALFTILE_UNROLL
      for (int i = 0; i < 4 * kParts; ++i) {
        const int offset = first + Step::form().value_offset(i % 2 * 8, i / 2 * 8);
        a.parts[i / 4].values[i % 4] = kernel::spread_bytes(kernel::load_shared<std::uint16_t>(offset));
      }
    }
    if constexpr (kSparse) {
      const int offset = step.metadata(row, k + 16 * (lane % 4));
      const int to_lower = Step::form().metadata_offset(8, 0) - Step::form().metadata_offset(0, 0);
      const std::uint32_t lower = kernel::load_shared<std::uint16_t>(offset + to_lower);
      a.parts[0].metadata = a.parts[1].metadata = kernel::load_shared<std::uint16_t>(offset) | lower << 16;
      a.parts[0].second_half = false;
      a.parts[1].second_half = true;
    }
    return a;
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
    return Base::load_b(tile.words(), col, k / 2, lane);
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
      const int offset = tile.words().offset(col + 8 * half + lane / 4, k / 2 + 4 * i + lane % 4);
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
