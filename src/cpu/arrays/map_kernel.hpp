// The packed functions on vectors of words.
#pragma once

#include "cpu/arrays/vectors.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class MapKernels {
 public:
  static void map(const MapProblem& problem, const void* const* inputs, void* output, int count) {
    const auto words = [&](const auto& function) { each<4, 4>(inputs, output, count, function); };
    const auto longs = [&](const auto& function) { each<8, 4>(inputs, output, count, function); };
    const bool clamp = problem.clamp;
    switch (problem.function) {
      case PackedFunction::sad:
        return words([](Words a, Words b, Words acc) { return acc + sad<false>(a, b); });
      case PackedFunction::sad_hi:
        return words([](Words a, Words b, Words acc) { return acc + (sad<false>(a, b) << 16); });
      case PackedFunction::msad:
        return words([](Words a, Words b, Words acc) { return acc + sad<true>(a, b); });
      case PackedFunction::qsad:
        return longs([](Words window, Words b, Words acc) { return qsad<false>(window, b, acc); });
      case PackedFunction::mqsad:
        return longs([](Words window, Words b, Words acc) { return qsad<true>(window, b, acc); });
      case PackedFunction::udot4:
        return words([=](Words a, Words b, Words acc) { return udot4(a, b, acc, clamp); });
      case PackedFunction::sdot4:
        return words([=](Words a, Words b, Words acc) { return sdot4(a, b, acc, clamp); });
      case PackedFunction::fdot2:
        return words([](Words a, Words b, Words acc) { return fdot2(a, b, acc); });
      case PackedFunction::cvt_pk:
        return words([](Words x, Words byte, Words word) { return cvt_pk(x, byte, word); });
      case PackedFunction::quantize:
        if (problem.inputs[0].dtype == DType::f16) return quantize<Half>(problem, inputs[0], output, count);
        if (problem.inputs[0].dtype == DType::bf16) return quantize<BFloat16>(problem, inputs[0], output, count);
        return quantize<float>(problem, inputs[0], output, count);
    }
  }

 private:
  using Bytes = typename Arch::Bytes;
  using Shorts = typename Arch::Shorts;
  using Words = typename Arch::Words;
  using Ints = typename Arch::Ints;
  using Longs = typename Arch::Longs;
  using Floats = typename Arch::Floats;

  /// The second input is widened to the `kBytes` of the other arrays' elements.
  template <int kBytes, int kSecondBytes, class Function>
  static void each(const void* const* inputs, void* output, int count, const Function& function) {
    const auto* a = static_cast<const char*>(inputs[0]);
    const auto* b = static_cast<const char*>(inputs[1]);
    const auto* c = static_cast<const char*>(inputs[2]);
    for (int i = 0; i < count; i += sizeof(Words) / kBytes) {
      prefetch_ahead(a + i * kBytes, 1024);
      prefetch_ahead(b + i * kSecondBytes, 1024);
      prefetch_ahead(c + i * kBytes, 1024);
      const char* second = b + i * kSecondBytes;
      store(static_cast<char*>(output) + i * kBytes,
            function(load<Words>(a + i * kBytes),
                     kBytes == kSecondBytes ? load<Words>(second) : bit_cast<Words>(Arch::load_u32(second)),
                     load<Words>(c + i * kBytes)));
    }
  }

  template <bool kMasked>
  HALFTILE_INLINE static Words sad(Words a, Words b) {
    const auto x = bit_cast<Bytes>(a);
    const auto y = bit_cast<Bytes>(b);
    Bytes distances = greater(x, y) - lesser(x, y);
    if constexpr (kMasked) distances = y == 0 ? y : distances;
    const auto pairs = bit_cast<Shorts>(distances);
    return Arch::dot_pairs((pairs & 0xff) + (pairs >> 8), Shorts{} + 1);
  }

  template <bool kMasked>
  HALFTILE_INLINE static Words qsad(Words window, Words b, Words acc) {
    const auto y = bit_cast<Bytes>(b);
    const Longs counted = kMasked ? bit_cast<Longs>(y != 0) : Longs{} + 0xffffffff;
    Longs fields{};
    HALFTILE_UNROLL_FULLY
    for (int j = 0; j < 4; ++j) {
      fields |= bit_cast<Longs>(Arch::sad(bit_cast<Bytes>(bit_cast<Longs>(window) >> 8 * j & counted), y)) << 16 * j;
    }
    return bit_cast<Words>(bit_cast<Shorts>(acc) + bit_cast<Shorts>(fields));
  }

  /// `Pairs` is unsigned or signed, as the bytes are.
  template <class Pairs>
  HALFTILE_INLINE static Words dot4(Words a, Words b) {
    const auto high = [](Shorts pairs) { return bit_cast<Shorts>(bit_cast<Pairs>(pairs) >> 8); };
    const auto x = bit_cast<Shorts>(a);
    const auto y = bit_cast<Shorts>(b);
    return Arch::dot_pairs(high(x << 8), high(y << 8)) + Arch::dot_pairs(high(x), high(y));
  }

  HALFTILE_INLINE static Words udot4(Words a, Words b, Words acc, bool clamp) {
    const Words dot = dot4<Shorts>(a, b);
    return acc + (clamp ? lesser(dot, ~acc) : dot);
  }

  HALFTILE_INLINE static Words sdot4(Words a, Words b, Words acc, bool clamp) {
    const Words dot = dot4<typename Arch::SignedShorts>(a, b);
    const Words sum = acc + dot;
    if (!clamp) return sum;
    return bit_cast<Ints>((acc ^ sum) & (dot ^ sum)) < 0 ? 0x7fffffff + (acc >> 31) : sum;
  }

  HALFTILE_INLINE static Words fdot2(Words a, Words b, Words acc) {
    const auto products = [&](int first) {
      return Arch::load_f16(reinterpret_cast<const Half*>(&a) + first) *
             Arch::load_f16(reinterpret_cast<const Half*>(&b) + first);
    };
    return bit_cast<Words>(bit_cast<Floats>(acc) + Arch::add_pairs(products(0), products(Arch::kLanes)));
  }

  /// round(x) + zero_point within 0..255. NaN fails the first comparison, and so gives 0.
  HALFTILE_INLINE static Words to_byte(Floats x, float zero_point) {
    constexpr float kRounder = 0x1.8p23F;  // Floats near it are whole numbers, and its low bits are zeros.
    const Floats clamped = lesser(greater(x, Floats{} - zero_point), Floats{} + (255 - zero_point));
    return bit_cast<Words>(clamped + kRounder + zero_point) & 0xff;
  }

  HALFTILE_INLINE static Words cvt_pk(Words x, Words byte, Words word) {
    const Words shift = (byte & 3) * 8;
    return (word & ~(0xff << shift)) | to_byte(bit_cast<Floats>(x), 0) << shift;
  }

  template <class T>
  static void quantize(const MapProblem& problem, const void* input, void* output, int count) {
    const float scale = problem.scale;
    const float zero_point = problem.zero_point;
    for (int i = 0; i < count; i += Arch::kLanes) {
      const T* from = static_cast<const T*>(input) + i;
      prefetch_ahead(from);
      Arch::store_u8(static_cast<std::uint8_t*>(output) + i, to_byte(load_floats<Arch>(from) / scale, zero_point));
    }
  }
};

}  // namespace halftile::detail::cpu
