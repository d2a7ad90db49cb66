// Packing and unpacking 2:4 matrices, in the dense and the bitmask form.
#include <array>
#include <bit>
#include <cmath>

#include "support/fixture.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;
using Kind = Error::Kind;

/// A 2:4 matrix with every kind of value that counts as non-zero, and both zeros.
double pattern(std::int64_t row, std::int64_t col) {
  constexpr std::array<double, 4> kRare{NAN, HUGE_VAL, -0x1p-24, 0x1p15};
  const std::uint64_t bits = hash(1, row, col);
  if (!is_kept(1, row, col)) return bits % 2 == 0 ? 0.0 : -0.0;
  return bits % 16 < kRare.size() ? kRare[bits % 16] : static_cast<double>(bits % 251) - 125;
}

Matrix filled(Matrix matrix, const Matrix::Function<double>& value) {
  matrix.fill(value);
  return matrix;
}

std::string unpacking_faults(SparseView sparse, const Matrix::Function<double>& want, Order order = Order::row_major,
                             Spacing spacing = Spacing::padded) {
  Matrix dense(sparse.device, sparse.dtype, sparse.rows, sparse.cols, order, spacing);
  decompress(sparse, dense.view());
  return dense.faults(want);
}

struct BitmaskForm {
  BitmaskForm(Device device, DType dtype, std::int64_t rows, std::int64_t cols, Order order = Order::row_major,
              Spacing spacing = Spacing::padded)
      : values(device, dtype, rows, (cols + 3) / 4 * 2, order, spacing),
        bitmask(device, u8, rows, (cols + 7) / 8, order, spacing),
        cols(cols) {}

  [[nodiscard]] BitmaskView view() const { return {values.view(), bitmask.view(), cols}; }

  /// An element of the matrix that this stands for; NaN if its group does not have two bits.
  [[nodiscard]] double at(std::int64_t row, std::int64_t col) const {
    const unsigned mask = static_cast<unsigned>(bitmask.at(row, col / 8)) >> (col / 4 % 2 * 4) & 15;
    if (std::popcount(mask) != 2) return NAN;
    const unsigned bit = 1U << (col % 4);
    return (mask & bit) == 0 ? 0 : values.at(row, col / 4 * 2 + std::popcount(mask & (bit - 1)));
  }

  Matrix values;
  Matrix bitmask;
  std::int64_t cols;
};

class Sparse : public DeviceTest {
 protected:
  static std::vector<DType> dtypes() { return on_cpu() ? std::vector{f16, bf16, f32} : std::vector{f16, bf16}; }

  static std::vector<std::array<std::int64_t, 2>> shapes() {
    return {{0, 8},   {8, 0},   {1, 1},   {3, 2},    {2, 3},     {5, 4},    {7, 5},    {15, 17},
            {16, 32}, {63, 68}, {64, 64}, {65, 127}, {129, 132}, {300, 11}, {2, 5001}, {257, 260}};
  }
};

INSTANTIATE_TEST_SUITE_P(, Sparse, every_device(), testing::PrintToStringParamName());

TEST_P(Sparse, CompressingChangesNoValue) {
  for (const DType dtype : dtypes()) {
    for (const auto& [rows, cols] : shapes()) {
      SCOPED_TRACE(testing::Message() << name(dtype) << " " << rows << "x" << cols);
      const SparseMatrix sparse = compress(filled({device(), dtype, rows, cols}, pattern).view());
      ASSERT_EQ(std::tuple(sparse.rows(), sparse.cols(), sparse.dtype()), std::tuple(rows, cols, dtype));
      ASSERT_EQ(sparse.device(), device());
      ASSERT_EQ(sparse.nbytes(), packed_bytes(rows, cols, dtype, device()));
      ASSERT_EQ(unpacking_faults(sparse, pattern), "");
    }
  }
}

TEST_P(Sparse, TheBitmaskFormHoldsTheSameMatrix) {
  for (const DType dtype : dtypes()) {
    for (const auto& [rows, cols] : shapes()) {
      SCOPED_TRACE(testing::Message() << name(dtype) << " " << rows << "x" << cols);
      Matrix dense = filled({device(), dtype, rows, cols}, pattern);
      BitmaskForm form(device(), dtype, rows, cols);
      decompress(compress(dense.view()), form.values.view(), form.bitmask.view());
      const auto anything = [](std::int64_t, std::int64_t) { return true; };
      ASSERT_EQ(form.values.faults(anything, pattern) + form.bitmask.faults(anything, pattern), "");
      ASSERT_EQ(dense.faults([&](std::int64_t row, std::int64_t col) { return form.at(row, col); }), "");
      ASSERT_EQ(unpacking_faults(compress(form.view()), pattern), "");
    }
  }
}

TEST_P(Sparse, AnyStridesInBothForms) {
  for (const Spacing spacing : kOutputSpacings) {
    for (const Order order : kOrders) {
      const Matrix dense = filled({device(), bf16, 70, 77, order, spacing}, pattern);
      SCOPED_TRACE(testing::Message() << "strides " << dense.view().row_stride << " and " << dense.view().col_stride);
      const SparseMatrix sparse = compress(dense.view());
      ASSERT_EQ(unpacking_faults(sparse, pattern, order, spacing), "");
      const BitmaskForm form(device(), bf16, 70, 77, order, spacing);
      decompress(sparse, form.values.view(), form.bitmask.view());
      ASSERT_EQ(unpacking_faults(compress(form.view()), pattern), "");
    }
  }
}

// Aligned rows have a kernel of their own. Its tiles are 64 x 128, and a thread stores 8 columns of every eighth row.
TEST_P(Sparse, ExpandsIntoAlignedRowsWithEveryEdge) {
  std::vector<std::array<std::int64_t, 2>> sizes{{200, 700}, {128, 256}, {1, 1027}};
  for (std::int64_t extra = 0; extra <= 17; ++extra) sizes.push_back({55 + extra, 119 + extra});
  for (const DType dtype : dtypes()) {
    for (const auto& [rows, cols] : sizes) {
      SCOPED_TRACE(testing::Message() << name(dtype) << " " << rows << "x" << cols);
      const SparseMatrix sparse = compress(filled({device(), dtype, rows, cols}, pattern).view());
      for (const Spacing spacing : {Spacing::padded, Spacing::flipped, Spacing::bare}) {
        ASSERT_EQ(unpacking_faults(sparse, pattern, Order::row_major, spacing), "");
      }
    }
  }
}

TEST_P(Sparse, ExpandsIntoLargeStrides) {
  const SparseMatrix sparse = compress(filled({device(), bf16, 72, 136}, pattern).view());
  EXPECT_EQ(unpacking_faults(sparse, pattern, Order::row_major, Spacing::far), "");
}

TEST_P(Sparse, PacksIntoExactlyItsBytes) {
  const Matrix dense = filled({device(), f16, 70, 77}, pattern);
  const RawMemory first(device(), packed_bytes(70, 77, f16, device()), 16);
  const SparseView sparse = compress_into(dense.view(), first.span());
  EXPECT_TRUE(first.guards_intact());
  EXPECT_EQ(sparse.data, first.span().data());
  EXPECT_EQ(unpacking_faults(sparse, pattern), "");

  const BitmaskForm form(device(), f16, 70, 77);
  const RawMemory second(device(), first.span().size(), 48);
  decompress(sparse, form.values.view(), form.bitmask.view());
  EXPECT_EQ(unpacking_faults(compress_into(form.view(), second.span()), pattern), "");
  EXPECT_TRUE(second.guards_intact());
}

TEST_P(Sparse, TakesNineSixteenthsOfTheDenseBytes) {
  EXPECT_EQ(packed_bytes(3072, 4096, f16, device()), 3072 * 4096 * 2 / 16 * 9);
  EXPECT_EQ(packed_bytes(3 << 16, 1 << 16, bf16, device()), (std::size_t{6} << 32) / 16 * 9);
  EXPECT_TRUE(refuses([] { packed_bytes(-1, 4, f16, device()); }, Kind::value, {"-1x4"}));
  EXPECT_TRUE(refuses([] { packed_bytes(INT64_MAX, 4, f16, device()); }, Kind::value, {"cannot be"}));
}

TEST_P(Sparse, MovesToEveryDevice) {
  for (const std::int64_t cols : {0, 77}) {
    const SparseMatrix sparse = compress(filled({device(), bf16, 70, cols}, pattern).view());
    for (const Device other : complete_devices()) {
      const SparseMatrix copy = sparse.to(other);
      EXPECT_EQ(copy.device(), other);
      EXPECT_EQ(unpacking_faults(copy, pattern), "") << "on " << name(other);
      EXPECT_EQ(unpacking_faults(copy.to(device()), pattern), "") << "back from " << name(other);
    }
  }
}

TEST_P(Sparse, TheFirstOverfullGroupIsNamed) {
  const auto refuses_three_at = [](std::int64_t bad_row, std::int64_t bad_col, const std::string& place) {
    const Matrix dense = filled({device(), f16, 300, 203}, [&](std::int64_t row, std::int64_t col) {
      const bool bad = row == bad_row && col / 4 == bad_col / 4;
      if (bad) return std::array<double, 4>{NAN, 0x1p-24, 1, 0}[col % 4];
      return row > bad_row ? 1 : pattern(row, col);
    });
    const RawMemory packed(device(), packed_bytes(300, 203, f16, device()), 0);
    EXPECT_TRUE(refuses([&] { compress_into(dense.view(), packed.span()); }, Kind::value, {"not 2:4", place}));
    EXPECT_TRUE(packed.untouched());
  };
  refuses_three_at(0, 0, "row 0, columns 0 to 3");
  refuses_three_at(131, 68, "row 131, columns 68 to 71");
  refuses_three_at(299, 200, "row 299, columns 200 to 202");
}

TEST_P(Sparse, AWrongBitmaskIsRefused) {
  BitmaskForm form(device(), f16, 4, 14);
  const auto call = [&] { compress(form.view()); };
  const auto set_byte = [&](std::int64_t bad_col, int byte) {
    form.bitmask.fill([&](std::int64_t row, std::int64_t col) { return row == 2 && col == bad_col ? byte : 0x33; });
  };
  form.values.fill([](std::int64_t, std::int64_t) { return 1; });
  for (const int byte : {0x73, 0x13, 0x03, 0xf3}) {
    set_byte(0, byte);
    EXPECT_TRUE(refuses(call, Kind::value, {"bitmask", "row 2, columns 4 to 7"})) << byte;
  }
  set_byte(1, 0x93);
  EXPECT_TRUE(refuses(call, Kind::value, {"row 2, columns 12 to 13", "past the last column"}));

  const MatrixView values = form.values.view();
  const MatrixView bitmask = form.bitmask.view();
  const Matrix wide(device(), f16, 4, 2);
  const Matrix short_mask(device(), u8, 3, 2);
  EXPECT_TRUE(refuses([&] { compress({values, bitmask, 20}); }, Kind::value, {"values must be 4x10"}));
  EXPECT_TRUE(refuses([&] { compress({values, short_mask.view(), 14}); }, Kind::value, {"bitmask must be 4x2"}));
  EXPECT_TRUE(refuses([&] { compress({values, wide.view(), 14}); }, Kind::type, {"bitmask must be u8"}));
}

TEST_P(Sparse, WrongMemoryForPackingIsRefused) {
  const std::size_t bytes = packed_bytes(2, 4, f16, device());
  const RawMemory memory(device(), bytes + 16, 0);
  const Matrix dense = filled({device(), f16, 2, 4}, pattern);
  const ConstMatrixView inside{memory.span().data(), f16, 2, 4, 4, 1, device()};
  EXPECT_TRUE(refuses([&] { compress_into(dense.view(), memory.span().first(bytes - 1)); }, Kind::value,
                      {"needs " + std::to_string(bytes) + " bytes"}));
  EXPECT_TRUE(refuses([&] { compress_into(dense.view(), memory.span().subspan(8)); }, Kind::value, {"aligned to 16"}));
  EXPECT_TRUE(refuses([&] { compress_into(inside, memory.span()); }, Kind::value, {"overlaps its source"}));
  EXPECT_TRUE(memory.untouched());
}

TEST_P(Sparse, AWrongTypeIsRefused) {
  EXPECT_TRUE(refuses([] { compress(Matrix(device(), u8, 2, 4).view()); }, Kind::type, {"u8"}));
  if (on_cpu()) return;
  const SparseMatrix wide = compress(filled({{}, f32, 2, 4}, pattern).view());
  EXPECT_TRUE(refuses([] { compress(Matrix(device(), f32, 2, 4).view()); }, Kind::type, {"f32", name(device())}));
  EXPECT_TRUE(refuses([&] { return wide.to(device()); }, Kind::type, {"f32", name(device())}));
}

TEST_P(Sparse, AWrongTargetForUnpackingIsRefused) {
  const SparseMatrix sparse = compress(filled({device(), f16, 4, 16}, pattern).view());
  Matrix other(device(), bf16, 4, 16);
  BitmaskForm form(device(), f16, 4, 16);
  const MatrixView values = form.values.view();
  const MatrixView inside{values.data, u8, 4, 2, 2, 1, device()};
  EXPECT_TRUE(refuses([&] { decompress(sparse, values); }, Kind::value, {"must be 4x16"}));
  EXPECT_TRUE(refuses([&] { decompress(sparse, other.view()); }, Kind::type, {"must be f16"}));
  EXPECT_TRUE(refuses([&] { decompress(sparse, form.bitmask.view(), values); }, Kind::value, {"values must be 4x8"}));
  EXPECT_TRUE(refuses([&] { decompress(sparse, values, inside); }, Kind::value, {"values overlaps bitmask"}));
  EXPECT_TRUE(other.untouched() && form.values.untouched() && form.bitmask.untouched());
}

using SparseProduct = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, SparseProduct, every_kernel(), testing::PrintToStringParamName());

// Times the identity, the result shows where the kernel puts each kept value.
TEST_P(SparseProduct, EveryMaskInEveryPlace) {
  constexpr std::array kMasks{0, 1, 2, 4, 8, 3, 5, 6, 9, 10, 12};
  const Matrix x = filled({device(), f16, 128, 128}, [](std::int64_t row, std::int64_t col) { return row == col; });
  for (std::size_t shift = 0; shift < (on_emulator() ? 1 : kMasks.size()); ++shift) {
    const auto weight = [&](std::int64_t row, std::int64_t col) {
      const int mask = kMasks[(row + 3 * (col / 4) + shift) % kMasks.size()];
      return (mask >> (col % 4) & 1) != 0 ? static_cast<double>(col + 1) : -0.0;
    };
    Matrix y(device(), f16, 64, 128, Order::col_major);
    linear(x.view(), compress(filled({device(), f16, 64, 128}, weight).view()), y.view().transposed(), {}, context());
    ASSERT_EQ(y.faults(weight), "") << "y transposed, where weight (row, col) is col + 1 or zero";
  }
}

// Written out, so that it does not share the other tests' idea of how `linear` is transposed.
TEST_P(SparseProduct, TheBiasOfLinearRunsAlongTheOutputs) {
  const std::int64_t in = on_emulator() ? 8 : 896;
  const auto zero = [](std::int64_t, std::int64_t) { return 0; };
  const auto column = [](std::int64_t, std::int64_t col) { return static_cast<double>(col); };
  const Matrix x = filled({device(), f16, 3, in}, zero);
  const Matrix bias = filled({device(), f16, 1, 1152}, column);
  const Matrix weight = filled({device(), f16, 1152, in}, [](auto row, auto col) { return is_kept(1, row, col); });
  Matrix y(device(), f16, 3, 1152);
  linear(x.view(), compress(weight.view()), y.view(), {.bias = bias.view()}, context());
  EXPECT_EQ(y.faults(column), "");
}

}  // namespace
}  // namespace halftile::test
