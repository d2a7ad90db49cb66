// Products of arrays: batches, broadcasting and vectors. Small integers make every result exact.
#include <numeric>

#include "batch/members.hpp"
#include "core/fail.hpp"
#include "support/fixture.hpp"
#include "support/floats.hpp"

namespace halftile::test {
namespace {

using Sizes = std::vector<std::int64_t>;

std::int64_t count_of(const Sizes& leading) {
  return std::reduce(leading.begin(), leading.end(), std::int64_t{1}, std::multiplies{});
}

/// The member of an array that one of the result's takes. Their leading dimensions are equally many.
std::int64_t broadcast_index(std::int64_t member, const Sizes& result, const Sizes& own) {
  std::int64_t index = 0;
  std::int64_t step = 1;
  for (std::size_t i = result.size(); i-- > 0; member /= result[i], step *= own[i])
    index += member % result[i] % own[i] * step;
  return index;
}

struct Leading {
  Sizes a;
  Sizes b;
};

class Batched : public DeviceTest {
 protected:
  /// With random types, orders, strides and epilogue. `is_aligned` keeps to those that Hopper's kernel takes.
  static std::string faults_of(const Leading& leading, Shape shape, bool sparse, std::uint64_t seed,
                               bool is_aligned = false) {
    const std::int64_t m = shape.m;
    const std::int64_t n = shape.n;
    const std::int64_t k = shape.k;
    Sizes result = leading.a;
    for (std::size_t i = 0; i < result.size(); ++i) result[i] = std::max(result[i], leading.b[i]);
    Types type = pick(types(), seed, 0);
    if (is_aligned) type.d = type.b;
    const std::vector<Spacing> spacings = is_aligned ? std::vector{Spacing::padded} : mostly_padded(kInputSpacings);
    const Members a(device(), type.a, count_of(leading.a), m, k, seed,
                    sparse ? Order::row_major : pick(kOrders, seed, 1),
                    sparse ? Spacing::padded : pick(spacings, seed, 2), sparse);
    const Members b(device(), type.b, count_of(leading.b), k, n, seed + 1, pick(kOrders, seed, 3),
                    pick(spacings, seed, 4));
    const Sizes& of_addend = hash(seed, 5) % 2 == 0 ? result : leading.a;
    const Members addend(device(), type.d, count_of(of_addend), m, n, seed + 2,
                         is_aligned ? Order::row_major : pick(kOrders, seed, 6));
    const bool by_row = hash(seed, 7) % 2 == 0;
    const Members bias(device(), type.d, count_of(leading.b), by_row ? m : 1, by_row ? 1 : n, seed + 3);
    ArrayEpilogue epilogue{
        .activation = pick<Activation>({Activation::none, Activation::relu}, seed, 8), .alpha = -2, .beta = 3};
    if (hash(seed, 9) % 2 == 0) epilogue.addend = addend.array(of_addend);
    if (hash(seed, 10) % 2 == 0) epilogue.bias = bias.array(leading.b);

    Matrix d(device(), type.d, count_of(result) * m, n, Order::row_major, Spacing::contiguous);
    Sizes d_shape = result;
    d_shape.insert(d_shape.end(), {m, n});
    const ArrayView out{d.view().data, type.d, d_shape, device()};
    const std::optional<PackedStack> packed = sparse ? std::optional(a.compressed()) : std::nullopt;
    const ArrayOperand left = packed ? ArrayOperand(packed->view()) : a.array(leading.a);
    const ConstArrayView right = b.array(leading.b);
    const auto compute = [&](std::int64_t line, std::int64_t col) {
      const std::int64_t row = line % m;
      const auto index = [&](const Sizes& own) { return broadcast_index(line / m, result, own); };
      const std::int64_t of_a = index(leading.a);
      const std::int64_t of_b = index(leading.b);
      double sum = 0;
      for (std::int64_t i = 0; i < k; ++i) sum += epilogue.alpha * a.at(of_a, row, i) * b.at(of_b, i, col);
      if (epilogue.addend) sum += epilogue.beta * addend.at(index(of_addend), row, col);
      if (epilogue.bias) sum += bias.at(of_b, by_row ? row : 0, by_row ? 0 : col);
      return round_to(type.d, activate(epilogue.activation, sum));
    };
    std::vector<double> wanted(count_of(d_shape));
    for (std::int64_t i = 0; i < std::ssize(wanted); ++i) wanted[i] = compute(i / n, i % n);
    const auto want = [&](std::int64_t line, std::int64_t col) { return wanted[line * n + col]; };

    const detail::Problem problem = detail::make_problem(left, right, out, epilogue, {});
    for (const std::string& kernel : configurations_of(problem, context())) {
      Context call{.threads = 3, .kernel = kernel};
      const std::size_t scratch = workspace_bytes(left, right, out, epilogue, call);
      const RawMemory workspace(device(), scratch, 1);
      watch(kernel);
      if (seed % 2 == 0) call.workspace = workspace.span();
      d.poison();
      matmul(left, right, out, epilogue, call);
      std::string faults = d.faults(want) + (workspace.guards_intact() ? "" : "Writes outside the workspace. ");
      if (faults.empty() && is_aligned && scratch == 0) {
        d.poison();
        run_on_a_small_chip(problem, kernel);
        faults = d.faults(want);
      }
      if (!faults.empty()) return detail::concat(faults, m, 'x', n, 'x', k, " seed ", seed, " on ", kernel);
    }
    return "";
  }
};

INSTANTIATE_TEST_SUITE_P(, Batched, every_kernel(), testing::PrintToStringParamName());

TEST_P(Batched, LeadingDimensionsBroadcast) {
  const std::vector<Leading> all{{{3}, {3}}, {{3}, {1}}, {{1}, {3}}, {{2, 1}, {1, 2}}, {{1, 2, 1}, {2, 2, 1}}};
  const std::vector<Shape> shapes{{24, 16, 40}, {1, 9, 24}, {9, 1, 24}, {67, 5, 131}, {5, 70, 8}, {7, 3, 0}};
  std::uint64_t seed = 0;
  for (const Leading& leading : all) {
    for (const Shape& shape : shapes) {
      for (int round = 0; round < (on_emulator() ? 1 : 6); ++round)
        EXPECT_EQ(faults_of(leading, shape, false, ++seed), "");
    }
  }
}

TEST_P(Batched, MembersOfSeveralTiles) {
  for (std::uint64_t seed = 1; seed <= (on_emulator() ? 3 : 8); ++seed) {
    EXPECT_EQ(faults_of({{2}, {2}}, {136, 144, 72}, seed % 3 == 0, 100 + seed), "");
  }
}

TEST_P(Batched, AlignedMembers) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU has other kernels for these";
  std::uint64_t seed = 300;
  for (const Leading& leading : {Leading{{3}, {3}}, Leading{{2, 1}, {1, 2}}}) {
    for (const Shape shape : {Shape{264, 328, 72}, Shape{136, 200, 392}, Shape{8, 584, 16}, Shape{520, 16, 24}}) {
      for (int round = 0; round < 5; ++round)
        EXPECT_EQ(faults_of(leading, shape, round > 2 && leading.a.size() == 1, ++seed, true), "");
    }
  }
}

TEST_P(Batched, AStackOfSparseWeightsIsTheLeftFactor) {
  std::uint64_t seed = 200;
  for (const Leading& leading : {Leading{{3}, {3}}, Leading{{1}, {2}}, Leading{{2}, {1}}}) {
    for (const Shape shape : {Shape{70, 9, 200}, Shape{8, 20, 64}})
      EXPECT_EQ(faults_of(leading, shape, true, ++seed), "");
  }
}

TEST_P(Batched, TheAddendMayBeTheResult) {
  const Members a(device(), DType::f16, 3, 8, 16, 1);
  const Members b(device(), DType::f16, 3, 16, 8, 2);
  Matrix d(device(), DType::f16, 24, 8, Order::row_major, Spacing::contiguous);
  d.fill([](std::int64_t row, std::int64_t) { return row; });
  const ArrayView out{d.view().data, DType::f16, {3, 8, 8}, device()};
  matmul(a.array({3}), b.array({3}), out, {.addend = out}, context());
  const auto want = [&](std::int64_t line, std::int64_t col) {
    auto sum = static_cast<double>(line);
    for (int i = 0; i < 16; ++i) sum += a.at(line / 8, line % 8, i) * b.at(line / 8, i, col);
    return sum;
  };
  EXPECT_EQ(d.faults(want), "");
}

TEST(BatchedCall, AVectorLosesItsDimension) {
  const std::vector<float> values{1, 2, 3, 4, 5, 6, 7, 8};
  const auto product = [&](const Sizes& a, const Sizes& b, const Sizes& shape, const ArrayEpilogue& epilogue = {}) {
    std::vector<float> d(count_of(shape));
    matmul(ConstArrayView{values.data(), DType::f32, a}, {values.data(), DType::f32, b}, {d.data(), DType::f32, shape},
           epilogue);
    return d;
  };
  EXPECT_EQ(product({2}, {2}, {}), std::vector<float>{5});
  EXPECT_EQ(product({2, 2, 2}, {2}, {2, 2}), (std::vector<float>{5, 11, 17, 23}));
  EXPECT_EQ(product({2}, {2, 2, 2}, {2, 2}), (std::vector<float>{7, 10, 19, 22}));
  const ArrayEpilogue biased{.bias = ConstArrayView{values.data(), DType::f32, {2}}};
  EXPECT_EQ(product({2, 2, 2}, {2}, {2, 2}, biased), (std::vector<float>{6, 13, 18, 25}));
  EXPECT_EQ(product({2}, {2, 2, 2}, {2, 2}, biased), (std::vector<float>{8, 12, 20, 24}));
  EXPECT_TRUE(product({0, 2, 2}, {2, 2}, {0, 2, 2}).empty());
}

TEST(BatchedCall, OneWeightForAllMembersIsOneProduct) {
  const Device device = find_device("emulator:sm80");
  const Members x(device, DType::f16, 6, 5, 64, 1);
  const Members weight(device, DType::f16, 1, 64, 32, 2);
  const Matrix d(device, DType::f16, 30, 32, Order::row_major, Spacing::contiguous);
  ConstMatrixView rows = std::get<ConstMatrixView>(x.stack().first);
  rows.rows = 30;
  EXPECT_EQ(kernel_name(x.array({2, 3}), weight.array({}), {d.view().data, DType::f16, {2, 3, 5, 32}, device}),
            kernel_name(Operation::matmul, rows, std::get<ConstMatrixView>(weight.stack().first), d.view()));
}

TEST(BatchedCall, WrongArgumentsAreNamed) {
  std::vector<float> input(256);
  std::vector<float> output(256);
  const auto array = [&](const Sizes& shape) { return ConstArrayView{input.data(), DType::f32, shape}; };
  const auto says = [&](const Sizes& a, const Sizes& b, const Sizes& d, const ArrayEpilogue& epilogue,
                        const std::string& phrase) {
    return refuses(
        [&] {
          matmul(array(a), array(b), {output.data(), DType::f32, d}, epilogue);
        },
        Error::Kind::value, {phrase});
  };
  EXPECT_TRUE(says({2, 3, 4}, {3, 4, 5}, {3, 3, 5}, {}, "(2, 3, 4) and b (3, 4, 5): their leading dimensions"));
  EXPECT_TRUE(says({2, 3, 4}, {5}, {2, 3}, {}, "inner sizes 4 and 5"));
  EXPECT_TRUE(says({}, {5}, {5}, {}, "at least one dimension"));
  EXPECT_TRUE(says({2, 3, 4}, {4, 5}, {6, 5}, {}, "d must have the shape (2, 3, 5)"));
  EXPECT_TRUE(says({2, 3, 4}, {4, 5}, {2, 3, 5}, {.addend = array({3, 3, 5})}, "addend has the shape (3, 3, 5)"));
  EXPECT_TRUE(says({2, 3, 4}, {4, 5}, {2, 3, 5}, {.bias = array({3, 5})}, "bias must be 1x5 or 3x1"));
  EXPECT_TRUE(says({2, 1, 2, 1, 2, 1, 2, 1, 1}, {1, 2, 1, 2, 1, 2, 1, 1, 1}, {2, 2, 2, 2, 2, 2, 2, 1, 1}, {},
                   "more than 6 axes"));
  // The first members are apart, but the second of the addend is the first of the result.
  const ConstArrayView shifted{output.data() + 15, DType::f32, {2, 3, 5}, {-15, 5, 1}};
  EXPECT_TRUE(says({2, 3, 4}, {4, 5}, {2, 3, 5}, {.addend = shifted}, "d overlaps addend"));
  EXPECT_EQ(output, std::vector<float>(256));
}

}  // namespace
}  // namespace halftile::test
