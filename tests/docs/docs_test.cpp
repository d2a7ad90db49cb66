// The manual's fragments of C++, each between the names that it uses and a check of what it does.
#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

#include <gtest/gtest.h>

#include <halftile/halftile.hpp>

#include "support/files.hpp"
#include "support/floats.hpp"

namespace halftile::test {
namespace {

TEST(Manual, TheReadmeRunsALayer) {
  const float weights[2][4] = {{0, -4, 3, 0}, {5, 0, 0, 6}};
  const float inputs[4] = {1, 2, 1, 2};
  const float biases[2] = {4, 10};
  float outputs[2] = {};
  const ConstMatrixView pruned{weights, DType::f32, 2, 4};
  const ConstMatrixView x{inputs, DType::f32, 1, 4};
  const ConstMatrixView b{biases, DType::f32, 1, 2};
  const MatrixView y{outputs, DType::f32, 1, 2};
  void* const s = nullptr;
#include "readme.inc"
  EXPECT_NEAR(outputs[0], activate(Activation::gelu, -1), 1e-6);
  EXPECT_NEAR(outputs[1], activate(Activation::gelu, 27), 27e-6);
}

TEST(Manual, ExpertsTakeTheirOwnRows) {
  const float weights[2][4] = {{0, -4, 3, 0}, {5, 0, 0, 6}};
  const float inputs[2][4] = {{1, 2, 1, 2}, {1, 0, 1, 0}};
  const std::int32_t ends[2] = {1, 2};
  std::array<float, 2> outputs{};
  std::array<float, 2> gated{};
  const std::vector<ConstMatrixView> pruned_experts{{weights[0], DType::f32, 1, 4}, {weights[1], DType::f32, 1, 4}};
  const ConstMatrixView x{inputs, DType::f32, 2, 4};
  const ConstArrayView offsets{ends, DType::i32, {2}};
  const MatrixView y{outputs.data(), DType::f32, 2, 1};
  const MatrixView hidden{gated.data(), DType::f32, 2, 1};
#include "batches.inc"
  EXPECT_EQ(outputs, (std::array<float, 2>{-5, 5}));
  EXPECT_EQ(gated, (std::array<float, 2>{0, 15}));
}

TEST(Manual, AQuantizedLayerTakesFloatsOrCodes) {
  // Each row's largest magnitude is 127 times a power of two, so only the 0.5 is rounded: to the even 0.
  const float weights[2][4] = {{127, -3, 2, 1}, {2, 0, -254, 4}};
  const float inputs[4] = {1, 127, 2, 0.5};
  float outputs[2][2] = {};
  const ConstMatrixView weight{weights, DType::f32, 2, 4};
  const ConstMatrixView x{inputs, DType::f32, 1, 4};
  const MatrixView y{outputs[0], DType::f32, 1, 2};
  const MatrixView y_of_codes{outputs[1], DType::f32, 1, 2};
#include "quantized.inc"
  EXPECT_EQ(std::to_array(outputs[0]), (std::array{-249.5F, -504.0F}));
  EXPECT_EQ(std::to_array(outputs[1]), (std::array{-250.0F, -506.0F}));
}

TEST(Manual, EachSparseWeightGetsAFile) {
  const Scratch scratch;
  fs::copy(HALFTILE_SOURCE_DIR "/tests/model-0.1.0", scratch / "model-24");
  const fs::path outer = fs::current_path();
  fs::current_path(scratch / "");
  const auto fragment = [] {
#include "format.inc"
  };
  EXPECT_NO_THROW(fragment());
  fs::current_path(outer);
  const std::vector<std::string> names{"model-24", "plain.weight.safetensors", "ragged.safetensors",
                                       "turned.weight.safetensors"};
  ASSERT_EQ(scratch.list(), names);
  EXPECT_EQ(from_safetensors(scratch.read("plain.weight.safetensors")).at("plain.compressed"),
            from_safetensors(scratch.read("model-24/model-00001-of-00002.safetensors")).at("plain.compressed"));
}

TEST(Manual, ReductionsTakeAWholeArrayOrAnAxis) {
  constexpr std::int64_t rows = 2;
  constexpr std::int64_t cols = 3;
  const float values[rows][cols] = {{1, 5, 2}, {7, 3, 4}};
  float total[1] = {};
  float average[1] = {};
  std::int64_t indices[rows] = {-1, -1};
  const Device device;
  void* const stream = nullptr;
#include "reductions.inc"
  EXPECT_EQ(total[0], 22);
  EXPECT_EQ(average[0], 22.0F / 6);
  EXPECT_EQ(std::to_array(indices), (std::array<std::int64_t, rows>{1, 0}));
}

TEST(Manual, PackedMathAccumulatesInPlace) {
  constexpr std::int64_t count = 2;
  const std::uint32_t first[count] = {0x01020304, 0x10};
  const std::uint32_t second[count] = {0x04030201, 0x20};
  std::uint32_t result[count] = {};
  const Device device;
#include "packed_arrays.inc"
  EXPECT_EQ(result[0], 8U + (4 * 1 + 3 * 2 + 2 * 3 + 1 * 4));  // The SAD, plus the dot product.
  EXPECT_EQ(result[1], 16U + 16 * 32);
}

TEST(Manual, BlockMatchingFindsAMovedPixel) {
  std::uint8_t images[2][16][32] = {};
  images[0][4][5] = images[1][4][8] = 200;
  std::int32_t moves[4] = {-1, -1, -1, -1};
  std::int32_t sums[2] = {-1, -1};
  const ConstMatrixView current{images[0], DType::u8, 16, 32};
  const ConstMatrixView reference{images[1], DType::u8, 16, 32};
  const ArrayView offsets{moves, DType::i32, {1, 2, 2}};
  const ArrayView costs{sums, DType::i32, {1, 2}};
#include "match_blocks.inc"
  EXPECT_EQ(std::to_array(moves), (std::array{0, 3, 0, 0}));
  EXPECT_EQ(std::to_array(sums), (std::array{0, 0}));
}

}  // namespace
}  // namespace halftile::test
