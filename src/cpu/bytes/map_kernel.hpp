// The byte operations on vectors of words.
#pragma once

#include "cpu/isa/array_vectors.hpp"

namespace halftile::detail::cpu {

template <class Arch>
class MapKernels {
 public:
  static void map(const MapProblem& problem, const MapBatch& batch) {
    const auto words = [&](const auto& function) { each<4>(batch, function); };
    const auto longs = [&](const auto& function) { each<8>(batch, function); };
    const bool clamp = problem.clamp;
    switch (problem.function) {
      case ByteFunction::sad:
        return words([](Words a, Words b, Words acc) { return acc + sad<false>(a, b); });
      case ByteFunction::sad_hi:
        return words([](Words a, Words b, Words acc) { return acc + (sad<false>(a, b) << 16); });
      case ByteFunction::msad:
        return words([](Words a, Words b, Words acc) { return acc + sad<true>(a, b); });
      case ByteFunction::qsad:
        return longs([](Words window, Words b, Words acc) { return qsad<false>(window, b, acc); });
      case ByteFunction::mqsad:
        return longs([](Words window, Words b, Words acc) { return qsad<true>(window, b, acc); });
      case ByteFunction::udot4:
        return words([=](Words a, Words b, Words acc) { return udot4(a, b, acc, clamp); });
      case ByteFunction::sdot4:
        return words([=](Words a, Words b, Words acc) { return sdot4(a, b, acc, clamp); });
      case ByteFunction::fdot2:
        return words([](Words a, Words b, Words acc) { return fdot2(a, b, acc); });
      case ByteFunction::cvt_pk:
        return words([](Words x, Words byte, Words word) { return cvt_pk(x, byte, word); });
      case ByteFunction::quantize:
        if (problem.inputs[0].dtype == DType::f16) return quantize<Half>(problem, batch);
        if (problem.inputs[0].dtype == DType::bf16) return quantize<BFloat16>(problem, batch);
        return quantize<float>(problem, batch);  // `quantize_u8` refuses any other type.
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
  template <int kBytes, class Function>
  static void each(const MapBatch& batch, const Function& function) {
    const auto* a = static_cast<const char*>(batch.inputs[0]);
    const auto* b = static_cast<const char*>(batch.inputs[1]);
    const auto* c = static_cast<const char*>(batch.inputs[2]);
    auto* const output = static_cast<char*>(batch.output);
    const bool streaming = batch.streaming;
    for (int i = 0, count = batch.count; i < count; i += sizeof(Words) / kBytes) {
      const Words second = kBytes == 4 ? load<Words>(b + i * 4) : bit_cast<Words>(Arch::load_u32(b + i * 4));
      const Words result = function(load<Words>(a + i * kBytes), second, load<Words>(c + i * kBytes));
      if (streaming) {
        Arch::stream(output + i * kBytes, result);
      } else {
        store(output + i * kBytes, result);
      }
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
  static void quantize(const MapProblem& problem, const MapBatch& batch) {
    const float scale = problem.scale;
    const float zero_point = problem.zero_point;
    const auto* const input = static_cast<const T*>(batch.inputs[0]);
    auto* const output = static_cast<std::uint8_t*>(batch.output);
    for (int i = 0, count = batch.count; i < count; i += Arch::kLanes) {
      prefetch_ahead(input + i, 2048);  // One stream needs help at the end of each page.
      Arch::store_u8(output + i, to_byte(load_floats<Arch>(input + i) / scale, zero_point));
    }
  }
};

}  // namespace halftile::detail::cpu
