// One byte operation on every element of its arrays.
#pragma once

#include <algorithm>
#include <cstdint>

#include <halftile/kernel/arch/packed.hpp>
#include <halftile/kernel/arch/simt.hpp>

#include "core/bytes_problem.hpp"
#include "gpu/common/packet.hpp"
#include "gpu/select/kernel_table.hpp"

namespace halftile::gpu::inline HALFTILE_TARGET {

/// The types are those of the first input, the third and the output. The second input is u32.
template <detail::ByteFunction kFunction, class A, class C = A, class Result = C>
class MapKernel {
 public:
  static constexpr int kThreads = 256;

  static void launch(const detail::MapProblem& problem, const Chip& chip, void* stream) {
    const std::int64_t blocks =
        std::min<std::int64_t>(kernel::ceil_div(problem.axes.count, kTile), chip.max_grid_blocks(kThreads));
    kernel::launch(MapKernel(problem), {static_cast<int>(blocks)}, stream);
  }

  HALFTILE_DEVICE void operator()() const {
    const std::int64_t count = problem_.axes.count;
    for (std::int64_t start = std::int64_t{kernel::block_index()} * kTile; start < count;
         start += std::int64_t{kernel::block_count()} * kTile) {
      if (aligned_ && start + kTile <= count) {
        map_packets(start / kWidth + kernel::thread_index());
        continue;
      }
      HALFTILE_NO_UNROLL
      for (std::int64_t i = start + kernel::thread_index(); i < count && i < start + kTile; i += kThreads) {
        static_cast<Result*>(problem_.output)[i] = apply(element<A>(0, i), element<B>(1, i), element<C>(2, i));
      }
    }
  }

 private:
  using B = std::uint32_t;
  using Function = detail::ByteFunction;
  static constexpr int kWidth = 16 / sizeof(A);
  static constexpr int kPackets = 2;  ///< For each thread, all in flight together
  static constexpr int kTile = kThreads * kPackets * kWidth;

  explicit MapKernel(const detail::MapProblem& problem) : aligned_(is_aligned(problem.output)), problem_(problem) {
    for (int i = 0; i < detail::MapProblem::kInputs; ++i) {
      const void* data = problem.inputs[i].data;
      aligned_ &= data == nullptr || (is_aligned(data) && problem.axes.is_contiguous(i));
    }
  }

  static bool is_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

  HALFTILE_DEVICE void map_packets(std::int64_t first) const {
    Packet<A, kWidth> a[kPackets];
    Packet<B, kWidth> b[kPackets];
    Packet<C, kWidth> c[kPackets];
    HALFTILE_UNROLL
    for (int p = 0; p < kPackets; ++p) {
      a[p] = packet<A>(0, first + p * kThreads);
      b[p] = packet<B>(1, first + p * kThreads);
      c[p] = packet<C>(2, first + p * kThreads);
    }
    HALFTILE_UNROLL
    for (int p = 0; p < kPackets; ++p) {
      Packet<Result, kWidth> results;
      HALFTILE_UNROLL
      for (int i = 0; i < kWidth; ++i) results.items[i] = apply(a[p].items[i], b[p].items[i], c[p].items[i]);
      static_cast<Packet<Result, kWidth>*>(problem_.output)[first + p * kThreads] = results;
    }
  }

  template <class T>
  [[nodiscard]] HALFTILE_DEVICE Packet<T, kWidth> packet(int input, std::int64_t index) const {
    Packet<T, kWidth> packet;
    HALFTILE_UNROLL
    for (T& item : packet.items) item = static_cast<T>(problem_.inputs[input].constant);
    const void* data = problem_.inputs[input].data;
    if (data != nullptr) packet = static_cast<const Packet<T, kWidth>*>(data)[index];
    return packet;
  }

  template <class T>
  [[nodiscard]] HALFTILE_DEVICE T element(int input, std::int64_t index) const {
    const auto* data = static_cast<const T*>(problem_.inputs[input].data);
    return data == nullptr ? static_cast<T>(problem_.inputs[input].constant) : data[problem_.axes.offset(index, input)];
  }

  [[nodiscard]] HALFTILE_DEVICE Result apply(A a, B b, C c) const {
    if constexpr (kFunction == Function::sad) return kernel::sad_u8(a, b, c);
    if constexpr (kFunction == Function::sad_hi) return kernel::sad_hi_u8(a, b, c);
    if constexpr (kFunction == Function::msad) return kernel::msad_u8(a, b, c);
    if constexpr (kFunction == Function::qsad) return kernel::qsad_pk_u16_u8(a, b, c);
    if constexpr (kFunction == Function::mqsad) return kernel::mqsad_pk_u16_u8(a, b, c);
    if constexpr (kFunction == Function::udot4) return kernel::udot4(a, b, c, problem_.clamp);
    if constexpr (kFunction == Function::sdot4) return kernel::sdot4(a, b, c, problem_.clamp);
    if constexpr (kFunction == Function::fdot2) return kernel::fdot2(a, b, c);
    if constexpr (kFunction == Function::cvt_pk) return kernel::cvt_pk_u8_f32(a, b, c);
    if constexpr (kFunction == Function::quantize) {
      const float rounded = kernel::bytes_detail::round_to_even(widened(a) / problem_.scale);
      return kernel::cvt_pk_u8_f32(rounded + problem_.zero_point, 0);
    }
  }

  static HALFTILE_DEVICE float widened(float x) { return x; }

  [[nodiscard]] HALFTILE_DEVICE float widened(std::uint16_t bits) const {
    return problem_.inputs[0].dtype == DType::f16 ? to_float(kernel::Half{bits}) : to_float(kernel::BFloat16{bits});
  }

  bool aligned_;
  detail::MapProblem problem_;
};

}  // namespace halftile::gpu::inline HALFTILE_TARGET
