// Wrong calls to matmul and linear: each names its cause, and writes nothing.
#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;
using Kind = Error::Kind;

template <class Field>
MatrixView with(MatrixView view, Field MatrixView::*field, std::type_identity_t<Field> value) {
  view.*field = value;
  return view;
}

MatrixView slice(MatrixView view, std::int64_t row, std::int64_t col, std::int64_t rows, std::int64_t cols) {
  view.data =
      static_cast<std::byte*>(view.data) + (row * view.row_stride + col * view.col_stride) * size_of(view.dtype);
  view.rows = rows;
  view.cols = cols;
  return view;
}

/// A valid 6 x 8 by 8 x 5 product, for each test to spoil.
class WrongProduct : public DeviceTest {
 protected:
  void TearDown() override {
    if (IsSkipped()) return;
    for (Matrix& matrix : memory_) EXPECT_TRUE(matrix.untouched());
  }

  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    a = make(f16, 6, 8);
    b = make(f16, 8, 5);
    d = make(f16, 6, 5);
  }

  MatrixView make(DType dtype, std::int64_t rows, std::int64_t cols) {
    return memory_.emplace_back(device(), dtype, rows, cols).view();
  }

  static SparseMatrix sparse_zeros(std::int64_t rows, std::int64_t cols) {
    Matrix dense(device(), f16, rows, cols);
    dense.fill([](std::int64_t, std::int64_t) { return 0; });
    return compress(dense.view());
  }

  MatrixView a;
  MatrixView b;
  MatrixView d;

 private:
  std::vector<Matrix> memory_;
};

INSTANTIATE_TEST_SUITE_P(, WrongProduct, every_device(), testing::PrintToStringParamName());

TEST_P(WrongProduct, Sizes) {
  EXPECT_TRUE(refuses([&] { matmul(a, make(f16, 7, 5), d); }, Kind::value, {"a is 6x8", "b is 7x5", "inner"}));
  EXPECT_TRUE(refuses([&] { matmul(sparse_zeros(6, 7), b, d); }, Kind::value, {"a is 6x7", "b is 8x5", "inner"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d.transposed()); }, Kind::value, {"d must be 6x5", "5x6"}));
  EXPECT_TRUE(refuses([&] { matmul(with(a, &MatrixView::rows, -6), b, d); }, Kind::value, {"a has a negative size"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.addend = d.transposed()}); }, Kind::value, {"addend must be 6x5"}));
  for (const MatrixView bias : {make(f16, 1, 6), make(f16, 5, 1), make(f16, 6, 5), make(f16, 0, 0)}) {
    EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.bias = bias}); }, Kind::value, {"bias must be 1x5 or 6x1"}));
  }
}

TEST_P(WrongProduct, LinearSpeaksOfItsOwnArguments) {
  const MatrixView weight = b.transposed();
  EXPECT_TRUE(refuses([&] { linear(a, b, d); }, Kind::value, {"weight is 8x5", "x is 6x8"}));
  EXPECT_TRUE(refuses([&] { linear(a, weight, d.transposed()); }, Kind::value, {"y must be 6x5"}));
  EXPECT_TRUE(refuses([&] { linear(a, weight, d, {.bias = make(f16, 1, 6)}); }, Kind::value, {"bias must be 1x5"}));
  EXPECT_TRUE(refuses([&] { workspace_bytes(Operation::linear, sparse_zeros(6, 8), weight, d); }, Kind::type,
                      {"x must be dense"}));
}

TEST_P(WrongProduct, Types) {
  EXPECT_TRUE(refuses([&] { matmul(a, make(bf16, 8, 5), d); }, Kind::type, {"a is f16", "b is bf16"}));
  EXPECT_TRUE(refuses([&] { matmul(make(u8, 6, 8), make(u8, 8, 5), d); }, Kind::type, {"a must be", "u8"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, make(bf16, 6, 5)); }, Kind::type, {"d must be f16 or f32", "bf16"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.addend = make(f32, 6, 5)}); }, Kind::type, {"addend is f32"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.bias = make(bf16, 1, 5)}); }, Kind::type, {"bias is bf16"}));
}

TEST_P(WrongProduct, F32) {
  const MatrixView wide = make(f32, 8, 5);
  if (on_cpu()) {
    EXPECT_TRUE(refuses([&] { matmul(a, wide, d); }, Kind::type, {"d must be f32"}));
    EXPECT_TRUE(refuses([&] { linear(a, wide.transposed(), make(f32, 6, 5)); }, Kind::type, {"weight is f32"}));
  } else {
    EXPECT_TRUE(refuses([&] { matmul(a, wide, make(f32, 6, 5)); }, Kind::type, {"b is f32", "only the CPU"}));
  }
}

TEST_P(WrongProduct, Pointers) {
  const MatrixView odd = with(b, &MatrixView::data, static_cast<std::byte*>(b.data) + 1);
  const MatrixView endless = with(b, &MatrixView::row_stride, INT64_MAX / 2);
  const MatrixView elsewhere = with(b, &MatrixView::device, {Device::Kind::hip, 7});
  EXPECT_TRUE(refuses([&] { matmul(a, b, with(d, &MatrixView::data, nullptr)); }, Kind::value, {"d has a null"}));
  EXPECT_TRUE(refuses([&] { matmul(a, odd, d); }, Kind::value, {"b is not aligned"}));
  EXPECT_TRUE(refuses([&] { matmul(a, endless, d); }, Kind::value, {"b spans"}));
  EXPECT_TRUE(refuses([&] { matmul(a, elsewhere, d); }, Kind::value, {"b is on hip:7", name(device())}));
}

TEST_P(WrongProduct, Settings) {
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {}, {.kernel = "abacus"}); }, Kind::value,
                      {"\"abacus\"", kernels(device()).front()}));
  EXPECT_TRUE(
      refuses([&] { kernel_name(Operation::matmul, a, b, d, {}, {.kernel = "abacus"}); }, Kind::value, {"\"abacus\""}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {}, {.threads = -1}); }, Kind::value, {"threads", "-1"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.activation = Activation{9}}); }, Kind::value, {"activation 9"}));
}

TEST_P(WrongProduct, AnUnknownKernelForAnEmptyResult) {
  const MatrixView empty{.dtype = DType::f16, .rows = 0, .cols = 0, .device = device()};
  for (const std::string& kernel : kernels(device())) {
    EXPECT_EQ(kernel_name(Operation::matmul, empty, empty, empty, {}, {.kernel = kernel}), "none");
  }
  const Context wrong{.kernel = "abacus"};
  EXPECT_TRUE(refuses([&] { matmul(empty, empty, empty, {}, wrong); }, Kind::value, {"\"abacus\""}));
  EXPECT_TRUE(refuses([&] { workspace_bytes(Operation::matmul, empty, empty, empty, {}, wrong); }, Kind::value,
                      {"\"abacus\""}));
}

TEST_P(WrongProduct, AResultThatOverlapsItself) {
  for (const std::int64_t stride : {0, 4, -4}) {
    EXPECT_TRUE(refuses([&] { matmul(a, b, with(d, &MatrixView::row_stride, stride)); }, Kind::value,
                        {"of the result d overlap each other"}));
  }
}

TEST_P(WrongProduct, AResultThatOverlapsAnInput) {
  EXPECT_TRUE(refuses([&] { matmul(a, b, slice(a, 0, 3, 6, 5)); }, Kind::value, {"d overlaps a"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, slice(b, 2, 0, 6, 5)); }, Kind::value, {"d overlaps b"}));
  EXPECT_TRUE(refuses([&] { matmul(a, b, d, {.bias = slice(d, 5, 0, 1, 5)}); }, Kind::value, {"d overlaps bias"}));

  const MatrixView square = make(f16, 7, 7);
  const MatrixView result = slice(square, 0, 0, 6, 5);
  for (const MatrixView addend : {slice(square, 1, 0, 6, 5), slice(square.transposed(), 0, 0, 6, 5)}) {
    EXPECT_TRUE(refuses([&] { matmul(a, b, result, {.addend = addend}); }, Kind::value, {"d overlaps addend"}));
  }

  const SparseView inside{d.data, f16, 6, 8, device()};
  EXPECT_TRUE(refuses([&] { matmul(inside, b, d); }, Kind::value, {"d overlaps a"}));
}

TEST_P(WrongProduct, AWorkspaceThatOverlapsAnOperand) {
  for (const MatrixView operand : {a, b, d}) {
    const Context context{.workspace = {static_cast<std::byte*>(operand.data), 4}};
    EXPECT_TRUE(refuses([&] { matmul(a, b, d, {}, context); }, Kind::value, {"the workspace overlaps"}));
  }
}

using Slices = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Slices, every_dense_kernel(), testing::PrintToStringParamName());

// Side by side in one array, their rows interleave in memory but share no byte.
TEST_P(Slices, OfOneArrayAreAccepted) {
  constexpr std::int64_t kSide = 24;
  const auto value = [](std::int64_t row, std::int64_t col) { return small_integer(hash(1, row, col)); };
  Matrix array(device(), f16, kSide, 4 * kSide);
  array.fill(value);
  const auto part = [&](int index) { return slice(array.view(), 0, index * kSide, kSide, kSide); };
  matmul(part(0), part(2), part(1), {.addend = part(3)}, context());
  const auto want = [&](std::int64_t row, std::int64_t col) {
    if (col / kSide != 1) return value(row, col);
    double sum = value(row, col + 2 * kSide);
    for (std::int64_t k = 0; k < kSide; ++k) sum += value(row, k) * value(k, col + kSide);
    return sum;
  };
  EXPECT_EQ(array.faults(want), "");
}

/// Marks the bytes of `memory` that a view covers.
std::vector<bool> footprint(const MatrixView& view, std::span<const float> memory) {
  std::vector<bool> covered(memory.size_bytes());
  const auto origin = static_cast<const std::byte*>(view.data) - std::as_bytes(memory).data();
  for (std::int64_t row = 0; row < view.rows; ++row) {
    for (std::int64_t col = 0; col < view.cols; ++col) {
      const std::int64_t first = origin + (row * view.row_stride + col * view.col_stride) * size_of(view.dtype);
      std::fill_n(covered.begin() + first, size_of(view.dtype), true);
    }
  }
  return covered;
}

TEST(Overlap, IsRefusedExactlyWhenAByteIsShared) {
  std::vector<float> memory(256);
  const std::vector<std::uint16_t> b(16);
  std::uint64_t draws = 0;
  const auto draw = [&](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(hash(1, ++draws) % (high - low + 1));
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const std::int64_t step = draw(1, 3) * (2 * draw(0, 1) - 1);
    MatrixView d{&memory[draw(120, 136)], f32, draw(1, 4), draw(1, 4), draw(10, 14) * (2 * draw(0, 1) - 1), step};
    if (draw(0, 1) == 0) d = d.transposed();
    const MatrixView a{&memory[draw(120, 136)], f16, d.rows, draw(1, 4), draw(-28, 28), draw(-6, 6)};
    const std::vector<bool> written = footprint(d, memory);
    const std::vector<bool> read = footprint(a, memory);
    bool shared = false;
    for (std::size_t byte = 0; byte < read.size(); ++byte) shared = shared || (read[byte] && written[byte]);
    const auto call = [&] { matmul(a, {b.data(), f16, a.cols, d.cols}, d); };
    ASSERT_EQ(static_cast<bool>(refuses(call, Kind::value, {"d overlaps a"})), shared) << "trial " << trial;
  }
}

}  // namespace
}  // namespace halftile::test
