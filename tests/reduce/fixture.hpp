// What the tests of reductions share.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "support/array.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"
#include "support/oracles.hpp"
#include "support/random.hpp"

namespace halftile::test {

inline constexpr std::array kTypes{DType::f64, DType::f32,  DType::f16, DType::bf16,   DType::i64,
                                   DType::i32, DType::int8, DType::u8,  DType::boolean};
inline constexpr std::array kFloats{DType::f64, DType::f32, DType::f16, DType::bf16};
inline constexpr std::array kReductions{Reduction::sum, Reduction::mean,   Reduction::min,
                                        Reduction::max, Reduction::argmin, Reduction::argmax};

/// Floats have both signs and eight exponents, so that any change in the order of additions shows. Half of the booleans
/// are true, as any byte but 0.
inline Elements random_elements(DType dtype, std::int64_t count, std::uint64_t seed = 0) {
  return generate(count, [&](std::int64_t i) -> std::uint64_t {
    const std::uint64_t bits = hash(seed, count, i);
    if (dtype == DType::f64) return (bits & 0x807fffffffffffff) | 0x3f80000000000000;
    if (dtype == DType::f32) return (bits & 0x83ffffff) | 0x3c000000;
    if (dtype == DType::bf16) return (bits & 0x8fff) | 0x3000;
    if (dtype == DType::f16) return bits & 0xbfff;
    if (dtype == DType::boolean && bits % 2 == 0) return 0;
    return bits >> (64 - 8 * size_of(dtype));
  });
}

inline Sizes shape_without(const Sizes& shape, const ReducedAxes& axes) {
  Sizes rest;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axes.listed && std::ranges::count(*axes.listed, axis) == 0) rest.push_back(shape[axis]);
  }
  return rest;
}

/// All axes, each one, and every other set of them that is not empty.
inline std::vector<ReducedAxes> axes_of(const Sizes& shape) {
  std::vector<ReducedAxes> sets(1);
  for (int set = 1; set < std::max((1 << shape.size()) - 1, 2) && !shape.empty(); ++set) {
    std::vector<int> axes;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if ((set >> axis & 1) != 0) axes.push_back(axis);
    }
    sets.emplace_back(axes);
  }
  return sets;
}

class Reduce : public DeviceTest {
 protected:
  /// Every other call has a workspace, which is misaligned and full of garbage.
  std::string faults(Reduction reduction, const ConstArrayView& x, const Elements& want, const ReducedAxes& axes,
                     int threads = 0) {
    const OutputArray out(device(), result_dtype(reduction, x.dtype), shape_without(x.shape, axes));
    Context call = context();
    call.threads = threads;
    const RawMemory workspace(device(), workspace_bytes(reduction, x, out.view(), axes, call), 1);
    if (++calls_ % 2 == 0) call.workspace = workspace.span();
    reduce(reduction, x, out.view(), axes, call);
    const std::string found = out.faults(want) + (workspace.guards_intact() ? "" : "Writes outside the workspace.");
    if (found.empty()) return "";
    return "Reduction " + std::to_string(static_cast<int>(reduction)) + " of " + text_of(x) + " along " +
           testing::PrintToString(axes.listed) + ": " + found;
  }

  /// All reductions along all axes.
  void check_all(DType dtype, const Sizes& shape, const Elements& elements, Arrangement arrangement) {
    if (HasFailure()) return;
    const InputArray x(device(), dtype, shape, elements, arrangement);
    for (const ReducedAxes& axes : axes_of(shape)) {
      for (const Reduction reduction : kReductions) {
        ASSERT_EQ(faults(reduction, x.view(), oracle::reduce(reduction, dtype, shape, elements, axes), axes), "");
      }
    }
  }

  /// A sample of the pairs of a type and an arrangement.
  void check_shapes(const std::vector<Sizes>& shapes) {
    for (const Sizes& shape : shapes) {
      for (const DType dtype : kTypes) {
        const Elements elements = random_elements(dtype, count_of(shape));
        for (const Arrangement arrangement : kArrangements) {
          if (hash(1, ++cases_) % (on_emulator() ? 16 : 2) != 0) continue;
          check_all(dtype, shape, elements, arrangement);
        }
      }
    }
  }

  /// The whole sum or mean of a view at these strides, with no memory before or after its elements.
  void check_view(DType dtype, const Sizes& shape, const Sizes& strides, int threads = 0) {
    std::int64_t origin = 0;
    std::int64_t size = 1;
    Sizes offsets{0};
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      origin -= (shape[axis] - 1) * std::min<std::int64_t>(strides[axis], 0);
      size += (shape[axis] - 1) * std::abs(strides[axis]);
      Sizes longer(offsets.size() * shape[axis]);
      for (std::int64_t i = 0; i < std::ssize(longer); ++i)
        longer[i] = offsets[i / shape[axis]] + i % shape[axis] * strides[axis];
      offsets = std::move(longer);
    }
    const Elements stored = random_elements(dtype, size);
    const Elements elements =
        generate(std::ssize(offsets), [&](std::int64_t i) { return stored[origin + offsets[i]]; });
    const InputArray memory(device(), dtype, {size}, stored);
    const ConstArrayView x{static_cast<const std::byte*>(memory.view().data) + origin * size_of(dtype), dtype, shape,
                           strides, device()};
    // A mean of 16 bits would hide most errors.
    const Reduction reduction = size_of(dtype) > 2 && ++cases_ % 3 == 0 ? Reduction::mean : Reduction::sum;
    EXPECT_EQ(faults(reduction, x, oracle::reduce(reduction, dtype, shape, elements, {}), {}, threads), "");
  }

  static Elements whole(Reduction reduction, const ConstArrayView& x) {
    const OutputArray out(device(), result_dtype(reduction, x.dtype), {});
    reduce(reduction, x, out.view(), {}, context());
    return out.download();
  }

  static Elements whole(Reduction reduction, DType dtype, const std::vector<double>& values) {
    const Elements elements = generate(std::ssize(values), [&](std::int64_t i) { return encode(dtype, values[i]); });
    return whole(reduction, InputArray(device(), dtype, {std::ssize(values)}, elements).view());
  }

 private:
  int calls_ = 0;
  int cases_ = 0;
};

}  // namespace halftile::test
