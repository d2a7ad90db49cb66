// Tests of quantised weights. Those of products run once for each kernel and kind, and their names end in both, as in
// "/cuda_0_portable_int4_sparse_x_floats" or "/cpu_avx2_fp8_dense_x_codes". A fault on a GPU ends its use in that
// process, so give each kind a process of its own to see them all.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/fixture.hpp"
#include "support/scales.hpp"

namespace halftile::test {

/// Codes with their scales, all guarded by poison.
struct QuantizedArrays {
  QuantizedArrays(Device device, std::int64_t rows, std::int64_t cols, const QuantizedFormat& format,
                  Order order = Order::row_major, Spacing spacing = Spacing::padded);

  [[nodiscard]] MutableQuantizedView view() const { return scales.with(codes.view()); }
  [[nodiscard]] double value(std::int64_t row, std::int64_t col) const;

  void fill(const RandomCodes& random);
  /// The scales and zero points are those of a row's blocks, and all rows have the same.
  void fill(const Matrix::Function<double>& code, const std::vector<double>& factors = {1},
            const std::vector<double>& zero_points = {});

  /// Downloads, and says how these differ from the other's; empty if they do not. Zeros of fp8 differ by their signs.
  [[nodiscard]] std::string faults(const QuantizedArrays& want);

  Matrix codes;
  Scales scales;
};

Matrix::Function<double> constant(double value);

/// What kernels take, for each side of a product.
std::vector<Blocks> weight_blocks(DType weight, bool quantized_tokens);
std::vector<Blocks> token_blocks(DType tokens);

/// Each target with each kind of product, or with only those whose tokens are codes of this type. Emulators are
/// slow, so a name that only stands for their other kernels is left out.
Targets with_kinds(const std::vector<Target>& targets, std::optional<DType> tokens = {});
std::vector<Target> listed(const Targets& targets);

class QuantizedTest : public DeviceTest {
 protected:
  [[nodiscard]] static QuantizedKind kind() { return GetParam().kind.value_or(QuantizedKind{}); }
  /// Those of this kind that the device has. The first is the simplest.
  [[nodiscard]] static std::vector<Types> types();
  /// Those whose result is f32.
  [[nodiscard]] static std::vector<Types> wide_types();
  [[nodiscard]] static std::vector<Blocks> a_blocks() { return weight_blocks(kind().weight, kind().quantized_tokens); }
  [[nodiscard]] static std::vector<Blocks> b_blocks() { return token_blocks(types().front().b); }

  /// One case of this kind, scaled by row.
  [[nodiscard]] static Cases cases(std::uint64_t seed = 1);
  /// The cases with random calls and types, of the scales too.
  [[nodiscard]] static Cases any_types(Cases list);
  /// The same, with random blocks as well.
  [[nodiscard]] static Cases any_format(Cases list);

  /// One with many tokens and one with few. No side is a multiple of 4, and an emulator's are smaller.
  [[nodiscard]] static std::vector<Shape> ragged();
};

}  // namespace halftile::test
