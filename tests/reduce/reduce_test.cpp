// Every device must give the oracle's bits, and so all devices give the same.
#include <bit>
#include <cfenv>
#include <cmath>

#include "api/find_backend.hpp"
#include "core/reduce_problem.hpp"
#include "support/array.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"
#include "support/oracles.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Axis = std::optional<int>;

constexpr std::array kTypes{DType::f32, DType::f16, DType::bf16, DType::i32, DType::u8};
constexpr std::array kFloats{DType::f32, DType::f16, DType::bf16};
constexpr std::array kReductions{Reduction::sum, Reduction::min, Reduction::max, Reduction::argmin, Reduction::argmax};

/// Floats have both signs and eight exponents, so that any change in the order of additions shows.
Elements random_elements(DType dtype, std::int64_t count, std::uint64_t seed = 0) {
  return generate(count, [&](std::int64_t i) -> std::uint64_t {
    const std::uint64_t bits = hash(seed, count, i);
    if (dtype == DType::f32) return (bits & 0x83ffffff) | 0x3c000000;
    if (dtype == DType::bf16) return (bits & 0x8fff) | 0x3000;
    if (dtype == DType::f16) return bits & 0xbfff;
    return bits & (dtype == DType::u8 ? 0xff : 0xffffffff);
  });
}

Sizes shape_without(Sizes shape, Axis axis) {
  if (!axis) return {};
  shape.erase(shape.begin() + *axis);
  return shape;
}

std::vector<Axis> axes_of(const Sizes& shape) {
  std::vector<Axis> axes{std::nullopt};
  for (int axis = 0; axis < std::ssize(shape); ++axis) axes.emplace_back(axis);
  return axes;
}

class Reduce : public DeviceTest {
 protected:
  /// Every other call has a workspace, which is misaligned and full of garbage.
  std::string faults(Reduction reduction, const InputArray& x, const Elements& want, Axis axis, int threads = 0) {
    const OutputArray out(device(), result_dtype(reduction, x.view().dtype), shape_without(x.view().shape, axis));
    Context call = context();
    call.threads = threads;
    const RawMemory workspace(device(), workspace_bytes(reduction, x.view(), out.view(), axis, call), 1);
    if (++calls_ % 2 == 0) call.workspace = workspace.span();
    reduce(reduction, x.view(), out.view(), axis, call);
    const std::string found = out.faults(want) + (workspace.guards_intact() ? "" : "Writes outside the workspace.");
    if (found.empty()) return "";
    return "Reduction " + std::to_string(static_cast<int>(reduction)) + " of " + x.describe() + " along " +
           testing::PrintToString(axis) + ": " + found;
  }

  /// All reductions along all axes.
  void check_all(DType dtype, const Sizes& shape, const Elements& elements, Arrangement arrangement) {
    if (HasFailure()) return;
    const InputArray x(device(), dtype, shape, elements, arrangement);
    for (const Axis axis : axes_of(shape)) {
      for (const Reduction reduction : kReductions) {
        ASSERT_EQ(faults(reduction, x, oracle::reduce(reduction, dtype, shape, elements, axis), axis), "");
      }
    }
  }

  /// Each type and each arrangement; an emulator gets a sample of their pairs.
  void check_shapes(const std::vector<Sizes>& shapes) {
    for (const Sizes& shape : shapes) {
      for (const DType dtype : kTypes) {
        const Elements elements = random_elements(dtype, count_of(shape));
        for (const Arrangement arrangement : kArrangements) {
          if (hash(1, ++cases_) % (on_emulator() ? 8 : on_gpu() ? 2 : 1) != 0) continue;
          check_all(dtype, shape, elements, arrangement);
        }
      }
    }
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

INSTANTIATE_TEST_SUITE_P(, Reduce, every_instruction_set(), testing::PrintToStringParamName());

TEST_P(Reduce, Vectors) { check_shapes({{}, {1}, {2}, {7}, {17}, {63}, {64}, {129}, {513}, {4096}, {4099}, {33003}}); }

TEST_P(Reduce, Matrices) {
  check_shapes({{1, 40},
                {3, 3},
                {50, 1},
                {45, 3},
                {33, 31},
                {300, 8},
                {8, 300},
                {37, 65},
                {64, 64},
                {5, 1100},
                {2100, 3},
                {3, 4200},
                {700, 20},
                {2048, 9}});
}

TEST_P(Reduce, HigherRanks) { check_shapes({{2, 3, 4}, {7, 1, 33}, {5, 70, 12}, {3, 2, 5, 1, 4}}); }

TEST_P(Reduce, ManyPiecesOfManyLines) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  for (const Sizes& shape : {Sizes{1025, 1028}, Sizes{70001, 8}, Sizes{4096, 24}, Sizes{9, 70001}}) {
    check_all(DType::f32, shape, random_elements(DType::f32, count_of(shape)), Arrangement::contiguous);
    check_all(DType::u8, shape, random_elements(DType::u8, count_of(shape)), Arrangement::padded);
  }
}

// A GPU collects the leaves of a whole sum 1024 at a time.
TEST_P(Reduce, LargeWholeSums) {
  if (on_cpu() || (on_emulator() && device().index != 0)) GTEST_SKIP() << "for GPUs and one emulator";
  const Sizes shape{(on_emulator() ? 1 : 2) * (1 << 23) + 8195};
  const Elements elements = random_elements(DType::f32, shape[0]);
  const InputArray x(device(), DType::f32, shape, elements);
  EXPECT_EQ(faults(Reduction::sum, x, oracle::reduce(Reduction::sum, DType::f32, shape, elements, {}), {}), "");
  for (const DType dtype : kFloats) check_all(dtype, {20003}, random_elements(dtype, 20003), Arrangement::contiguous);
}

TEST_P(Reduce, BroadcastInput) {
  const Elements row = random_elements(DType::f32, 50);
  const InputArray memory(device(), DType::f32, {50}, row);
  const ConstArrayView x{memory.view().data, DType::f32, {9, 50}, {0, 1}, device()};
  const Elements repeated = generate(450, [&](std::int64_t i) { return row[i % 50]; });
  for (const Axis axis : axes_of(x.shape)) {
    const OutputArray out(device(), DType::f32, shape_without(x.shape, axis));
    sum(x, out.view(), axis ? Axis(*axis - 2) : axis, context());
    EXPECT_EQ(out.faults(oracle::reduce(Reduction::sum, DType::f32, x.shape, repeated, axis)), "");
  }
}

TEST_P(Reduce, TheGridAndTheThreadsChangeNoBit) {
  const Sizes shape = on_emulator() ? Sizes{2501, 20} : Sizes{250001, 20};
  const Elements elements = random_elements(DType::f32, count_of(shape));
  const InputArray x(device(), DType::f32, shape, elements);
  for (const Axis axis : {Axis{}, Axis{0}}) {
    for (const Reduction reduction : {Reduction::sum, Reduction::argmax}) {
      const Elements want = oracle::reduce(reduction, DType::f32, shape, elements, axis);
      for (const int threads : {1, 2, 3, 7}) EXPECT_EQ(faults(reduction, x, want, axis, threads), "");
      for (const int shares : {1, 3, 50, 100000}) {
        const OutputArray out(device(), result_dtype(reduction, DType::f32), shape_without(shape, axis));
        detail::ReduceProblem problem = detail::make_problem(reduction, x.view(), out.view(), axis, {});
        problem.shares = shares;
        detail::backend(device()).reducer->reduce(problem, context());
        EXPECT_EQ(out.faults(want), "") << shares << " shares";
      }
    }
  }
}

TEST_P(Reduce, AWorkspaceKeepsNothingOfTheLastCall) {
  const Sizes shape{70000};
  const OutputArray out(device(), DType::f32, {});
  const RawMemory workspace(device(), 1 << 20, 0);
  for (int seed = 0; seed < 3; ++seed) {
    const Elements elements = random_elements(DType::f32, shape[0], seed);
    sum(InputArray(device(), DType::f32, shape, elements).view(), out.view(), {}, {.workspace = workspace.span()});
    EXPECT_EQ(out.faults(oracle::reduce(Reduction::sum, DType::f32, shape, elements, {})), "");
  }
}

TEST_P(Reduce, SpecialValuesAndTies) {
  for (const DType dtype : kFloats) {
    const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(dtype) - 1);
    const std::uint64_t infinity = encode(dtype, INFINITY);
    // Zeros; subnormals; infinities; and NaN, with payloads and either sign.
    for (const Elements& choices :
         {Elements{sign}, Elements{0, sign}, Elements{1, 3, sign | 2}, Elements{infinity}, Elements{sign | infinity},
          Elements{infinity, sign | infinity, 0}, Elements{0, 1, 2, 3, 4, 5, infinity, infinity + 1, 2 * sign - 1}}) {
      const auto choose = [&](std::int64_t i) { return choices[hash(2, i) % choices.size()]; };
      check_all(dtype, {9, 41}, generate(9 * 41, choose), Arrangement::contiguous);
    }
  }
  for (const std::uint64_t extreme : {0x80000000U, 0x7fffffffU}) {
    check_all(DType::i32, {3, 11000}, Elements(33000, extreme), Arrangement::contiguous);
  }
}

TEST_P(Reduce, TheMaximumOfEachF16IsItselfOrTheOneNan) {
  const Elements twice = generate(2 << 16, [](std::int64_t i) { return i / 2; });
  const Elements want = generate(1 << 16, [](std::int64_t i) { return (i & 0x7fff) > 0x7c00 ? 0x7e00 : i; });
  EXPECT_EQ(faults(Reduction::max, InputArray(device(), DType::f16, {1 << 16, 2}, twice), want, 1), "");
}

TEST_P(Reduce, KnownAnswers) {
  for (const int count : {769, 800, 1000, 1023}) {
    std::vector<double> values(count);
    for (int i = 0; i < count; ++i) values[i] = i + 1;
    EXPECT_EQ(whole(Reduction::sum, DType::f32, values), Elements{encode(DType::f32, count * (count + 1) / 2.0)});
  }
  EXPECT_EQ(whole(Reduction::min, DType::f32, std::vector<double>(10, INFINITY)), Elements{0x7f800000});
  EXPECT_EQ(whole(Reduction::argmin, DType::f32, std::vector<double>(10, INFINITY)), Elements{0});
  // (2^24 + 1) + (1 + 1) rounds once, where a running sum would lose every 1.
  EXPECT_EQ(whole(Reduction::sum, DType::f32, {0x1p24, 1, 1, 1}), Elements{encode(DType::f32, 0x1p24 + 2)});
}

TEST_P(Reduce, TheCallersRoundingModeChangesNoBit) {
  const Elements elements = random_elements(DType::f32, 5000);
  const InputArray x(device(), DType::f32, {5000}, elements);
  const Elements want = oracle::reduce(Reduction::sum, DType::f32, {5000}, elements, {});
  std::fesetround(FE_UPWARD);
  EXPECT_EQ(whole(Reduction::sum, x.view()), want);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

#ifdef __x86_64__
TEST_P(Reduce, TheCallersFlushingChangesNoBit) {
  constexpr unsigned kFlushInputsAndResults = 0x8040;
  const InputArray least_subnormals(device(), DType::f32, {5000}, Elements(5000, 1));
  const unsigned control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(control | kFlushInputsAndResults);
  EXPECT_EQ(whole(Reduction::sum, least_subnormals.view()), Elements{5000});
  __builtin_ia32_ldmxcsr(control);
}
#endif

TEST_P(Reduce, EmptyArrays) {
  for (const DType dtype : {DType::f16, DType::i32}) {
    const InputArray x(device(), dtype, {3, 0, 2}, {});
    EXPECT_EQ(faults(Reduction::sum, x, {0}, {}), "");
    EXPECT_EQ(faults(Reduction::sum, x, Elements(6, 0), 1), "");
    EXPECT_EQ(faults(Reduction::argmax, x, {}, 0), "");
  }
}

// Rows overlap, one byte apart, so that a few megabytes hold more than 2^32 elements.
TEST_P(Reduce, LargeIndices) {
  if (on_emulator() || GetParam().kernel == "portable") GTEST_SKIP() << "too slow";
  constexpr std::int64_t kRows = 1025;
  constexpr std::int64_t kCols = std::int64_t{1} << 22;
  Elements bytes(kCols + kRows - 1, 2);
  bytes.back() = 9;
  const InputArray memory(device(), DType::u8, {std::ssize(bytes)}, bytes);
  const ConstArrayView x{memory.view().data, DType::u8, {kRows, kCols}, {1, 1}, device()};
  EXPECT_EQ(whole(Reduction::argmax, x), Elements{kRows * kCols - 1});
  EXPECT_EQ(whole(Reduction::sum, x), Elements{2 * kRows * kCols + 7});
}

TEST_P(Reduce, TheWorkspaceIsSmall) {
  alignas(16) static char place[1];  // A query reads no element.
  for (const Sizes& shape :
       {Sizes{4096, 4096}, Sizes{64, 131072}, Sizes{1048576, 8}, Sizes{3000, 700}, Sizes{1 << 20, 1 << 13},
        Sizes{1 << 12, 1 << 21}, Sizes{257, 1000000}, Sizes{513, 1000000}, Sizes{1025, 1000000}}) {
    for (const DType dtype : {DType::u8, DType::f32}) {
      for (const Axis axis : axes_of(shape)) {
        for (const Reduction reduction : {Reduction::sum, Reduction::argmax}) {
          const std::int64_t bytes = count_of(shape) * size_of(dtype);
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          void* after = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(place) + bytes);
          const ArrayView out{after, result_dtype(reduction, dtype), shape_without(shape, axis), device()};
          EXPECT_LE(workspace_bytes(reduction, {place, dtype, shape, {}, device()}, out, axis, {.threads = 64}),
                    bytes / 100 + 1'000'000);
        }
      }
    }
  }
}

TEST_P(Reduce, ErrorsNameTheirCause) {
  const InputArray input(device(), DType::f32, {3, 4}, Elements(12));
  const ConstArrayView& x = input.view();
  const OutputArray result(device(), DType::f32, {4});
  const ArrayView& out = result.view();
  const auto changed = [](auto view, auto member, const std::remove_cvref_t<decltype(view.*member)>& to) {
    view.*member = to;
    return view;
  };
  EXPECT_TRUE(refuses([&] { sum(x, out, 2); }, Error::Kind::value, {"axis 2", "2 axes"}));
  EXPECT_TRUE(refuses([&] { sum(x, out, -3); }, Error::Kind::value, {"axis -3"}));
  EXPECT_TRUE(refuses([&] { sum(x, out, 1); }, Error::Kind::value, {"out", "(3)", "(4)"}));
  EXPECT_TRUE(refuses([&] { argmax(x, out, 0); }, Error::Kind::type, {"out", "i64", "f32"}));
  EXPECT_TRUE(
      refuses([&] { sum(changed(x, &ConstArrayView::dtype, DType::u32), out, 0); }, Error::Kind::type, {"x", "u32"}));
  EXPECT_TRUE(refuses(
      [&] {
        min(changed(x, &ConstArrayView::shape, {0, 4}), out, 0);
      },
      Error::Kind::value, {"min", "empty"}));
  EXPECT_TRUE(refuses(
      [&] {
        max(changed(x, &ConstArrayView::shape, {-1, 4}), out, 0);
      },
      Error::Kind::value, {"negative"}));
  EXPECT_TRUE(
      refuses([&] { sum(changed(x, &ConstArrayView::strides, {1}), out, 0); }, Error::Kind::value, {"1 strides"}));
  EXPECT_TRUE(refuses(
      [&] {
        sum(changed(x, &ConstArrayView::strides, {INT64_MIN, 1}), out, 0);
      },
      Error::Kind::value, {"2^56"}));
  EXPECT_TRUE(refuses([&] { sum(changed(x, &ConstArrayView::data, nullptr), out, 0); }, Error::Kind::value, {"null"}));
  EXPECT_TRUE(refuses(
      [&] {
        sum({out.data, DType::f32, {1, 4}, {}, device()}, out, 0);
      },
      Error::Kind::value, {"out overlaps x"}));
  EXPECT_TRUE(refuses(
      [&] {
        sum({x.data, DType::f32, Sizes(17, 2), Sizes(17, 1), device()}, out);
      },
      Error::Kind::value, {"16 axes"}));
  EXPECT_TRUE(result.untouched());
}

}  // namespace
}  // namespace halftile::test
