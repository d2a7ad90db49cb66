// Every device must give the oracle's bits, and so all devices give the same.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

#include "api/find_backend.hpp"
#include "core/reduce_problem.hpp"
#include "reduce/fixture.hpp"

namespace halftile::test {
namespace {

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

TEST_P(Reduce, HigherRanks) { check_shapes({{2, 3, 4}, {7, 1, 33}, {5, 70, 12}, {3, 2, 5, 4}}); }

TEST_P(Reduce, ManyPiecesOfManyLines) {
  if (on_emulator()) GTEST_SKIP() << "too much work for an emulator";
  for (const Sizes& shape : {Sizes{1025, 1028}, Sizes{70001, 8}, Sizes{4096, 24}, Sizes{9, 70001}}) {
    check_all(DType::f32, shape, random_elements(DType::f32, count_of(shape)), Arrangement::contiguous);
    check_all(DType::u8, shape, random_elements(DType::u8, count_of(shape)), Arrangement::padded);
  }
}

TEST_P(Reduce, EveryTypeInSeveralPieces) {
  for (const DType dtype : kTypes) {
    const Sizes shape{on_emulator() ? 1201 : 35001, 8};
    check_all(dtype, shape, random_elements(dtype, count_of(shape)), Arrangement::contiguous);
  }
}

TEST_P(Reduce, AxesWithGapsInSeveralPieces) {
  const Sizes shape{on_emulator() ? 3 : 30, 2, 1501, 3};
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Elements elements = random_elements(dtype, count_of(shape));
    const InputArray x(device(), dtype, shape, elements);
    for (const ReducedAxes& axes : {ReducedAxes{2, 0}, ReducedAxes{0, 2, 3}}) {
      for (const Reduction reduction : {Reduction::sum, Reduction::argmin}) {
        EXPECT_EQ(faults(reduction, x.view(), oracle::reduce(reduction, dtype, shape, elements, axes), axes), "");
      }
    }
  }
}

// A GPU collects the leaves of a whole sum 1024 at a time.
TEST_P(Reduce, LargeWholeSums) {
  if (on_cpu() || (on_emulator() && device().index != 0)) GTEST_SKIP() << "for GPUs and one emulator";
  const Sizes shape{(on_emulator() ? 1 : 2) * (1 << 23) + 8195};
  const Elements elements = random_elements(DType::f32, shape[0]);
  const InputArray x(device(), DType::f32, shape, elements);
  EXPECT_EQ(faults(Reduction::sum, x.view(), oracle::reduce(Reduction::sum, DType::f32, shape, elements, {}), {}), "");
  for (const DType dtype : kFloats) check_all(dtype, {20003}, random_elements(dtype, 20003), Arrangement::contiguous);
}

TEST_P(Reduce, BroadcastInput) {
  const Elements row = random_elements(DType::f32, 50);
  const InputArray memory(device(), DType::f32, {50}, row);
  const ConstArrayView x{memory.view().data, DType::f32, {9, 50}, {0, 1}, device()};
  const Elements repeated = generate(450, [&](std::int64_t i) { return row[i % 50]; });
  for (const ReducedAxes& axes : axes_of(x.shape)) {
    const OutputArray out(device(), DType::f32, shape_without(x.shape, axes));
    sum(x, out.view(), axes.listed ? std::optional(axes.listed->front() - 2) : std::nullopt, context());
    EXPECT_EQ(out.faults(oracle::reduce(Reduction::sum, DType::f32, x.shape, repeated, axes)), "");
  }
}

TEST_P(Reduce, TheGridAndTheThreadsChangeNoBit) {
  const Sizes shape = on_emulator() ? Sizes{2501, 20} : Sizes{250001, 20};
  const Elements elements = random_elements(DType::f32, count_of(shape));
  const InputArray x(device(), DType::f32, shape, elements);
  for (const ReducedAxes& axes : {ReducedAxes{}, ReducedAxes{0}}) {
    for (const Reduction reduction : {Reduction::sum, Reduction::argmax}) {
      const Elements want = oracle::reduce(reduction, DType::f32, shape, elements, axes);
      for (const int threads : {1, 2, 3, 7}) EXPECT_EQ(faults(reduction, x.view(), want, axes, threads), "");
      for (const int shares : {1, 3, 50, 100000}) {
        const OutputArray out(device(), result_dtype(reduction, DType::f32), shape_without(shape, axes));
        detail::ReduceProblem problem = detail::make_problem(reduction, x.view(), out.view(), axes, {});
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
    const std::uint64_t infinity = dtype == DType::f64 ? std::uint64_t{0x7ff} << 52 : encode(dtype, INFINITY);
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
  for (const std::uint64_t extreme : {INT64_MIN, INT64_MAX}) {
    check_all(DType::i64, {3, 3001}, Elements(9003, extreme), Arrangement::contiguous);
  }
}

TEST_P(Reduce, TheMaximumOfEachF16IsItselfOrTheOneNan) {
  const Elements twice = generate(2 << 16, [](std::int64_t i) { return i / 2; });
  const Elements want = generate(1 << 16, [](std::int64_t i) { return (i & 0x7fff) > 0x7c00 ? 0x7e00 : i; });
  EXPECT_EQ(faults(Reduction::max, InputArray(device(), DType::f16, {1 << 16, 2}, twice).view(), want, 1), "");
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

TEST_P(Reduce, AnIntegerSumWrapsAndAMeanDoesNot) {
  const InputArray x(device(), DType::i64, {5}, Elements(5, std::uint64_t{1} << 62));
  EXPECT_EQ(whole(Reduction::sum, x.view()), Elements{std::uint64_t{1} << 62});
  EXPECT_EQ(whole(Reduction::mean, x.view()), Elements{std::bit_cast<std::uint64_t>(0x1p62)});
  EXPECT_EQ(whole(Reduction::mean, DType::f16, std::vector<double>(9, 60000)), Elements{encode(DType::f16, 60000)});
}

TEST_P(Reduce, TheResultMayKeepTheAxesOrReduceNone) {
  const InputArray x(device(), DType::int8, {2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 0xff});
  const OutputArray kept(device(), DType::i64, {1, 2, 1});
  sum(x.view(), kept.view(), {-1, 0}, context());
  EXPECT_EQ(kept.faults({14, 13}), "");
  EXPECT_EQ(faults(Reduction::sum, x.view(), {1, 2, 3, 4, 5, 6, 7, UINT64_MAX}, std::vector<int>{}), "");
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
  for (const DType dtype : {DType::f16, DType::f64, DType::i32, DType::boolean}) {
    const InputArray x(device(), dtype, {3, 0, 2}, {});
    const std::uint64_t nan = dtype == DType::f16 ? 0x7e00 : 0x7ff8000000000000;
    EXPECT_EQ(faults(Reduction::mean, x.view(), {nan, nan}, {0, 1}), "");
    EXPECT_EQ(faults(Reduction::sum, x.view(), {0}, {}), "");
    EXPECT_EQ(faults(Reduction::sum, x.view(), Elements(6, 0), 1), "");
    EXPECT_EQ(faults(Reduction::argmax, x.view(), {}, 0), "");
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
  for (const Sizes& shape : {Sizes{4096, 4096}, Sizes{64, 131072}, Sizes{1048576, 8}, Sizes{3000, 700},
                             Sizes{1 << 20, 1 << 13}, Sizes{1 << 12, 1 << 21}, Sizes{257, 1000000}, Sizes{513, 1000000},
                             Sizes{1025, 1000000}, Sizes{4097, 1000000}, Sizes{16385, 1000000}}) {
    for (const DType dtype : {DType::u8, DType::int8, DType::f16, DType::f32, DType::f64}) {
      for (const ReducedAxes& axes : axes_of(shape)) {
        for (const Reduction reduction : {Reduction::sum, Reduction::argmax}) {
          const std::int64_t bytes = count_of(shape) * size_of(dtype);
          // NOLINTNEXTLINE(performance-no-int-to-ptr)
          void* after = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(place) + bytes);
          const ArrayView out{after, result_dtype(reduction, dtype), shape_without(shape, axes), device()};
          for (const Sizes& strides : {Sizes{}, Sizes{1, shape[0]}}) {
            EXPECT_LE(workspace_bytes(reduction, {place, dtype, shape, strides, device()}, out, axes, {.threads = 64}),
                      bytes / 100 + 1'000'000);
          }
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
  EXPECT_TRUE(refuses([&] { sum(x, out, {0, -2}); }, Error::Kind::value, {"axis 0", "twice"}));
  EXPECT_TRUE(refuses([&] { sum(x, changed(out, &ArrayView::shape, {4, 1}), 0); }, Error::Kind::value, {"(1, 4)"}));
  EXPECT_TRUE(
      refuses([&] { sum(changed(x, &ConstArrayView::dtype, DType::int4), out, 0); }, Error::Kind::type, {"x", "int4"}));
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

TEST_P(Reduce, NoOtherOperationTakesF64OrBoolean) {
  const InputArray halves(device(), DType::f16, {4, 4}, Elements(16));
  const ConstMatrixView half = halves.matrix();
  const OutputArray result(device(), DType::f64, {4, 4});
  const auto out = [&](DType dtype) { return MatrixView{result.view().data, dtype, 4, 4, 4, 1, device()}; };
  const Quantized codes = quantize(half, {DType::int8});
  for (const DType dtype : {DType::f64, DType::boolean}) {
    const InputArray array(device(), dtype, {4, 4}, Elements(16));
    const ConstMatrixView x = array.matrix();
    const std::function<void()> calls[] = {
        [&] { matmul(x, x, out(dtype)); },
        [&] { linear(x, half, out(DType::f32)); },
        [&] { matmul(half, half, out(dtype)); },
        [&] { matmul(half, half, out(DType::f32), {.addend = x}); },
        [&] {
          matmul(half, half, out(DType::f32), {.bias = ConstMatrixView{x.data, dtype, 1, 4, 4, 1, device()}});
        },
        [&] { prune(x, out(dtype)); },
        [&] { prune(half, out(DType::f16), x); },
        [&] { compress(x); },
        [&] { quantize(x, {DType::int8}); },
        [&] { quantize(half, {dtype}); },
        [&] { quantize(half, {.dtype = DType::int8, .scale_dtype = dtype}); },
        [&] { dequantize(codes, out(dtype)); },
        [&] {
          quantize_u8(array.view(), {result.view().data, DType::u8, {4, 4}, device()}, 1, 0);
        }};
    for (const auto& call : calls) {
      EXPECT_TRUE(refuses(call, Error::Kind::type, {std::string(name(dtype))})) << "call " << &call - calls;
    }
  }
  EXPECT_TRUE(result.untouched());
}

}  // namespace
}  // namespace halftile::test
