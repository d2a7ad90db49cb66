// Hopper's warpgroup matrix instructions (sm_90a), at every width.
//
// An instruction lists up to 128 accumulator registers. As operands of an asm statement they would need a hand-written
// list for each of the 32 widths, and the copies that the compiler puts between statements of different widths would
// make ptxas serialise them. So the accumulators are PTX registers, acc0 and up, which only these functions name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <halftile/kernel/arch/sm80.hpp>
#include <halftile/kernel/arch/sm90.hpp>

namespace halftile::kernel::detail::sm90 {

/// Must be a kernel's first statement. Integer accumulators are read and written as the floats with their bits.
template <bool kIntegers = false>
HALFTILE_DEVICE void declare_accumulators() {
  if constexpr (kIntegers) {
    asm volatile(".reg .b32 acc<256>;");
  } else {
    asm volatile(".reg .f32 acc<256>;");
  }
}

/// Lane 4g + q of warp w holds row 16w + g + 8h, column 8j + 2q + u of a result in its accumulator 4j + 2h + u.
template <int kIndex>
HALFTILE_DEVICE float read_accumulator() {
  float value;
  asm volatile("mov.f32 %0, acc%1;" : "=f"(value) : "n"(kIndex));
  return value;
}

/// An instruction that does not accumulate still counts as reading its accumulators. So only writing one frees its
/// register from its last read until then.
template <int kIndex>
HALFTILE_DEVICE void write_accumulator(float value) {
  asm volatile("mov.f32 acc%0, %1;" ::"n"(kIndex), "f"(value));
}

/// "acc98, acc99,acc100,acc101": seven characters for each register.
template <int kFirst, int kCount, class = std::make_index_sequence<7 * kCount>>
struct AccumulatorList;

template <int kFirst, int kCount, std::size_t... kIndex>
struct AccumulatorList<kFirst, kCount, std::index_sequence<kIndex...>> {
  static constexpr char at(int index) {
    if (index % 7 == 0) return index == 0 ? ' ' : ',';
    int number = kFirst + index / 7;
    int from_right = 6 - index % 7;
    do {
      if (from_right-- == 0) return static_cast<char>('0' + number % 10);
      number /= 10;
    } while (number != 0);
    return "cca  "[from_right];
  }

  static constexpr char kText[] = {at(kIndex)..., 0};
};

/// How a matrix lies in shared memory: strides between 8x8 core matrices, and whether lines have the 128-byte swizzle.
struct MatrixShape {
  int leading_bytes;
  int stride_bytes;
  bool swizzled;
};

HALFTILE_DEVICE std::uint64_t describe(int offset, MatrixShape shape) {
  const std::uint32_t low = (shared_address(offset) & 0x3ffff) >> 4 | shape.leading_bytes >> 4 << 16;
  const std::uint32_t high = shape.stride_bytes >> 4 | (shape.swizzled ? 1 << 30 : 0);
  return std::uint64_t{high} << 32 | low;
}

/// Describes the matrix that starts `bytes` further on. The address is in the low word, and cannot carry out of it.
HALFTILE_DEVICE std::uint64_t advance_descriptor(std::uint64_t descriptor, unsigned bytes) {
  return (descriptor & ~std::uint64_t{UINT32_MAX}) | (static_cast<std::uint32_t>(descriptor) + bytes / 16);
}

/// Orders earlier register and shared-memory accesses before the instructions that follow.
HALFTILE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HALFTILE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
HALFTILE_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Accumulators (64 x kN, from kFirst) = a (64x16) · b (16 x kN), plus what they held if `accumulate`.
template <class T, int kN, int kFirst, bool kMMajorA, bool kNMajorB>
HALFTILE_DEVICE void wgmma(std::uint64_t a, std::uint64_t b, bool accumulate) {
  static_assert(kIsFloat16<T>, "this instruction takes Half or BFloat16");
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;"
      "wgmma.mma_async.sync.aligned.m64n%0k16.f32.%1 {%2}, %3, %4, p, 1, 1, %6, %7;}" ::"n"(kN),
      "C"(sm80::kOperandTypes<T>), "C"(AccumulatorList<kFirst, kN / 2>::kText), "l"(a), "l"(b), "r"(int{accumulate}),
      "n"(int{kMMajorA}), "n"(int{kNMajorB}));
}

/// The same with a 2:4 a (64x32). `metadata` is read asynchronously: its register must not change before the wait.
template <class T, int kN, int kFirst, int kSelector, bool kNMajorB>
HALFTILE_DEVICE void wgmma_sp(std::uint64_t a, std::uint64_t b, std::uint32_t metadata, bool accumulate) {
  static_assert(kIsFloat16<T>, "this instruction takes Half or BFloat16");
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %7, 0;"
      "wgmma.mma_async.sp.sync.aligned.m64n%0k32.f32.%1 {%2}, %3, %4, %5, %6, p, 1, 1, 0, %8;}" ::"n"(kN),
      "C"(sm80::kOperandTypes<T>), "C"(AccumulatorList<kFirst, kN / 2>::kText), "l"(a), "l"(b), "r"(metadata),
      "n"(kSelector), "r"(int{accumulate}), "n"(int{kNMajorB}));
}

/// With a in registers, laid out as for `mma` or `mma.sp`, and a K-major b. They are read asynchronously too.
template <class T, int kN, int kFirst, bool kSparse, int kSelector>
HALFTILE_DEVICE void wgmma_from_registers(const std::uint32_t (&a)[4], std::uint64_t b, std::uint32_t metadata,
                                          bool accumulate) {
  static_assert(kIsFloat16<T>, "this instruction takes Half or BFloat16");
  if constexpr (kSparse) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %10, 0;"
        "wgmma.mma_async.sp.sync.aligned.m64n%0k32.f32.%1 {%2}, {%3, %4, %5, %6}, %7, %8, %9, p, 1, 1, 0;}" ::"n"(kN),
        "C"(sm80::kOperandTypes<T>), "C"(AccumulatorList<kFirst, kN / 2>::kText), "r"(a[0]), "r"(a[1]), "r"(a[2]),
        "r"(a[3]), "l"(b), "r"(metadata), "n"(kSelector), "r"(int{accumulate}));
  } else {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %8, 0;"
        "wgmma.mma_async.sync.aligned.m64n%0k16.f32.%1 {%2}, {%3, %4, %5, %6}, %7, p, 1, 1, 0;}" ::"n"(kN),
        "C"(sm80::kOperandTypes<T>), "C"(AccumulatorList<kFirst, kN / 2>::kText), "r"(a[0]), "r"(a[1]), "r"(a[2]),
        "r"(a[3]), "l"(b), "r"(int{accumulate}));
  }
}

/// Keeps the compiler from computing a register later than here, such as after the fence that must follow it.
HALFTILE_DEVICE void pin(std::uint32_t& value) { asm volatile("" : "+r"(value)); }

/// ptxas takes a `wgmma.sp`'s metadata register for free once it has issued. So if any work comes before the wait, this
/// reads it again afterwards, by a store that never happens. `zero` must be 0, without the compiler knowing.
HALFTILE_DEVICE void hold_metadata(std::uint32_t metadata, std::uint32_t zero) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.volatile.shared.u32 [%1], %0;}" ::"r"(metadata), "r"(zero)
               : "memory");
}

/// The text that differs between the int8 and the fp8 instructions.
template <bool kIntegers>
struct ByteOperands {
  static constexpr char kTypes[] = "f32.e4m3.e4m3";
  static constexpr char kSigns[] = ", 1, 1";
};

template <>
struct ByteOperands<true> {
  static constexpr char kTypes[] = "s32.s8.s8";
  static constexpr char kSigns[] = " ";
};

/// For int8 or fp8 operands, both K-major: 32 of K, or 64 with a 2:4 a. With int8, kN above 32 is a multiple of 16.
template <bool kIntegers, int kN, int kFirst, bool kSparse>
HALFTILE_DEVICE void wgmma_bytes(std::uint64_t a, std::uint64_t b, std::uint32_t metadata, bool accumulate) {
  using Text = ByteOperands<kIntegers>;
  if constexpr (kSparse) {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %6, 0;"
        "wgmma.mma_async.sp.sync.aligned.m64n%0k64.%1 {%2}, %3, %4, %5, 0, p%7;}" ::"n"(kN),
        "C"(Text::kTypes), "C"(AccumulatorList<kFirst, kN / 2>::kText), "l"(a), "l"(b), "r"(metadata),
        "r"(int{accumulate}), "C"(Text::kSigns));
  } else {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0;"
        "wgmma.mma_async.sync.aligned.m64n%0k32.%1 {%2}, %3, %4, p%6;}" ::"n"(kN),
        "C"(Text::kTypes), "C"(AccumulatorList<kFirst, kN / 2>::kText), "l"(a), "l"(b), "r"(int{accumulate}),
        "C"(Text::kSigns));
  }
}

}  // namespace halftile::kernel::detail::sm90
