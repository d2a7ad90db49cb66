// A GPU's table of kernels. Each entry lists its candidate configurations for a problem and predicts their cost, and
// the multiplier launches the cheapest.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include <halftile/kernel/element.hpp>

#include "core/multiplier.hpp"
#include "gpu/select/chip.hpp"
#include "gpu/select/config.hpp"

namespace halftile::gpu {

using detail::Format;
using detail::Formats;
using detail::Problem;
using detail::Scaling;
using detail::Sparsity;
using kernel::ceil_div;
using kernel::Layout;
using kernel::round_up;

using VisitConfig = std::function<void(const Config&)>;

/// Whether a kernel for the formats `own` takes operands as they lie.
constexpr bool takes(Formats own, Formats given) {
  return own.covers(given) && own.a.layout == given.a.layout && own.b.layout == given.b.layout;
}

/// One instantiation of a kernel. The problems that it sees have formats that its own cover, with its layouts and
/// lines that start on 16 bytes.
///
/// Choices are remembered. So candidates and costs may depend on the chip, the activation, the weight's quantised
/// format and `fast_accumulation`, the kind and size of the batch, and on the shapes, strides, types and alignment of
/// the operands, the result and the addend, but on nothing else.
struct KernelEntry {
  detail::KernelRow row;
  /// There are none if the kernel cannot run the problem.
  void (*candidates)(const Chip&, const Problem&, const VisitConfig&);
  /// In microseconds.
  double (*cost)(const Chip&, const Problem&, const Config&);
  void (*launch)(const Chip&, const Problem&, const Config&, std::byte* scratch, void* stream);
  /// Null if it needs none.
  std::size_t (*scratch_bytes)(const Problem&, const Config&) = nullptr;
  /// Whether it reads all 16 bytes of the chunk that a line ends in. Such an operand is then copied, so that nothing
  /// outside it is touched: minding the end in the main loop costs a sixth of the speed.
  bool reads_whole_chunks = false;
  /// Whether it takes the problems with a batch, groups or a gate, and not those of one product.
  bool is_batched = false;
  /// Ends the names of its configurations, if those of another entry would read the same.
  std::string_view name_suffix{};
};

using KernelTable = std::vector<KernelEntry>;

/// The operands that every GPU multiplies. Each kernel's rows are made from these.
inline constexpr auto kGpuFormats = [] {
  std::array<Formats, 12> rows{};
  std::size_t count = 0;
  for (const DType type : {DType::f16, DType::bf16}) {
    const Format k_major = detail::dense(type, Layout::k_major);
    const Format mn_major = detail::dense(type, Layout::mn_major);
    for (const Format b : {k_major, mn_major}) {
      for (const Format a : {detail::two_of_four(type), k_major, mn_major}) rows.at(count++) = {a, b};
    }
  }
  return rows;
}();

inline constexpr auto kQuantizedGpuFormats = detail::quantized_formats({DType::f16, DType::bf16}, Layout::k_major);

/// Calls `body.template operator()<i>()` for i = kFirst, kFirst + kStep and so on, below kEnd.
template <int kFirst, int kEnd, int kStep = 1, class Body>
void for_each_index(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    (body.template operator()<kFirst + kStep * kIndex>(), ...);
  }
  (std::make_integer_sequence<int, ceil_div(kEnd - kFirst, kStep)>{});
}

}  // namespace halftile::gpu
