// The built-ins of a vector core, on the emulator.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "ascend/emulator/scalar_builtins.hpp"

namespace halftile::ascend {
namespace emulated {

/// Moves bursts between global memory, whose gaps count bytes, and UB, whose gaps count blocks.
template <bool kToUb>
void copy_bursts(const void* ub, const void* global, int bursts, int bytes, int padding, std::int64_t ub_gap,
                 std::int64_t global_gap, Site site) {
  check_modelled(site, padding == 0 && bytes % 2 == 0, "padding, or a part of an element");
  check_set(site, kToUb || !recording().registers.stores_are_atomic, "set_atomic_none");
  check_range(site, "the bursts", bursts, 1, 4095);
  check_range(site, "the burst's bytes", bytes, 1, (1 << 21) - 1);
  for (const std::int64_t gap : {ub_gap, global_gap}) check_range(site, "the gap", gap, 0, UINT32_MAX);
  const auto as_bytes = [](const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); };
  issue(kToUb ? PIPE_MTE2 : PIPE_MTE3, site, [=](Memory& memory) {
    const int whole = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
    for (int burst = 0; burst < bursts; ++burst) {
      const std::int64_t in_ub = burst * (whole + ub_gap * kBlockBytes);
      const std::int64_t in_global = burst * (bytes + global_gap);
      if constexpr (kToUb) {
        // The rest of the last block gets unspecified values.
        std::byte* out = memory.write(Space::ub, as_bytes(ub), in_ub, whole);
        std::fill_n(out, whole, std::byte{0xFF});
        std::copy_n(memory.read(Space::global, as_bytes(global), in_global, bytes), bytes, out);
      } else {
        std::copy_n(memory.read(Space::ub, as_bytes(ub), in_ub, whole), bytes,
                    memory.write(Space::global, as_bytes(global), in_global, bytes));
      }
    }
  });
}

/// One repeat's elements. With an operand in f32, a repeat has this many of each.
using Lanes = std::array<float, kRepeatBytes / sizeof(float)>;

/// An operand of a vector instruction. Both strides count blocks.
template <class T>
struct Vector {
  T* data;
  int block_stride;
  int repeat_stride;

  /// Calls `body(first element, first lane, lanes)` for each contiguous run of a repeat.
  template <class Body>
  void for_each_run(int repeat, int lanes, const Body& body) const {
    constexpr int kInBlock = kBlockBytes / sizeof(T);
    const int run = block_stride == 1 ? lanes : kInBlock;
    for (int lane = 0; lane < lanes; lane += run) {
      body(repeat * repeat_stride * kInBlock + lane * block_stride, lane, std::min(run, lanes - lane));
    }
  }

  Lanes read(Memory& memory, int repeat, int lanes) const {
    Lanes values{};
    for_each_run(repeat, lanes, [&](int first, int lane, int count) {
      const T* in = memory.read(Space::ub, data, first, count);
      for (int i = 0; i < count; ++i) values[lane + i] = kernel::to_float(in[i]);
    });
    return values;
  }
};

/// to = function(from...), in the lanes that the mask leaves.
template <class To, class Function, class... From>
void map_lanes(Site site, int repeats, Function function, Vector<To> to, Vector<From>... from) {
  constexpr int kLanes = std::tuple_size_v<Lanes>;
  const std::uint64_t mask = recording().registers.mask[0];
  const bool is_counted = ctrl_bit(kCountedMaskBit);
  const int in_repeat = is_counted ? kLanes : std::countr_one(mask);
  check_set(site, mask != 0, "set_vector_mask");
  check_set(site, !is_counted || mask <= UINT32_MAX, "set_mask_norm");
  check_modelled(site, is_counted || in_repeat == std::popcount(mask), "a mask with holes");
  if (!is_counted) check_range(site, "the repeats", repeats, 1, UINT8_MAX);
  for (const int stride : {to.block_stride, to.repeat_stride, from.block_stride..., from.repeat_stride...}) {
    check_range(site, "the stride", stride, 0, UINT8_MAX);
  }
  const int total = is_counted ? mask : repeats * in_repeat;
  issue(PIPE_V, site, [=, keeps = ctrl_bit(kKeepInfAndNanBit)](Memory& memory) {
    for (int repeat = 0; repeat * in_repeat < total; ++repeat) {
      const int lanes = std::min(in_repeat, total - repeat * in_repeat);
      const auto write = [&](const auto&... in) {
        to.for_each_run(repeat, lanes, [&](int first, int lane, int count) {
          To* out = memory.write(Space::ub, to.data, first, count);
          for (int i = 0; i < count; ++i) out[i] = rounded<To>(function(in[lane + i]...), keeps);
        });
      };
      write(from.read(memory, repeat, lanes)...);
    }
  });
}

template <class To, class From>
struct Convert {
  void operator()(To* to, From* from, int repeats, int to_block, int from_block, int to_repeat, int from_repeat,
                  Site site = Site::caller()) const {
    map_lanes(site, repeats, std::identity{}, Vector<To>{to, to_block, to_repeat},
              Vector<From>{from, from_block, from_repeat});
  }
};

}  // namespace emulated

inline void copy_gm_to_ubuf_align_b16(void* to, const void* from, int /*sid*/, int bursts, int bytes, int left_padding,
                                      int right_padding, std::int64_t from_gap, std::int64_t to_gap,
                                      Site site = Site::caller()) {
  emulated::copy_bursts<true>(to, from, bursts, bytes, left_padding | right_padding, to_gap, from_gap, site);
}

inline void copy_ubuf_to_gm_align_b16(void* to, const void* from, int /*sid*/, int bursts, int bytes, int left_padding,
                                      int right_padding, std::int64_t from_gap, std::int64_t to_gap,
                                      Site site = Site::caller()) {
  emulated::copy_bursts<false>(from, to, bursts, bytes, left_padding | right_padding, from_gap, to_gap, site);
}

// After the repeats come each operand's stride between blocks, and then each one's between repeats.
inline constexpr emulated::Convert<float, half> vconv_f162f32;
inline constexpr emulated::Convert<float, bfloat16_t> vconv_bf162f32;
inline constexpr emulated::Convert<half, float> vconv_f322f16r;
inline constexpr emulated::Convert<bfloat16_t, float> vconv_f322bf16r;

inline void vector_dup(float* to, float value, int repeats, int to_block, int /*unused*/, int to_repeat, int /*unused*/,
                       Site site = Site::caller()) {
  const auto constant = [value] { return value; };
  emulated::map_lanes(site, repeats, constant, emulated::Vector<float>{to, to_block, to_repeat});
}

inline void vmuls(float* to, float* from, float factor, int repeats, int to_block, int from_block, int to_repeat,
                  int from_repeat, Site site = Site::caller()) {
  using Vector = emulated::Vector<float>;
  const auto scale = [factor](float value) { return value * factor; };
  emulated::map_lanes(site, repeats, scale, Vector{to, to_block, to_repeat}, Vector{from, from_block, from_repeat});
}

inline void vrelu(float* to, float* from, int repeats, int to_block, int from_block, int to_repeat, int from_repeat,
                  Site site = Site::caller()) {
  using Vector = emulated::Vector<float>;
  const auto relu = [](float value) { return value < 0 ? 0 : value; };
  emulated::map_lanes(site, repeats, relu, Vector{to, to_block, to_repeat}, Vector{from, from_block, from_repeat});
}

inline void vadd(float* to, float* a, float* b, int repeats, int to_block, int a_block, int b_block, int to_repeat,
                 int a_repeat, int b_repeat, Site site = Site::caller()) {
  using Vector = emulated::Vector<float>;
  emulated::map_lanes(site, repeats, std::plus{}, Vector{to, to_block, to_repeat}, Vector{a, a_block, a_repeat},
                      Vector{b, b_block, b_repeat});
}

/// Each repeat takes eight elements, and fills a block with each. It ignores the mask.
inline void vbrcb(std::uint32_t* to, const std::uint32_t* from, int to_block, int to_repeat, int repeats,
                  Site site = Site::caller()) {
  using namespace emulated;
  check_range(site, "the repeats", repeats, 1, UINT8_MAX);
  issue(PIPE_V, site, [=](Memory& memory) {
    constexpr int kInBlock = kBlockBytes / sizeof(std::uint32_t);
    const std::uint32_t* in = memory.read(Space::ub, from, 0, repeats * kInBlock);
    for (int i = 0; i < repeats * kInBlock; ++i) {
      const int block = i / kInBlock * to_repeat + i % kInBlock * to_block;
      std::fill_n(memory.write(Space::ub, to, block * kInBlock, kInBlock), kInBlock, in[i]);
    }
  });
}

}  // namespace halftile::ascend
