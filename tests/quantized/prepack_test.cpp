// Packing quantised weights, and getting them back.
#include <array>

#include "core/fail.hpp"
#include "quantized/fixture.hpp"
#include "support/floats.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using enum DType;

/// Every format that a kernel takes, with each type of scales in turn.
std::vector<QuantizedFormat> weight_formats() {
  std::vector<QuantizedFormat> formats;
  for (const bool sparse : {false, true}) {
    for (const DType dtype : {int4, int8, fp8}) {
      for (const auto [granularity, zero_points] : weight_blocks(dtype, false)) {
        formats.push_back({dtype, granularity, kFloatTypes[hash(0, formats.size()) % 3], zero_points, sparse});
      }
    }
  }
  return formats;
}

class QuantizedPacking : public QuantizedTest {
 protected:
  static QuantizedArrays random_weight(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
                                       Order order = Order::row_major, Spacing spacing = Spacing::padded) {
    QuantizedArrays weight(device(), rows, cols, format, order, spacing);
    const RandomCodes random{format, hash(0, rows, cols), Data::uniform, ScalePattern::negative};
    weight.fill(random);
    // 2:4 may drop the sign of a zero.
    if (format.sparse)
      weight.codes.fill([&](std::int64_t row, std::int64_t col) { return random.code(row, col) + 0.0; });
    return weight;
  }

  /// Says how a packed weight's codes, scales and values differ from those of its source.
  static std::string faults(const QuantizedMatrixView& packed, const QuantizedArrays& source, std::uint64_t bits = 0) {
    const Order order = kOrders[bits % 2];
    const Spacing spacing = kOutputSpacings[bits / 2 % kOutputSpacings.size()];
    const DType dtype = kFloatTypes[bits / 16 % 3];
    QuantizedArrays back(packed.device, packed.rows, packed.cols, packed.format, order, spacing);
    Matrix values(packed.device, dtype, packed.rows, packed.cols, order, spacing);
    unpack_into(packed, back.view());
    dequantize(packed, values.view());
    const std::string text = back.faults(source) + values.faults([&](std::int64_t row, std::int64_t col) {
      return round_to(dtype, round_to(f32, source.value(row, col)));
    });
    return text.empty() ? text : detail::concat(text, packed.rows, "x", packed.cols, " ", describe(packed.format));
  }

  static std::string faults_of_round_trip(std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
                                          std::uint64_t bits) {
    const QuantizedArrays source =
        random_weight(rows, cols, format, kOrders[bits / 48 % 2], kOutputSpacings[bits / 96 % kOutputSpacings.size()]);
    const RawMemory memory(device(), packed_bytes(rows, cols, format, device()), bits % 3 * 16);
    const QuantizedMatrixView packed = prepack_into(source.view(), format.sparse, memory.span());
    if (packed.format != format) return "The format of " + describe(format) + " became " + describe(packed.format);
    return memory.guards_intact() ? faults(packed, source, bits) : "Writes outside the bytes of " + describe(format);
  }
};

INSTANTIATE_TEST_SUITE_P(, QuantizedPacking, every_device(), testing::PrintToStringParamName());

TEST_P(QuantizedPacking, EveryFormatComesBackUnchanged) {
  std::uint64_t seed = 0;
  for (const QuantizedFormat& format : weight_formats()) {
    const std::int64_t rows = format.granularity.rows == 128 || on_gpu() ? 139 : 19;
    EXPECT_EQ(faults_of_round_trip(rows, 267, format, hash(1, ++seed)), "");
  }
}

TEST_P(QuantizedPacking, EdgesOfBothSides) {
  const std::vector<QuantizedFormat> formats = weight_formats();
  std::uint64_t seed = 0;
  for (const std::int64_t size : around({2, 16, 32, 64, 128, 256})) {
    for (const auto [rows, cols] : {std::array<std::int64_t, 2>{size, 37}, {3, size}}) {
      const std::uint64_t bits = hash(2, ++seed);
      EXPECT_EQ(faults_of_round_trip(rows, cols, formats[(bits >> 32) % formats.size()], bits), "");
    }
  }
}

TEST_P(QuantizedPacking, AnEmptyWeightTakesNoBytes) {
  for (const auto [rows, cols] : std::vector<std::array<std::int64_t, 2>>{{0, 0}, {0, 40}, {5, 0}}) {
    for (const Granularity granularity : {Granularity::row(), Granularity::tensor(), Granularity::group(32)}) {
      const QuantizedMatrix packed = prepack(random_weight(rows, cols, {int4, granularity, f16, true}).view());
      EXPECT_EQ(packed.nbytes(), 0);
      const Quantized back = unpack(packed);
      EXPECT_EQ(back.view().codes.rows, rows);
      EXPECT_EQ(back.view().codes.cols, cols);
    }
  }
}

TEST_P(QuantizedPacking, ItIsSparseIfItsValuesAre) {
  for (const DType dtype : {int4, int8, fp8}) {
    // With zero points, a zero is no code of 0.
    const QuantizedFormat format{dtype, dtype == fp8 ? Granularity::row() : Granularity::group(32), f32, dtype != fp8,
                                 true};
    QuantizedArrays weight = random_weight(9, 70, format);
    EXPECT_EQ(prepack(weight.view()).format(), format);
    EXPECT_FALSE(prepack(weight.view(), false).sparse());
    weight.fill([](std::int64_t row, std::int64_t col) { return row == 8 && col >= 65 && col < 68 ? 0 : 3; }, {1, 1, 1},
                {3, 3, 3});
    EXPECT_FALSE(prepack(weight.view()).sparse()) << name(dtype);
  }
}

TEST_P(QuantizedPacking, TheLowestCodeIsKept) {
  QuantizedArrays weight(device(), 3, 16, {int8});
  weight.fill([](std::int64_t row, std::int64_t col) { return (row + col) % 4 == 0 ? -128 : 0; });
  const QuantizedMatrix packed = prepack(weight.view());
  EXPECT_TRUE(packed.sparse());
  EXPECT_EQ(faults(packed, weight), "");
}

TEST_P(QuantizedPacking, RealLayersTakeWithin3PercentOfTheirBits) {
  for (const auto [rows, cols] : std::vector<std::array<std::int64_t, 2>>{{4096, 4096}, {1024, 4096}, {4096, 14'336}}) {
    for (const QuantizedFormat& format : weight_formats()) {
      const int bits = format.dtype == int4 ? 4 : 8;
      const std::int64_t blocks = format.granularity.scale_rows(rows) * format.granularity.scale_cols(cols);
      const std::int64_t least = rows * cols * (format.sparse ? bits + 2 : 2 * bits) / 16 +
                                 blocks * (8 * size_of(format.scale_dtype) + (format.zero_points ? 8 : 0)) / 8;
      const auto bytes = static_cast<double>(packed_bytes(rows, cols, format, device()));
      EXPECT_LE(bytes, 1.03 * static_cast<double>(least)) << rows << "x" << cols << " " << describe(format);
    }
  }
}

TEST_P(QuantizedPacking, ItMovesToEveryDevice) {
  for (const QuantizedFormat& format : {QuantizedFormat{int4, Granularity::group(32), f16, true, true},
                                        QuantizedFormat{fp8, {128, 128}, f32, false, false}}) {
    const QuantizedArrays source = random_weight(19, 139, format);
    const QuantizedMatrix packed = prepack(source.view(), format.sparse);
    EXPECT_EQ(packed.nbytes(), packed_bytes(19, 139, format, device()));
    for (const Device other : complete_devices()) {
      const QuantizedMatrix moved = packed.to(other);
      EXPECT_EQ(moved.device(), other);
      EXPECT_EQ(moved.format(), format);
      EXPECT_EQ(faults(moved, source), "") << name(other);
    }
  }
}

}  // namespace
}  // namespace halftile::test
